"""The monitor. With no channels, its alerts show in the Airflow UI."""

from airflow_timeliness import monitor_dag

dag = monitor_dag()
