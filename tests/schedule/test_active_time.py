from datetime import UTC, datetime, timedelta

import pendulum
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_timeliness.rules.active_time import ActiveTime, read_hours
from airflow_timeliness.rules.days_off import days_off

at = datetime.fromisoformat
VIENNA = pendulum.Timezone("Europe/Vienna")


@pytest.mark.parametrize(
    ("typed", "standard"),
    [
        ("Mon - Fri 9:00 \u2013 17:00", ["mon-fri 09:00-17:00"]),
        ("weekdays, 9am to 5pm", ["mon-fri 09:00-17:00"]),
        ("09:00-17:00 on Monday to Friday", ["mon-fri 09:00-17:00"]),
        ("mon,wed,thu", ["mon,wed-thu"]),
        ("sun-thu 00:00-24:00", ["sun-thu"]),
        ("daily 22:00-06:00", ["22:00-06:00"]),
        ("18:00-midnight", ["18:00-24:00"]),
        ("mon 9:00-12:00 and 13:00-17:00, sat", ["mon 09:00-12:00", "mon 13:00-17:00", "sat"]),
        (["sat 9:00-noon", "mon-fri"], ["mon-fri", "sat 09:00-12:00"]),
    ],
)
def test_hours_as_people_type_them(typed, standard):
    assert read_hours(typed).as_list() == standard
    assert read_hours(standard) == read_hours(typed)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("mon-fri 9-5", "not a time of day"),
        ("mon-fri 09:00", "not clear"),
        ("09:00-17:00 Europe/Vienna", "timezone"),
        ("09:00-09:00", "no time or all day"),
        ("business hours", "not a weekday"),
        (["mon-fri", "09:00-17:00"], "has no days"),
        ([], "empty"),
        (["mon"] * 51, "more than 50"),
    ],
)
def test_unclear_hours_are_refused(typed, cause):
    with pytest.raises(ValueError, match=cause):
        read_hours(typed)


@pytest.mark.parametrize(
    ("during", "start", "minutes", "end"),
    [
        ("mon-fri 09:00-17:00", "2026-03-06T16:50+01:00", 20, "2026-03-09T09:10+01:00"),
        ("mon-fri 09:00-17:00", "2026-03-06T16:40+01:00", 20, "2026-03-09T09:00+01:00"),
        ("mon-fri 09:00-17:00", "2026-03-07T12:00+01:00", 20, "2026-03-09T09:20+01:00"),
        ("mon-fri 09:00-17:00", "2026-04-03T16:50+02:00", 20, "2026-04-07T09:10+02:00"),  # Easter Monday
        ("fri 22:00-06:00", "2026-03-06T23:00+01:00", 480, "2026-03-13T23:00+01:00"),
        ("22:00-06:00", "2026-03-28T22:00+01:00", 450, "2026-03-29T22:30+02:00"),  # A night of seven hours
        ("22:00-06:00", "2026-10-24T22:00+02:00", 510, "2026-10-25T05:30+01:00"),  # And one of nine
    ],
)
def test_adding_active_time(during, start, minutes, end):
    clock = ActiveTime(read_hours(during), VIENNA, days_off("AT"))
    assert clock.add(at(start), timedelta(minutes=minutes)) == at(end)
    assert clock.between(at(start), at(end)) == timedelta(minutes=minutes)


def test_spans_that_touch_are_joined():
    clock = ActiveTime(read_hours("mon-fri"), VIENNA, days_off("2026-03-04"))
    assert list(clock.spans(at("2026-03-02T12:00+01:00"), at("2026-03-08T00:00+01:00"))) == [
        (at("2026-03-02T12:00+01:00"), at("2026-03-04T00:00+01:00")),
        (at("2026-03-05T00:00+01:00"), at("2026-03-07T00:00+01:00")),
    ]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 23), st.integers(1, 23), st.integers(0, 24 * 14))
def test_active_time_agrees_with_counting_hour_by_hour(opens, length, hours):
    clock = ActiveTime(read_hours(f"tue-fri {opens}:00-{(opens + length) % 24}:00"), VIENNA)
    start = datetime(2026, 3, 20, tzinfo=UTC)
    walls = [(start + timedelta(hours=n)).astimezone(VIENNA).replace(tzinfo=None) for n in range(hours)]
    since_opening = [wall - timedelta(hours=opens) for wall in walls]
    counted = sum(1 <= wall.weekday() <= 4 and wall.hour < length for wall in since_opening)
    assert clock.between(start, start + timedelta(hours=hours)) == timedelta(hours=counted)
