"""One source per table, from a mapped recorder. Sources without a rule learn their deadlines."""

from datetime import UTC, datetime

from airflow.sdk import DAG, task

from airflow_timeliness import RecordDeliveryOperator

with DAG("crm_tables", schedule="@daily", start_date=datetime(2024, 1, 1, tzinfo=UTC)) as dag:

    @task
    def profile():
        row_counts = {"customers": 1200, "contracts": 310}
        return [{"source": f"crm.{table}", "rows": rows} for table, rows in row_counts.items()]

    RecordDeliveryOperator.partial(task_id="delivered").expand_kwargs(profile())
