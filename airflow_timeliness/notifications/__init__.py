"""Turns alerts into messages, and sends them through Airflow's notifiers."""
