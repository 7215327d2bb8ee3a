"""An extract that fails at its first try, and the marts and the dashboard that it holds up."""

from datetime import UTC, datetime

from airflow.sdk import DAG, Asset, task

RAW = Asset("raw.erp")
MARTS = [Asset(f"mart.{name}") for name in ("sales", "stock", "invoices")]

with DAG("erp_extract", schedule="@once", start_date=datetime(2024, 1, 1, tzinfo=UTC)):

    @task(outlets=[RAW])
    def pull(ti=None):
        if ti.try_number == 1:
            raise ConnectionError("The ERP system does not answer. Clear this task, and it will.")

    pull()

with DAG("erp_marts", schedule=[RAW]):

    @task
    def build(name):
        print(f"Built {name}.")

    for mart in MARTS:
        build.override(task_id=mart.name.replace("mart.", "build_"), outlets=[mart])(mart.name)

with DAG("erp_dashboard", schedule=MARTS):

    @task(outlets=[Asset("dashboard.finance")])
    def refresh():
        print("Refreshed the dashboard.")

    refresh()
