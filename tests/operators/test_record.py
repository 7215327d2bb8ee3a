from textwrap import dedent, indent

import pytest
from airflow.sdk import DAG

from airflow_timeliness import RecordDeliveryOperator
from tests.support.world import at

HEADER = """
from airflow.sdk import DAG, task
from airflow.sdk.exceptions import AirflowSkipException
from airflow_timeliness import RecordDeliveryOperator, record_delivery

@task
def returns(value):
    return value

@task
def skips(_=None):
    raise AirflowSkipException

@task
def fails():
    raise RuntimeError("no data")

with DAG("load", default_args=%r) as dag:
"""


@pytest.fixture
def run(run_dag):
    def run(tasks, **default_args):
        dag_run = run_dag(HEADER % default_args + indent(dedent(tasks), "    "))
        tries = {ti.task_id: ti for ti in dag_run.get_task_instances()}
        return dag_run.state, tries

    return run


def test_the_source_is_a_template_and_rows_come_from_the_profiling_task(run, local_world):
    state, _ = run("RecordDeliveryOperator(task_id='delivered', source='{{ dag.dag_id }}.x', rows=returns([(42,)]))")
    [row] = local_world.history("load.x")
    assert (state, row.rows, row.task_id, row.run_type) == ("success", 42, "delivered", "manual")


def test_zero_rows_is_no_delivery_and_does_not_skip_what_follows(run, local_world):
    local_world.deliver()
    _, tries = run("""
        RecordDeliveryOperator(task_id='last', source='orders', rows=0)
        RecordDeliveryOperator(task_id='middle', source='orders', rows='0') >> returns(1)
    """)
    assert {name: ti.state for name, ti in tries.items()} == {
        "last": "skipped",
        "middle": "success",
        "returns": "success",
    }
    assert len(local_world.history()) == 1


def test_a_missing_xcom_fails_without_retries(run, local_world):
    local_world.deliver()
    _, tries = run("RecordDeliveryOperator(task_id='delivered', source='orders', rows=returns(None))", retries=2)
    assert (tries["delivered"].state, tries["delivered"].try_number, len(local_world.history())) == ("failed", 1, 1)


def test_under_a_bad_rule_the_delivery_is_stored_and_the_task_fails_without_retries(run, local_world):
    local_world.set_variable("orders", "mode: dayly")
    _, tries = run("RecordDeliveryOperator(task_id='delivered', source='orders')", retries=2)
    assert (tries["delivered"].state, tries["delivered"].try_number, len(local_world.history())) == ("failed", 1, 1)


@pytest.mark.parametrize(
    "recorder",
    [
        "RecordDeliveryOperator(task_id='delivered', source='orders')",
        "RecordDeliveryOperator.partial(task_id='delivered').expand(source=['orders'])",
    ],
)
def test_a_recorder_never_turns_a_failed_run_green(run, local_world, recorder):
    local_world.deliver()
    state, _ = run(f"fails() >> {recorder}", trigger_rule="all_done")
    assert (state, len(local_world.history())) == ("failed", 1)


def test_a_trigger_rule_that_runs_after_a_failure_is_refused():
    with DAG("load"), pytest.raises(ValueError, match="a recorder of its own"):
        RecordDeliveryOperator(task_id="delivered", source="orders", trigger_rule="one_success")


def test_the_callback_records_a_success_only(run, local_world):
    run("""
        returns.override(on_success_callback=record_delivery('{{ ti.task_id }}.sql'))(1)
        fails.override(on_success_callback=record_delivery('returns.sql'))()
    """)
    assert [row.task_id for row in local_world.history("returns.sql")] == ["returns"]


def test_a_skipped_task_beside_one_that_fails_later_does_not_turn_the_run_green(run):
    state, _ = run("""
        late = fails()
        returns(1) >> returns(2) >> late
        [skips(), late] >> RecordDeliveryOperator(task_id='delivered', source='orders')
    """)
    assert state == "failed"


def test_after_a_skipped_task_only_a_recorder_that_joins_branches_records(run):
    _, tries = run("""
        branches = [skips.expand(_=[1, 2]), returns(1)]
        branches >> RecordDeliveryOperator(task_id='strict', source='a')
        branches >> RecordDeliveryOperator.partial(task_id='mapped').expand(source=['a'])
        branches >> RecordDeliveryOperator(task_id='join', source='b', trigger_rule='none_failed_min_one_success')
    """)
    assert [tries[name].state for name in ("strict", "mapped", "join")] == ["skipped", "skipped", "success"]


def test_delivered_at_dates_the_delivery_and_a_time_that_is_missing_or_ahead_fails(run, local_world):
    _, tries = run(
        """
        for name, time in {"past": "2026-01-04T06:30+01:00", "ahead": "2026-01-06", "missing": None}.items():
            RecordDeliveryOperator(task_id=name, source="orders", delivered_at=returns([[time]]))
        RecordDeliveryOperator(task_id="no_rows", source="orders", rows=0, delivered_at="{{ None }}")
        """,
        retries=2,
    )
    states = [(tries[name].state, tries[name].try_number) for name in ("past", "ahead", "missing", "no_rows")]
    assert states == [("success", 1), ("failed", 1), ("failed", 1), ("skipped", 1)]
    assert [row.delivered_at for row in local_world.history()] == [at("4 05:30")]
