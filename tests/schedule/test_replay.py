import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path

import pendulum
import pytest
import yaml

from airflow_timeliness import replay

CASES = yaml.safe_load(Path(__file__).with_name("rule_cases.yaml").read_text())
DAILY = {"mode": "daily", "time": "06:00"}
moment = datetime.fromisoformat


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["case"])
def test_worked_case(case):
    results = replay([moment(came) for came, _, _ in case["deliveries"]], case["rule"])
    assert [(result.status, result.next_deadline) for result in results] == [
        (status, moment(deadline)) for _, status, deadline in case["deliveries"]
    ]


def test_each_result_tells_what_it_was_judged_against():
    first, second = replay([moment("2026-01-06T07:00Z"), moment("2026-01-05T05:00Z")], DAILY)
    assert (first.status, first.expected_at, first.deadline) == ("In Time", None, None)
    assert second.expected_at == second.deadline == first.next_expected_at == moment("2026-01-06T06:00Z")
    assert second.next_margin == timedelta(0)


def test_pendulum_times_in_a_repeated_hour_keep_their_order():
    times = [pendulum.datetime(2026, 10, 25, 2, 30, tz="Europe/Vienna", fold=fold) for fold in (0, 1)]
    assert [r.status for r in replay(times, "{mode: time_between, interval: 59m}")] == ["In Time", "Delayed"]


def test_a_time_without_a_zone_is_refused():
    with pytest.raises(ValueError, match="time zone"):
        replay([moment("2026-01-05T05:00")], DAILY)


def test_a_bad_rule_is_refused_even_with_no_deliveries():
    with pytest.raises(ValueError, match="time: A daily rule needs it"):
        replay([], {"mode": "daily"})


def test_a_disabled_source_is_not_tracked():
    [result] = replay([moment("2026-01-05T05:00Z")], DAILY | {"enabled": False})
    assert (result.status, result.next_deadline) == ("Not Tracked", None)


def test_replay_imports_no_airflow():
    program = "import sys; from airflow_timeliness import replay; replay([], {}); print('airflow' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
