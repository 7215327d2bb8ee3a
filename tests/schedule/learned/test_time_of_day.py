"""Which time is expected, also of a source with `granularity: day`."""

from datetime import date

import pytest

from tests.schedule.learned.histories import DAILY_FLOOR, DAY, HOUR, MINUTE, Source, at, days, is_weekday, on, scattered


def later_on(dates, where, hours=5):
    return [moment + hours * HOUR * where(moment.date()) for moment in on(dates)]


def is_last_business_day(day):
    return (day + (3 if day.weekday() == 4 else 1) * DAY).month != day.month


@pytest.mark.parametrize(
    ("dates", "where"),
    [
        (days(300), lambda day: day.weekday() == 0),
        (days(300, lambda day: day.weekday() in (0, 3)), lambda day: day.weekday() == 3),
        (days(300), lambda day: day.day == 15),
        (days(300), lambda day: (day + DAY).day == 1),
        (days(300, is_weekday), is_last_business_day),
        (days(600, lambda day: day.day in (1, 15)), lambda day: day.day == 15),
    ],
    ids=["Mondays", "one of two weekdays", "the 15th", "month end", "last business day", "one of two days a month"],
)
def test_dates_that_are_always_later_get_their_own_time(dates, where):
    source = Source(scattered(later_on(dates, where), hours=0.05))
    assert source.mispredicted(since=len(dates) * 2 // 3, by=20 * MINUTE) == []
    assert source.due.margin == (source.due.expected_at.date() - dates[-1]) / 10


@pytest.mark.parametrize(("late_mondays", "clock"), [(2, "06:00"), (3, "11:00")])
def test_a_later_weekday_needs_three_observations(late_mondays, clock):
    source = Source(later_on(days(7 * late_mondays), lambda day: day.weekday() == 0))
    assert f"{source.due.expected_at:%a %H:%M}" == f"Mon {clock}"


@pytest.mark.parametrize("hours", [8, -4])
def test_a_new_time_is_followed_after_three_deliveries_and_leaves_no_slack(hours):
    source = Source(later_on(days(120), lambda day: day >= date(2024, 3, 1), hours))
    assert source.mispredicted(since=62) == []
    assert {due.margin for _, due in source.steps[62:]} == {DAILY_FLOOR}


def test_a_slow_drift_raises_no_alert():
    source = Source(moment + n * 2 * MINUTE for n, moment in enumerate(on(days(200))))
    assert source.mispredicted(since=1, by=30 * MINUTE) == []


@pytest.mark.parametrize("clock", ["23:55", "00:00", "00:05"])
@pytest.mark.parametrize("where", [lambda day: True, is_weekday])
def test_arrivals_on_both_sides_of_midnight_are_one_habit(clock, where):
    source = Source(scattered(on(days(120, where), clock), hours=0.25))
    assert source.mispredicted(since=25, by=HOUR) == []
    assert not source.experience.is_intraday


def test_a_straggler_after_midnight_leaves_the_new_day_due():
    source = Source(on(days(30), "22:00"))
    assert source.deliver(at("2024-02-01 00:30")).expected_at == at("2024-02-01 22:00")


def test_an_evening_rerun_leaves_the_morning_due():
    source = Source(on(days(30)))
    assert source.deliver(at("2024-01-30 23:00")).expected_at == at("2024-01-31 06:00")


def test_the_local_time_holds_across_daylight_saving():
    source = Source(on(days(330), zone="Europe/Vienna"), zone="Europe/Vienna")
    assert source.mispredicted(since=0) == []


def test_a_skipped_time_moves_forward_and_a_repeated_one_is_the_later():
    source = Source(on(days(30), "02:30", "Europe/Vienna"), zone="Europe/Vienna")
    assert source.after(at("2024-03-30 12:00")).expected_at == at("2024-03-31 03:30+02:00")
    assert source.after(at("2024-10-26 12:00")).expected_at == at("2024-10-27 02:30+01:00")


def test_a_feed_that_keeps_to_utc_raises_no_alert_in_a_zone_with_daylight_saving():
    assert Source(on(days(330)), zone="America/New_York").delayed() == []


def twice_daily(count):
    return sorted(on(days(count), "06:00") + on(days(count), "18:00"))


def test_a_date_with_several_deliveries_counts_once_by_its_last():
    several, once = Source(twice_daily(30), granularity="day"), Source(on(days(30), "18:00"))
    assert (several.due.expected_at, several.due.margin) == (once.due.expected_at, once.due.margin)
    assert several.due.explanation == "every day, the last of several around 18:00 UTC, from 30 days of deliveries"


def test_the_last_of_a_date_is_still_due_after_its_first():
    due = Source(twice_daily(30), granularity="day").deliver(at("2024-01-31 06:00"))
    assert (due.expected_at, due.margin) == (at("2024-01-31 18:00"), DAILY_FLOOR)


def test_a_second_delivery_that_only_sometimes_comes_is_not_due():
    source = Source(sorted(on(days(30)) + on(days(30, lambda day: day.day % 5 != 0), "18:00")), granularity="day")
    assert source.deliver(at("2024-01-31 06:00")).expected_at.date() == date(2024, 2, 1)


@pytest.mark.parametrize("start", ["00:00", "13:00", "23:00"])
@pytest.mark.parametrize("hours", [1, 4, 12])
def test_a_source_that_delivers_all_day_raises_no_alert(start, hours):
    moments = [at(f"2024-01-01 {start}") + n * hours * HOUR for n in range(8 * 24 // hours)]
    for granularity in ("day", "auto"):
        assert Source(scattered(moments, hours=0.01), granularity=granularity).delayed() == []


def test_occasional_reruns_are_no_habit():
    source = Source(sorted(on(days(30)) + on(days(30, lambda day: day.day % 7 == 0), "15:00")))
    assert source.due.expected_at == at("2024-01-31 06:00")
