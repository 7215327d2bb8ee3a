"""Every five minutes, load an hour of readings and check that no sensor fell silent for over ten minutes."""

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.sdk import DAG

from airflow_timeliness import DelayCountOperator

with DAG("sensor_gaps", schedule="*/5 * * * *", max_active_runs=1, default_args={"conn_id": "demo_warehouse"}) as dag:
    load = SQLExecuteQueryOperator(
        task_id="load",
        sql=[
            "CREATE TABLE IF NOT EXISTS sensor_readings (sensor TEXT, read_at TEXT)",
            "DELETE FROM sensor_readings",
            """
            INSERT INTO sensor_readings
            WITH RECURSIVE ago (minutes) AS (SELECT 0 UNION ALL SELECT minutes + 5 FROM ago WHERE minutes < 60),
                 sensors (name) AS (VALUES ('boiler'), ('roof'))
            SELECT name, datetime('now', -minutes || ' minutes') FROM sensors, ago
            """,
        ],
    )
    load >> DelayCountOperator(
        task_id="gaps",
        table="sensor_readings",
        time_field="read_at",
        max_interval="10 minutes",
        partition_by="sensor",
        source="sensor_readings",
    )
