"""Every five minutes, load a day of page views with a hole in it, and run the rules of a YAML file. One warns."""

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.sdk import DAG

from airflow_timeliness import DelaySpecOperator

with DAG("page_view_gaps", schedule="*/5 * * * *", max_active_runs=1) as dag:
    load = SQLExecuteQueryOperator(
        task_id="load",
        conn_id="demo_warehouse",
        sql=[
            "CREATE TABLE IF NOT EXISTS page_views (view_id INTEGER, day TEXT, viewed_at TEXT)",
            "DELETE FROM page_views",
            """
            INSERT INTO page_views
            WITH RECURSIVE views (id) AS (SELECT 0 UNION ALL SELECT id + 1 FROM views WHERE id < 287),
                 yesterday (day) AS (SELECT date('{{ (dag_run.logical_date or dag_run.run_after) | ds }}', '-1 day'))
            SELECT id, strftime('%Y%m%d', day), strftime('%d/%m/%Y %H:%M:%S', day, (id * 5) || ' minutes')
            FROM views, yesterday
            WHERE id NOT BETWEEN 150 AND 156
            """,
        ],
    )
    load >> DelaySpecOperator(task_id="gaps", spec="checks/page_views.yaml", source="page_views")
