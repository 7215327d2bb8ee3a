"""Once the clock is right, so are the deadlines, and no history is lost."""

from datetime import timedelta

import pytest

from airflow_timeliness.ledger.views.report import get_report
from tests.support.world import DAILY, at

QUARTER_HOURLY = {"mode": "time_between", "interval": "15 minutes"}
AHEAD = pytest.mark.parametrize("ahead", [timedelta(hours=8), timedelta(days=4000)], ids=["hours", "years"])


def outages(world):
    return get_report(world.ledger, at("1 00:00"), world.now).total.outages


@AHEAD
@pytest.mark.parametrize("swept_before_delivery", [False, True])
def test_a_feed_that_delivers_and_dies_after_a_sweep_ahead_is_missed_in_time(world, ahead, swept_before_delivery):
    world.watch(QUARTER_HOURLY, "5 11:50")
    world.deliver("5 12:00")
    world.sweep(at("5 12:01") + ahead)
    if swept_before_delivery:
        world.sweep("5 12:02")
    receipt = world.deliver("5 12:10")
    assert (receipt.delivered_at, receipt.status, receipt.next_deadline) == (at("5 12:10"), "In Time", at("5 12:25"))
    assert (world.sweep("5 12:24").claimed, world.sweep("5 12:26").claimed) == (0, 1)
    assert (world.kinds(), len(world.history()), outages(world)) == (["missed", "resolved", "missed"], 2, 1)
    assert world.standing(as_of="5 12:05").deadline == at("5 12:15")


@AHEAD
def test_a_delivery_that_was_dated_ahead_hides_no_miss(world, ahead):
    world.watch(QUARTER_HOURLY, "5 11:50")
    world.deliver("5 12:00")
    world.deliver(at("5 12:05") + ahead)
    world.sweep("5 12:06")
    assert [(row.delivered_at, row.status) for row in world.history()][1] == (at("5 12:06"), "In Time")
    assert (world.standing().deadline, outages(world), world.sweep("5 12:22").claimed) == (at("5 12:21"), 0, 1)
    assert world.standing(as_of="5 12:10").deadline == at("5 12:21")


@AHEAD
def test_a_rule_that_was_first_seen_ahead_is_due_from_now(world, ahead):
    world.sweep("5 04:00")
    world.watch(DAILY, at("5 04:01") + ahead)
    world.sweep("5 04:02")
    assert (world.standing().deadline, world.sweep("5 06:01").claimed) == (at("5 06:00"), 1)


@AHEAD
def test_a_true_outage_stays_one_and_its_reminders_go_on(world, ahead):
    world.watch(QUARTER_HOURLY | {"remind_every": "1 hour"}, "5 11:50")
    world.sweep("5 12:06")
    world.sweep(at("5 12:07") + ahead)
    for moment in ("5 12:08", "5 13:00", "5 13:09"):
        world.sweep(moment)
    assert world.kinds() == ["missed", "still_missing", "still_missing"]
    assert get_report(world.ledger, at("1 00:00"), world.now).total.deadlines_missed == 5


def test_one_sweep_on_a_clock_that_is_behind_rewrites_nothing(world):
    world.watch(DAILY)
    for moment in ("5 05:00", "6 07:00"):
        world.deliver(moment)
    for minute in range(0, 24 * 60, 50):
        world.sweep(at("6 07:00") + timedelta(minutes=minute))
    before = world.history(), world.alerts(), world.standing()
    right = world.now
    world.sweep("5 01:00")
    world.sweep(right)
    assert (world.history(), world.kinds(), world.standing()) == (before[0], [a.kind for a in before[1]], before[2])


def test_pruning_waits_after_a_jump_and_then_catches_up(local_world):
    local_world.ledger.retention = timedelta(hours=5)
    for moment in ("5 00:00", "5 01:00"):
        local_world.deliver(moment)
    local_world.sweep()
    local_world.sweep("5 09:00")
    kept = []
    for _ in range(3):
        local_world.sweep(timedelta(hours=1))
        kept.append(len(local_world.history()))
    assert kept == [2, 2, 1]
