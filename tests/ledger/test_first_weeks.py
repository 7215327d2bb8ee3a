"""A learned source with no history at all, recorded by a DAG whose schedule is known."""

from datetime import timedelta
from itertools import pairwise
from random import Random

import pytest

from tests.support.world import at

WEEKDAYS = (0, 1, 2, 3, 4)
SCHEDULES = [
    pytest.param((0,), 5, id="mondays"),
    pytest.param((0, 3), 8, id="mondays and thursdays"),
    *(pytest.param(WEEKDAYS, day, id=f"weekdays from january {day}") for day in range(5, 10)),
]


def runs_on(weekdays, first_day, weeks):
    days = (at(f"{first_day} 05:00") + timedelta(days=offset) for offset in range(7 * weeks + 1))
    return [day for day in days if day.weekday() in weekdays]


def deliver_each(world, runs):
    """Each takes from 2 to 12 minutes. A Delayed one would raise an alert with no sweep."""
    chance = Random(3)
    for run, following in pairwise(runs):
        world.deliver(run + timedelta(minutes=chance.uniform(2, 12)), task=world.run(run, following))


@pytest.mark.parametrize(("weekdays", "first_day"), SCHEDULES)
def test_no_false_alert_and_the_first_real_miss_is_noticed(local_world, weekdays, first_day):
    runs = runs_on(weekdays, first_day, weeks=8)
    deliver_each(local_world, runs)
    local_world.sweep(runs[-1])
    assert local_world.alerts() == []
    local_world.sweep(runs[-1] + timedelta(hours=20))
    assert local_world.kinds() == ["missed"]


@pytest.mark.parametrize("weekdays", [(0,), WEEKDAYS])
def test_no_false_alert_after_the_run_that_catches_up_when_the_dag_is_unpaused(local_world, weekdays):
    missed, *runs = runs_on(weekdays, 9 if len(weekdays) > 1 else 5, weeks=5)
    local_world.deliver("10 15:30", task=local_world.run(missed, runs[0]))
    deliver_each(local_world, runs)
    assert local_world.alerts() == []


@pytest.mark.parametrize("weekdays", [(0,), WEEKDAYS])
def test_no_false_alert_after_a_first_run_by_hand(local_world, weekdays):
    runs = runs_on(weekdays, 12, weeks=5)
    local_world.deliver("9 15:31", task=local_world.run("9 15:30", runs[0], run_type="manual"))
    deliver_each(local_world, runs)
    assert local_world.alerts() == []
