import pytest
from airflow.providers.smtp.notifications.smtp import SmtpNotifier

from airflow_timeliness import Channel, monitor_dag


def test_nothing_in_a_deployments_settings_stops_the_monitor(monkeypatch):
    monkeypatch.setenv("AIRFLOW__CORE__MAX_CONSECUTIVE_FAILED_DAG_RUNS_PER_DAG", "3")
    monkeypatch.setenv("AIRFLOW__SCHEDULER__CATCHUP_BY_DEFAULT", "True")
    dag = monitor_dag(pool="monitor", queue="quick", default_args={"retries": 3, "depends_on_past": True})
    [task] = dag.tasks
    assert (dag.is_paused_upon_creation, dag.catchup, dag.max_consecutive_failed_dag_runs) == (False, False, 0)
    assert (task.retries, task.depends_on_past, task.pool, task.queue) == (0, False, "monitor", "quick")


@pytest.mark.parametrize("channels", [[print], {"default": "slack"}, {"default": SmtpNotifier}, {"": print}])
def test_channels_must_be_notifiers_by_name(channels):
    with pytest.raises(TypeError, match="such as channels="):
        monitor_dag(channels=channels)


@pytest.mark.parametrize(("kinds", "problem"), [(["mised"], "'mised' is not known. Use one of: missed"), ([], "empty")])
def test_a_channels_kinds_are_checked_when_the_dag_is_parsed(kinds, problem):
    assert monitor_dag(channels={"default": Channel(print, kinds="missed, Arrived late")})
    with pytest.raises(ValueError, match=problem):
        Channel(print, kinds=kinds)
