"""A report that waits for its sources, and is skipped when one is overdue."""

from airflow.sdk import DAG, task

from airflow_timeliness import DeliverySensor

with DAG("sales_report", schedule="0 5 * * *") as dag:

    @task
    def report():
        print("Built the report.")

    wait = DeliverySensor(task_id="wait", sources=["orders", "crm.customers"], deferrable=True, soft_fail=True)
    wait >> report()
