import pytest

from tests.support.world import DAILY, at


@pytest.mark.parametrize("asset", ["rates", "s3://bucket/rates/"])
def test_each_event_is_one_delivery_at_its_own_time(world, asset):
    world.watch(DAILY | {"asset": asset})
    world.asset_event("5 05:59:50")
    world.asset_event("5 05:59:55", name="other", uri="other")
    world.sweep("5 06:00:10")
    world.sweep("5 06:01")
    assert [(row.delivered_at, row.status) for row in world.history()] == [(at("5 05:59:50"), "In Time")]
    assert world.alerts() == []


def test_an_event_that_commits_late_is_still_recorded(world):
    world.watch(DAILY | {"asset": "rates"})
    world.asset_event("5 05:00:30")
    world.sweep("5 05:01")
    world.asset_event("5 05:00:10")
    world.sweep("5 05:02")
    assert len(world.history()) == 2
    assert (world.standing().last_delivered_at, world.standing().deadline) == (at("5 05:00:30"), at("6 06:00"))


def test_events_from_days_without_a_monitor_are_judged_in_order(world):
    world.watch(DAILY | {"asset": "rates"})
    for moment in ("5 05:00", "6 06:30", "7 05:00"):
        world.asset_event(moment)
    world.deliver("7 08:00")
    assert [row.status for row in world.history()] == ["In Time", "Delayed", "In Time", "In Time"]
    world.sweep()
    assert (len(world.history()), world.kinds()) == (4, ["arrived_late"])


def test_an_event_carries_the_run_that_made_it(world):
    world.watch(DAILY | {"asset": "rates", "ignore_runs": "backfill"})
    world.asset_event("5 05:00", task=world.run("1 05:00", run_type="backfill"))
    world.sweep("5 05:01")
    assert [(row.status, row.dag_id) for row in world.history()] == [("Not Tracked", "load")]


def test_an_event_that_came_before_the_rule_meets_its_first_deadline(world):
    world.sweep("5 09:00")
    for moment in ("4 05:00", "5 05:00"):
        world.asset_event(moment)
    world.watch({"mode": "daily", "time": "18:00", "asset": "rates"}, "5 10:00")
    assert (len(world.history()), world.standing().deadline) == (2, at("6 18:00"))


def test_mending_the_assets_name_ends_an_outage_that_was_none(world):
    world.watch(DAILY | {"asset": "ratez"})
    world.asset_event("5 05:00")
    world.sweep("5 06:01")
    world.watch(DAILY | {"asset": "rates"}, "5 08:00")
    assert (world.standing().overdue, world.kinds()) == (False, ["invalid_rule", "missed", "resolved", "resolved"])
