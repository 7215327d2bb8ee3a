"""Reads users' tables through Airflow's SQL hooks, for delay counts and profiling."""
