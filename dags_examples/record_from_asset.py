"""A DAG that knows nothing of Timeliness. The rule {"asset": "exchange_rates", ...} makes each event a delivery."""

from datetime import UTC, datetime

from airflow.sdk import DAG, Asset, task

with DAG("exchange_rates", schedule="@hourly", start_date=datetime(2024, 1, 1, tzinfo=UTC)) as dag:

    @task(outlets=[Asset("exchange_rates")])
    def publish():
        print("Published the rates.")

    publish()
