"""Finds the DAGs and assets that the policies ask for, and makes their sources."""
