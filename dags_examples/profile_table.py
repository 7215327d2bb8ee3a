"""No profiling task yet? Count a table's rows, and record a delivery only when newer ones have come."""

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.sdk import DAG

from airflow_timeliness import ProfileTableOperator

with DAG("stock", schedule="*/10 * * * *", default_args={"conn_id": "demo_warehouse"}) as dag:
    load = SQLExecuteQueryOperator(
        task_id="load",
        sql=["CREATE TABLE IF NOT EXISTS stock (counted_at TEXT)", "INSERT INTO stock VALUES (datetime('now'))"],
    )
    load >> ProfileTableOperator(task_id="profile", table="stock", time_field="counted_at")
