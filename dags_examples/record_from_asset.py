"""A DAG that knows nothing of Timeliness. The rule {"asset": "exchange_rates", ...} makes each event a delivery."""

from airflow.sdk import DAG, Asset, task

with DAG("exchange_rates", schedule="@hourly") as dag:

    @task(outlets=[Asset("exchange_rates")])
    def publish():
        print("Published the rates.")

    publish()
