"""Every minute, load some orders, count them, and record that they were seen."""

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.sdk import DAG

from airflow_timeliness import RecordDeliveryOperator

with DAG("orders", schedule="* * * * *", max_active_runs=1, default_args={"conn_id": "demo_warehouse"}) as dag:
    load = SQLExecuteQueryOperator(
        task_id="load",
        sql=[
            "CREATE TABLE IF NOT EXISTS orders (loaded_at TEXT, amount INTEGER)",
            "INSERT INTO orders VALUES (datetime('now'), abs(random() % 100))",
        ],
    )
    profile = SQLExecuteQueryOperator(
        task_id="profile", sql="SELECT count(*) FROM orders WHERE loaded_at > datetime('now', '-5 minutes')"
    )
    load >> profile >> RecordDeliveryOperator(task_id="delivered", source="orders", rows=profile.output)
