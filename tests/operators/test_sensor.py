import pytest

from tests.support.world import DAILY

DAG = """
from airflow.sdk import DAG
from airflow_timeliness import DeliverySensor

with DAG("report", default_args={"retries": 1}) as dag:
    DeliverySensor(task_id="wait", sources="{{ 'orders' }}", %s)
"""


@pytest.mark.parametrize(("arguments", "state"), [("", "failed"), ("soft_fail=True", "skipped")])
def test_an_overdue_source_fails_or_skips_at_once(run_dag, local_world, arguments, state):
    local_world.watch(DAILY)
    local_world.go("5 06:01")
    [ti] = run_dag(DAG % arguments).get_task_instances()
    assert (ti.state, ti.try_number) == (state, 1)


def test_it_does_not_pass_while_a_delivery_is_outstanding(run_dag, local_world):
    local_world.watch(DAILY)
    assert run_dag(DAG % "timeout=0").state == "failed"
