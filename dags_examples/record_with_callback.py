"""Record a delivery with no extra task. This DAG runs once, so its source goes missing until you trigger it again."""

from datetime import UTC, datetime

from airflow.sdk import DAG, task

from airflow_timeliness import record_delivery

with DAG("partner_feed", schedule="@once", start_date=datetime(2024, 1, 1, tzinfo=UTC)) as dag:

    @task(on_success_callback=record_delivery("partner_feed"))
    def fetch():
        print("Fetched the partner's file.")

    fetch()
