"""The margin's floor, cap, sensitivity and memory."""

import random
from datetime import timedelta
from itertools import accumulate, pairwise

import pytest

from airflow_timeliness.rules.models import SENSITIVITIES
from airflow_timeliness.schedule.terms import Run
from tests.schedule.learned.histories import (
    DAILY_FLOOR,
    DAY,
    HOUR,
    MINUTE,
    MONDAY,
    Source,
    at,
    days,
    every,
    learner,
    on,
    scattered,
)


def test_one_delivery_is_expected_again_a_day_later_within_an_hour():
    due = Source([at("2024-01-05 06:10:20.123456")]).due
    assert (due.expected_at, due.margin) == (at("2024-01-06 06:10:20.123456"), HOUR)


@pytest.mark.parametrize("sensitivity", ["moderate", "high", "very_high"])
@pytest.mark.parametrize("gap", [1, 7, 14])
def test_a_steady_source_keeps_a_tenth_of_its_gap(gap, sensitivity):
    moments = scattered(on(days(50 * gap)[::gap]), hours=0.1)
    assert {due.margin for _, due in Source(moments, sensitivity=sensitivity).steps[1:]} == {gap * DAY / 10}


def test_the_margin_is_at_most_the_time_that_the_errors_cover():
    source = Source(sensitivity="very_low")
    for start in every(5 * MINUTE, days(1), "06:00", "06:10"):
        source.deliver(start, Run("scheduled", start, start + 5 * MINUTE))
    assert source.due.margin == 10 * MINUTE


def test_the_floor_holds_above_the_cap():
    assert Source([at("2024-01-01 06:00"), at("2024-01-21 06:00")]).due.margin == 2 * DAY


def test_an_irregular_source_gets_a_margin_that_covers_most_of_its_gaps():
    noise = random.Random(2)
    source = Source(accumulate((noise.uniform(8, 20) * DAY for _ in range(150)), initial=at("2024-01-01 06:00")))
    assert len(source.delayed(since=10)) <= 7
    assert 18 * DAY < source.due.deadline - source.steps[-1][0] < 26 * DAY
    assert source.due.explanation.startswith("about every 1")


def test_lateness_that_recurs_is_covered_and_does_not_compound():
    source = Source(moment + 6 * HOUR * (n % 5 == 4) for n, moment in enumerate(on(days(400))))
    assert source.delayed(since=30) == []
    assert {due.margin for _, due in source.steps[30:]} == {6 * HOUR}


def test_early_deliveries_add_no_slack():
    source = Source(moment - 6 * HOUR * (n % 5 == 4) for n, moment in enumerate(on(days(100), "12:00")))
    assert source.due.margin == DAILY_FLOOR


def test_only_the_unreliable_weekday_gets_a_wide_margin():
    source = Source(on(days(364, lambda day: day.weekday() != 6 or day.toordinal() // 7 % 3 != 0)))
    assert source.after(at("2025-01-05 00:00")).margin >= DAY
    assert source.after(at("2025-01-08 00:00")).margin == DAILY_FLOOR


@pytest.mark.parametrize("before", [5, 30, 200])
@pytest.mark.parametrize("outage", [10, 60, 500])
def test_the_margin_is_back_to_normal_within_two_weeks_of_an_outage(before, outage):
    source = Source(scattered(on(days(before) + days(14, start=MONDAY + (before + outage) * DAY)), hours=0.3))
    assert source.due.margin == DAILY_FLOOR


@pytest.mark.parametrize(
    "lateness",
    [lambda noise: noise.gauss(4, 3), lambda noise: noise.expovariate(1 / 3)],
    ids=["bell-shaped", "long-tailed"],
)
def test_each_step_of_sensitivity_is_tighter_and_alerts_more_often(lateness):
    noise = random.Random(3)
    moments = sorted(moment + lateness(noise) * HOUR for moment in on(days(300), "08:00"))
    learners = [learner(sensitivity=level) for level in SENSITIVITIES]
    source = Source(moments[:100])
    delayed = [0] * len(learners)
    for moment in moments[100:]:
        deadlines = [each.expect(source.experience).deadline for each in learners]
        assert all(looser > tighter for looser, tighter in pairwise(deadlines))
        delayed = [count + (moment > deadline) for count, deadline in zip(delayed, deadlines, strict=True)]
        source.deliver(moment)
    assert delayed == sorted(delayed)
    assert delayed[0] < delayed[4]
    assert delayed[2] < 0.025 * 200


@pytest.mark.parametrize(
    "moments", [on(days(40)), scattered(every(HOUR, days(9)), hours=0.08)], ids=["daily", "hourly"]
)
def test_only_the_floor_makes_two_sensitivities_alike(moments):
    experience = Source(moments).experience
    margins = [learner(sensitivity=level).expect(experience).margin for level in SENSITIVITIES]
    assert margins[0] > margins[1] > margins[2]
    assert all(looser > tighter or tighter == DAILY_FLOOR for looser, tighter in pairwise(margins))


def test_a_wide_margin_does_not_put_the_deadlines_out_of_order():
    source = Source(
        on(days(363, lambda day: day.weekday() != 6 or day.toordinal() // 7 % 3 != 0)), sensitivity="very_low"
    )
    assert source.due.margin > DAY + source.after(source.due.expected_at).margin / 2
    assert all(earlier.deadline < later.deadline for earlier, later in pairwise(source.upcoming(9)))


def margins_by_memory(moments):
    experience = Source(moments).experience
    return [learner(memory=memory).expect(experience).margin for memory in ("short", "moderate", "long")]


def test_a_shorter_memory_forgets_a_bad_spell_sooner():
    moments = on(days(360), "12:00")
    short, moderate, long = margins_by_memory(scattered(moments[:160], hours=4) + moments[160:])
    assert short < moderate < long


def test_every_memory_ends_after_a_little_more_than_a_year():
    moments = on(days(480), "12:00")
    assert margins_by_memory(scattered(moments[:100], hours=4) + moments[100:]) == [timedelta(hours=2.4)] * 3
