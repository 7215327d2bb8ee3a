"""What is remembered, and what holds for any history."""

import json
from datetime import timedelta
from itertools import accumulate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_timeliness import replay
from airflow_timeliness.schedule.learned import Experience
from airflow_timeliness.schedule.terms import Arrival, Run
from tests.schedule.learned.histories import DAY, HOUR, MONDAY, Source, at, days, is_weekday, on, scattered

START = at("2024-01-01 06:00")
spans = st.one_of(
    st.timedeltas(timedelta(0), 30 * HOUR),
    st.sampled_from([1, 1, 1, 2, 3, 7, 7, 14, 30, 31, 91, 365, 900]).map(lambda count: count * DAY),
)
steps = st.tuples(
    spans,
    st.sampled_from([None, None, "scheduled", "manual", "backfill", "asset_triggered"]),
    st.none() | spans,
    st.none() | spans,
    st.sampled_from([False, False, False, True]),
)


def stored(experience):
    return json.dumps(experience.to_json(), separators=(",", ":"))


@settings(max_examples=100)
@given(
    steps=st.lists(steps, min_size=1, max_size=30),
    zone=st.sampled_from(["UTC", "America/Santiago", "Australia/Lord_Howe", "Pacific/Kiritimati"]),
    holidays=st.sets(st.integers(0, 60).map(lambda count: MONDAY + count * DAY)),
    ahead=spans,
)
def test_any_history_gives_a_deadline_ahead_and_the_same_one_after_storage(steps, zone, holidays, ahead):
    source, moment = Source(zone=zone, holidays=holidays), START
    for span, run_type, lag, period, after_break in steps:
        moment += span
        started = None if lag is None else moment - lag
        run = run_type and Run(run_type, started, None if period is None else (started or moment) + period)
        restored = Experience.from_json(json.loads(stored(source.experience)))
        assert restored == source.experience
        fresh = Source(zone=zone, holidays=holidays).learner
        due = source.deliver(moment, run, after_break)
        assert due == fresh.expect(fresh.observe(restored, Arrival(moment, run), after_break=after_break))
        assert due.expected_at > moment
        assert due.margin >= HOUR
    assert source.after(moment + ahead).expected_at > moment + ahead


def test_a_prediction_never_uses_a_later_delivery():
    moments = scattered(on(days(90, is_weekday)), hours=2)
    whole = replay(moments, {"mode": "learned"})
    assert [result.next_deadline for result in whole] == [due.deadline for _, due in Source(moments).steps]
    for count in (1, 2, 17, 40):
        assert replay(moments[:count], {"mode": "learned"}) == whole[:count]


def test_the_experience_does_not_depend_on_sensitivity_or_memory():
    moments = scattered(on(days(60), "12:00"), hours=3)
    assert Source(moments).experience == Source(moments, sensitivity="very_high", memory="short").experience


def test_the_experience_stops_growing_after_a_year():
    source = Source(scattered(on(days(500)), hours=1))
    assert len(source.experience.lasts) <= 373
    assert len(stored(source.experience)) < 8000


def test_a_sparse_source_keeps_three_dozen_deliveries():
    assert len(Source(on(days(1500, lambda day: day.day == 1))).experience.lasts) == 36


def test_a_delivery_every_minute_takes_one_entry_a_date():
    learner, experience = Source().learner, Experience()
    for moment in accumulate([timedelta(minutes=1)] * 4000, initial=START):
        experience = learner.observe(experience, Arrival(moment))
    assert len(experience.lasts) == 4
    assert learner.suggested_interval(experience) == timedelta(minutes=2)


def test_a_delivery_stamped_before_the_last_counts_as_simultaneous():
    source = Source(on(days(10)))
    before = source.due
    assert source.deliver(START) == before


def test_nothing_is_expected_before_the_first_delivery():
    with pytest.raises(ValueError, match="before its first delivery"):
        Source().learner.expect(Experience())
