from datetime import UTC, date, datetime, time, timedelta
from itertools import accumulate
from random import Random
from zoneinfo import ZoneInfo

import pytest

from airflow_timeliness.rules.parsing import parse_rule
from airflow_timeliness.schedule.backtest import at_each_sensitivity, backtest
from airflow_timeliness.schedule.suggestions import suggest_rule
from airflow_timeliness.schedule.terms import Arrival, Run, Skip

DAILY = parse_rule({"mode": "daily", "time": "06:00", "ignore_runs": "manual"})
HOUR = timedelta(hours=1)
DAYS = [date(2025, 1, 1) + timedelta(days=offset) for offset in range(730)]
WEEKDAYS = [day for day in DAYS if day.weekday() < 5]
MONTHS = [[day for day in WEEKDAYS if (day.year, day.month) == (2025, month)] for month in range(1, 13)]


def january(day, hour):
    return datetime(2026, 1, day, hour, tzinfo=UTC)


def test_alerts_and_waits():
    result = backtest([Arrival(january(*when)) for when in [(1, 5), (2, 5), (3, 1), (4, 8), (5, 4)]], DAILY)
    assert [(late.deadline, late.late_by) for late in result.late] == [(january(4, 6), 2 * HOUR)]
    assert (result.alert_share, result.typical_wait, result.longest_wait) == (0.25, 2 * HOUR, 5 * HOUR)
    assert (result.mean_wait, result.next_due.deadline) == (2 * HOUR, january(6, 6))


def test_skipped_deadlines_and_ignored_runs_do_not_count():
    arrivals = [Arrival(january(1, 5)), Arrival(january(1, 9), Run("manual")), Arrival(january(3, 5))]
    result = backtest(arrivals, DAILY, [Skip(january(2, 0), january(2, 23))])
    assert (result.judged, result.late) == (1, ())


def test_one_delivery_gives_no_figures():
    result = backtest([Arrival(january(1, 5))], DAILY)
    assert (result.alert_share, result.typical_wait, result.mean_wait) == (None, None, None)


def test_the_sensitivities_keep_the_rules_zone_and_holidays():
    rule = parse_rule({"mode": "daily", "time": "06:00", "timezone": "Asia/Tokyo", "holidays": "JP"})
    assert {(one.timezone, one.holidays) for one in at_each_sensitivity(rule)} == {("Asia/Tokyo", rule.holidays)}


def arriving(days, *clocks, zone=UTC):
    """Up to 20 minutes after each clock time."""
    chance = Random(1)
    times = (datetime.combine(day, time.fromisoformat(clock), zone) for day in days for clock in clocks)
    return [Arrival(moment.astimezone(UTC) + timedelta(minutes=chance.uniform(0, 20))) for moment in times]


@pytest.mark.parametrize(
    ("arrivals", "words"),
    [
        (arriving(DAYS, "05:00"), "Every day by 05:30"),
        (arriving(DAYS[:400], "02:00") + arriving(DAYS[400:], "09:00"), "Every day by 09:30"),
        (arriving(DAYS[:600] + DAYS[610:], "05:00"), "Every day by 05:30"),
        (arriving(WEEKDAYS, "05:00"), "Weekdays by 05:30"),
        (arriving(WEEKDAYS, "21:00"), "Weekdays by 21:30"),
        (arriving(WEEKDAYS, "23:50"), "Tuesdays, Wednesdays, Thursdays, Fridays and Saturdays by 00:15"),
        (arriving([day for day in DAYS if day.weekday() in (0, 3)], "12:00"), "Mondays and Thursdays by 12:30"),
        (arriving([day for day in DAYS if day.day in (1, 15)], "08:00"), "The 1st and 15th day of the month by 08:30"),
        (arriving([day - timedelta(1) for day in DAYS if day.day == 1], "08:00"), "The last day of the month by 08:30"),
        (arriving([month[2] for month in MONTHS], "08:00"), "The 3rd business day of the month by 08:30"),
        (arriving([month[-1] for month in MONTHS], "08:00"), "The last business day of the month by 08:30"),
        (arriving(WEEKDAYS, "06:00", "18:00"), "By 06:30 and 18:30 on Monday through Friday"),
        (arriving(WEEKDAYS, "11:30", "17:00"), "Weekdays by 12:00 and 17:30"),
        (arriving([month[-2] for month in MONTHS], "08:00"), "The 2nd last business day of the month by 08:30"),
        (
            arriving([day for day in DAYS if day.day == 5 and day.month % 3 == 1], "08:00"),
            "The 5th day of January, April, July and October by 08:30",
        ),
        (arriving(DAYS[::3], "05:00"), "At most 74 hours"),
        ([Arrival(january(1, 0) + step * HOUR / 12) for step in range(900)], "At most 6 minutes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_suggested_rule_is_the_schedule(arrivals, words):
    assert suggest_rule(arrivals, parse_rule({})).rule.in_words().startswith(words)


def test_the_suggestion_is_in_local_time_and_keeps_the_holidays():
    current = parse_rule({"timezone": "America/New_York", "holidays": "NYSE"})
    days = [day for day in DAYS if current.holidays.is_business_day(day)]
    suggestion = suggest_rule(arriving(days, "16:00", zone=ZoneInfo("America/New_York")), current)
    assert suggestion.rule.in_words() == "Weekdays by 16:30 America/New_York, except on NYSE holidays"
    assert suggestion.late == ()


@pytest.mark.parametrize(
    ("minutes", "suggested"),
    [
        (
            lambda dice: [slot + dice.uniform(1, 4) for slot in range(0, 480, 15)],
            {"mode": "cron", "cron": "*/15 9-16 * * 1-5", "grace": "5 minutes"},
        ),
        (
            lambda dice: [at for at in accumulate(dice.uniform(2, 12) for _ in range(99)) if at < 480],
            {"mode": "time_between", "interval": "15 minutes", "during": "mon-fri 09:00-17:00"},
        ),
    ],
)
def test_office_hours_are_suggested(minutes, suggested):
    dice = Random(1)
    opening = [datetime.combine(day, time(9), UTC) for day in WEEKDAYS[:12]]
    arrivals = [Arrival(start + timedelta(minutes=minute)) for start in opening for minute in minutes(dice)]
    assert suggest_rule(arrivals, parse_rule({})).rule.as_mapping() == suggested


def test_a_source_that_leaves_holidays_out_is_suggested_to_drop_them():
    current = parse_rule({"holidays": "US"})
    mondays = [day for day in DAYS if day.weekday() == 0 and not current.holidays.is_holiday(day)]
    assert suggest_rule(arriving(mondays, "08:00"), current).rule.on_holiday == "drop"


def test_an_evening_delivery_that_can_pass_midnight_keeps_its_holidays_through_grace():
    current = parse_rule({"holidays": "US"})
    suggestion = suggest_rule(arriving([d for d in DAYS if current.holidays.is_business_day(d)], "23:50"), current)
    assert suggestion.rule.in_words() == "Weekdays at 23:00 UTC, except on US holidays, with 75 minutes of grace"
    assert suggestion.late == ()


def test_too_few_deliveries_suggest_nothing():
    assert suggest_rule(arriving(DAYS[:5], "05:00"), parse_rule({})) is None
