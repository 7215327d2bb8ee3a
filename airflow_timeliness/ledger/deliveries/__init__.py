"""Deliveries: recorded by a task, followed in Airflow's own records, or waited for."""
