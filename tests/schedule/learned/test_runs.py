"""What the recording DAG's runs add to the times of their deliveries."""

from itertools import pairwise

import pytest

from airflow_timeliness.schedule.terms import Run
from tests.schedule.learned.histories import DAY, HOUR, Source, at, days, is_weekday, on, scattered

SCHEDULES = {
    "weekdays": on(days(70, is_weekday)),
    "weekly": on(days(90, lambda day: day.weekday() == 0)),
    "monthly": on(days(400, lambda day: day.day == 1)),
    "twice a month": on(days(300, lambda day: day.day in (1, 15))),
}


def run_on_schedule(starts, source=None):
    source = source or Source()
    deliveries = scattered([start + HOUR for start in starts], hours=0.1)
    for (start, following), delivery in zip(pairwise(starts), deliveries, strict=False):
        source.deliver(delivery, Run("scheduled", start, following))
    return source


@pytest.mark.parametrize("first", [0, 4])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_new_dag_raises_no_false_alert_and_is_expected_on_its_schedule(schedule, first):
    source = run_on_schedule(SCHEDULES[schedule][first:])
    assert source.delayed() == []
    assert source.mispredicted(since=2, by=HOUR) == []


@pytest.mark.parametrize("run_type", ["scheduled", "manual", "backfill"])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_nor_does_one_that_begins_between_two_runs(schedule, run_type):
    starts = SCHEDULES[schedule][4:]
    begun = starts[0] + (starts[1] - starts[0]) * 0.6
    source = Source()
    due = source.deliver(begun, Run(run_type, begun if run_type == "manual" else starts[0], starts[1]))
    assert due.expected_at < starts[1] + DAY
    assert run_on_schedule(starts[1:], source).delayed() == []


def test_a_daily_dag_keeps_the_first_margin_of_an_hour():
    due = run_on_schedule(on(days(2))).due
    assert due.margin == HOUR


def test_a_next_run_in_the_past_is_stepped_forward():
    due = Source().deliver(at("2024-01-17 15:00"), Run("scheduled", at("2024-01-01 06:00"), at("2024-01-08 06:00")))
    assert due.expected_at == at("2024-01-22 06:00")
    assert "DAG's next scheduled run" in due.explanation


def test_a_run_that_knows_no_next_one_keeps_the_known_one():
    source = run_on_schedule(SCHEDULES["weekly"][:2])
    expected_at = source.due.expected_at
    assert source.deliver(at("2024-01-03 12:00"), Run("manual")).expected_at == expected_at


def test_a_weekly_dag_does_not_excuse_a_daily_one_that_records_the_same_source():
    source = run_on_schedule(on(days(5)))
    due = source.deliver(at("2024-01-04 08:00"), Run("scheduled", at("2024-01-04 07:00"), at("2024-01-11 07:00")))
    assert due.expected_at.day == 5


def test_a_long_history_outweighs_the_schedule():
    source = Source(on(days(60)))
    due = source.deliver(at("2024-03-01 06:00"), Run("scheduled", at("2024-03-01 05:00"), at("2024-03-08 05:00")))
    assert due.expected_at == at("2024-03-02 06:00")


@pytest.mark.parametrize(("schedule", "slot"), [("weekly", "2024-03-11"), ("monthly", "2024-04-01")])
def test_a_skip_on_a_new_dag_steps_by_its_schedule(schedule, slot):
    source = run_on_schedule(SCHEDULES[schedule][:2])
    assert abs(source.after(at("2024-03-05 00:00")).expected_at - at(f"{slot} 07:00")) < HOUR


@pytest.mark.parametrize("run", [Run("manual"), Run("backfill", at("2023-06-01 06:00"))])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_manual_runs_and_backfills_change_nothing_that_follows(schedule, run):
    starts = SCHEDULES[schedule]
    plain, disturbed = run_on_schedule(starts[:6]), run_on_schedule(starts[:6])
    for hours in (10, 11, 34):
        assert disturbed.deliver(starts[4] + hours * HOUR, run).expected_at == plain.due.expected_at
    assert run_on_schedule(starts[5:], disturbed).due == run_on_schedule(starts[5:], plain).due


def test_an_old_run_that_is_cleared_teaches_nothing():
    starts = SCHEDULES["monthly"][:8]
    source = run_on_schedule(starts)
    before = source.due
    for day in (10, 20, 28):
        due = source.deliver(at(f"2024-07-{day} 15:00"), Run("scheduled", starts[2], starts[-1]))
    assert (due.expected_at, due.explanation) == (before.expected_at, before.explanation)


@pytest.mark.parametrize("scheduled_before", [0, 10])
def test_a_source_that_is_only_ever_triggered_by_hand_is_learned(scheduled_before):
    source = run_on_schedule(on(days(scheduled_before)))
    for moment in on(days(70, is_weekday)[10:], "15:00"):
        source.deliver(moment, Run("manual"))
    assert source.due.expected_at == at("2024-03-11 15:00")


def test_a_break_outlasts_a_backfill():
    source = run_on_schedule(on(days(2)))
    source.deliver(at("2024-01-10 12:00"), Run("backfill"), after_break=True)
    assert source.deliver(at("2024-01-11 07:00")).expected_at.day == 12  # Not ten days on.
