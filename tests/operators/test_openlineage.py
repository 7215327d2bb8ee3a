"""What Airflow's OpenLineage provider learns from a delay count."""

from datetime import UTC, datetime
from types import SimpleNamespace

from airflow.providers.openlineage.extractors.manager import ExtractorManager
from airflow.sdk import DAG

from airflow_timeliness import DelayCountOperator
from tests.delay import engines


def test_the_table_that_was_counted_is_the_only_input(monkeypatch, postgres):
    warehouse = engines.postgres(monkeypatch, postgres)
    table = warehouse.table({"seen_at": "instant"}, [(datetime(2025, 1, 1, hour, tzinfo=UTC),) for hour in (1, 2)])
    with DAG("lineage") as dag:
        operator = DelayCountOperator(
            task_id="gaps", conn_id=warehouse.conn_id, table=table, time_field="seen_at", max_interval="1 hour"
        )
        run = SimpleNamespace(
            logical_date=None,
            data_interval_start=None,
            data_interval_end=None,
            run_after=datetime(2025, 1, 2, tzinfo=UTC),
        )
        operator.execute({"dag_run": run})
        lineage = ExtractorManager()._get_extractor(operator).extract_on_complete(None)
    assert [dataset.name.split(".")[-2:] for dataset in lineage.inputs] == [["public", table]]
    assert (lineage.outputs, dag.task_ids) == ([], ["gaps"])
