"""Deliveries that come from real tasks."""

from datetime import UTC, datetime, timedelta

from airflow.sdk import DAG

from airflow_timeliness import RecordDeliveryOperator

with DAG(
    "load",
    schedule=timedelta(seconds=20),
    start_date=datetime(2024, 1, 1, tzinfo=UTC),
    max_active_runs=2,
    dagrun_timeout=timedelta(minutes=2),
):
    RecordDeliveryOperator(task_id="delivered", source="from_a_task", rows=1)
