"""Checks as users write them: DataWorks' Spec, and the arguments of the operator."""
