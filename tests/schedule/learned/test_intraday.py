"""Sources with several deliveries a day."""

import random
from datetime import date, timedelta
from itertools import pairwise

import pytest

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
    is_weekday,
    on,
    scattered,
)

VIENNA = "Europe/Vienna"
THIRD_WEEK = at("2024-01-15 00:00")
NOTICED_WITHIN = 45 * MINUTE


def office_hours(dates, step=15 * MINUTE, zone="UTC"):
    return every(step, [day for day in dates if is_weekday(day)], "09:00", "17:00", zone)


def slowest_notice(source, start):
    """The longest that a stop after any delivery would have gone unnoticed."""
    return max(due.deadline - moment for (_, due), (moment, _) in pairwise(source.steps) if moment >= start)


def before(moments, text):
    return [moment for moment in moments if moment < at(text)]


RHYTHMS = {
    "about every hour, round the clock": every(HOUR, days(22)),
    "about every 15 minutes, weekdays 09:00 to 17:00 UTC": office_hours(days(23)),
    "about every 5 minutes, weekdays 14:30 to 17:00 UTC": every(5 * MINUTE, days(23, is_weekday), "14:30", "17:00"),
    "about every hour, weekdays (UTC)": every(HOUR, days(24, is_weekday)),
    "about every hour, every day but Sunday 08:00 to 20:00 UTC": every(
        HOUR, days(23, lambda day: day.weekday() != 6), "08:00", "20:00"
    ),
    "about every 30 minutes, weekdays 22:00 to 04:00 UTC": [
        moment + 13 * HOUR for moment in every(30 * MINUTE, days(23, is_weekday), "09:00", "15:00")
    ],
    "every 15 minutes to 1 hour, round the clock": sorted(
        {*every(HOUR, days(22)), *every(15 * MINUTE, days(22), "09:00", "16:00")}
    ),
    "every day around 06:00 and 08:00 UTC": every(2 * HOUR, days(22), "06:00", "08:00"),
    "weekdays around 06:00, 11:30 and 19:00 UTC": sorted(
        moment for clock in ("06:00", "11:30", "19:00") for moment in on(days(23, is_weekday), clock)
    ),
}


@pytest.mark.parametrize("words", RHYTHMS)
def test_a_rhythm_is_named_and_each_delivery_expected_from_the_third_week(words):
    moments = RHYTHMS[words]
    source = Source(scattered(moments, hours=0.005))
    assert source.due.explanation == words
    assert source.delayed_from(THIRD_WEEK) == []
    assert source.mispredicted(since=len(before(moments, "2024-01-15")), by=3 * MINUTE) == []


@pytest.mark.parametrize("words", [words for words in RHYTHMS if "every 5 minutes" not in words])
def test_the_coming_deadlines_are_those_of_the_rhythm(words):
    moments = RHYTHMS[words]
    past = before(moments, "2024-01-18 12:00")
    coming = moments[len(past) :]
    assert [due.expected_at for due in Source(past).upcoming(len(coming))] == coming


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_an_hourly_source_with_jitter_is_missed_within_45_minutes(seed):
    moments = every(HOUR, days(18))
    source = Source(scattered(moments, hours=5 / 60, seed=seed))
    assert source.delayed_from(THIRD_WEEK) == []
    for (_, due), slot in zip(source.steps[14 * 24 :], moments[14 * 24 + 1 :], strict=False):
        assert due.deadline - slot < NOTICED_WITHIN


@pytest.mark.parametrize("first_day", [0, 2, 4])
def test_office_hours_raise_no_false_alert_from_the_third_week_and_any_stop_is_noticed(first_day):
    start = MONDAY + first_day * DAY
    source = Source(scattered(office_hours(days(26, start=start), zone=VIENNA), hours=1 / 60), zone=VIENNA)
    assert source.delayed_from(THIRD_WEEK + first_day * DAY) == []
    assert slowest_notice(source, THIRD_WEEK + first_day * DAY) < NOTICED_WITHIN


def test_the_floor_is_a_tenth_of_the_gap_in_active_hours():
    source = Source(every(2 * HOUR, days(33, is_weekday), "09:00", "17:00"), sensitivity="very_high")
    assert (source.due.expected_at, source.due.margin) == (at("2024-02-05 09:00"), 12 * MINUTE)
    assert Source(every(12 * HOUR, days(30))).due.margin == 72 * MINUTE


def test_a_short_friday_is_kept_apart_from_the_other_days():
    moments = [m for m in office_hours(days(26), 30 * MINUTE) if m.weekday() < 4 or m.hour < 14]
    assert Source(moments).mispredicted(since=len(before(moments, "2024-01-15"))) == []


@pytest.mark.parametrize("start", [date(2024, 3, 11), date(2024, 10, 7)], ids=["spring", "autumn"])
@pytest.mark.parametrize(
    "rhythm",
    [
        lambda dates: office_hours(dates, HOUR, VIENNA),
        lambda dates: sorted(on(dates, "06:00", VIENNA) + on(dates, "18:00", VIENNA)),
        lambda dates: every(HOUR, dates),
    ],
    ids=["office hours", "twice a day", "hourly"],
)
def test_daylight_saving_moves_no_expectation(rhythm, start):
    moments = rhythm(days(30, start=start))
    assert Source(moments, zone=VIENNA).mispredicted(since=len(moments) // 2) == []


@pytest.mark.parametrize("holidays", [[19], [22], [24, 25], [19, 22]])
def test_nothing_is_due_on_a_holiday_and_the_week_after_is_as_usual(holidays):
    closed = {date(2024, 1, day) for day in holidays}
    source = Source(office_hours(days(33, lambda day: day not in closed), HOUR), holidays=closed)
    assert source.mispredicted(since=10 * 9) == []
    assert slowest_notice(source, THIRD_WEEK) < 15 * MINUTE


@pytest.mark.parametrize("hours", [3, 30, 24 * 10, 24 * 60])
def test_one_outage_is_one_alert_and_leaves_no_blind_spot(hours):
    stopped = at("2024-01-23 11:00")
    moments = office_hours(days(40 + hours // 24), HOUR)
    source = Source(moment for moment in moments if not stopped <= moment < stopped + hours * HOUR)
    assert len(source.delayed_from(THIRD_WEEK)) == 1
    assert slowest_notice(source, THIRD_WEEK) < NOTICED_WITHIN


def test_deliveries_that_are_often_left_out_are_waited_for():
    dice = random.Random(1)
    source = Source(moment for moment in every(HOUR, days(30)) if dice.random() > 0.05)
    assert len(source.delayed_from(THIRD_WEEK)) <= 2
    assert HOUR < source.due.margin < 3 * HOUR


def test_a_late_delivery_shifts_a_loop_but_not_a_schedule():
    scheduled = Source(scattered(every(HOUR, days(10)), hours=0.02))
    assert abs(scheduled.deliver(at("2024-01-11 00:20")).expected_at - at("2024-01-11 01:00")) < 3 * MINUTE
    loop = Source(at("2024-01-01 00:00") + n * 47 * MINUTE for n in range(300))
    late = loop.due.expected_at + 20 * MINUTE
    assert loop.deliver(late).expected_at == late + 47 * MINUTE


def test_a_source_that_delivers_every_minute_is_missed_within_minutes():
    source = Source(every(MINUTE, days(6), "09:00", "10:30"))
    assert source.due.explanation == "about every minute, every day 09:00 to 10:30 UTC"
    assert source.mispredicted(since=3 * 91) == []
    assert slowest_notice(source, at("2024-01-06 00:00")) < 12 * MINUTE


def test_from_daily_to_hourly_and_back():
    hourly = every(HOUR, days(14, start=MONDAY + 30 * DAY))
    source = Source(on(days(30)) + hourly)
    assert source.delayed() == []
    assert source.mispredicted(since=30 + 4 * 24) == []
    assert slowest_notice(source, hourly[7 * 24]) < HOUR
    for moment in on(days(14, start=MONDAY + 44 * DAY)):
        source.deliver(moment)
    assert len(source.delayed()) <= 4
    assert (source.due.expected_at, source.due.margin) == (at("2024-02-28 06:00"), DAILY_FLOOR)


def test_a_slower_pace_is_followed_after_a_few_alerts():
    source = Source(every(30 * MINUTE, days(21)) + every(3 * HOUR, days(10, start=MONDAY + 21 * DAY)))
    assert len(source.delayed()) <= 4
    assert source.due.expected_at == at("2024-02-01 00:00")


def bursts(starts, count):
    return [start + n * MINUTE / count for start in starts for n in range(count)]


@pytest.mark.parametrize(
    "moments",
    [
        bursts(on(days(4)), 200),
        every(2 * MINUTE, days(1), "10:00", "16:00") + on(days(9)[1:]),
        sorted(on(days(60)) + on(days(60, lambda day: day.toordinal() % 5 < 2), "15:00")),
        every(HOUR, days(200, lambda day: day.day == 1), "06:00", "10:00"),
    ],
    ids=["a mapped task", "a catch-up", "a second delivery now and then", "a busy day each month"],
)
def test_a_burst_is_no_rhythm(moments):
    assert Source(moments).steps == Source(moments, granularity="day").steps


def by_one_run_a_day(offsets, run_type, **keys):
    source, dice = Source(**keys), random.Random(1)
    for start in on(days(12)):
        run = Run(run_type, start, start + DAY if run_type == "scheduled" else None)
        for offset in offsets(dice):
            source.deliver(start + offset, run)
    return source


@pytest.mark.parametrize("run_type", ["scheduled", "asset_triggered"])
def test_a_mapped_task_that_takes_hours_is_still_a_burst(run_type):
    def offsets(dice):
        return sorted(dice.uniform(0, 2) * HOUR for _ in range(20))

    source = by_one_run_a_day(offsets, run_type)
    assert source.delayed() == []
    assert source.steps == by_one_run_a_day(offsets, run_type, granularity="day").steps


def test_a_run_that_delivers_all_day_has_a_rhythm():
    source = by_one_run_a_day(lambda _: [n * HOUR for n in range(9)], "asset_triggered")
    assert source.due.explanation == "about every hour, every day 06:00 to 14:00 UTC"


def test_bursts_can_have_a_rhythm():
    source = Source(bursts(every(2 * HOUR, days(8)), 10))
    assert source.delayed() == []
    assert abs(source.due.expected_at - at("2024-01-09 00:00")) < 2 * MINUTE
    assert source.due.explanation == "about every 2 hours, round the clock"


@pytest.mark.parametrize("run", [Run("manual"), Run("backfill")])
def test_a_repair_does_not_stand_in_for_the_next_delivery(run):
    source = Source()
    for moment in every(HOUR, days(5)):
        source.deliver(moment, Run("asset_triggered"))
    pending = source.due
    assert source.deliver(at("2024-01-05 23:50"), run) == pending


@pytest.mark.parametrize(
    ("moment", "slot"),
    [("01-22 10:40", "01-22 11:00"), ("01-22 17:01", "01-23 09:00"), ("06-08 12:00", "06-10 09:00")],
)
def test_the_first_slot_after_a_skip(moment, slot):
    source = Source(office_hours(days(19), HOUR))
    due = source.learner.expect_after(source.experience, at(f"2024-{moment}"), source.due)
    assert due.expected_at == at(f"2024-{slot}")
    assert due.margin < 15 * MINUTE


def recorded(starts, finds_rows=lambda start: True, minutes=(2, 4)):
    """By a DAG whose runs take so many minutes."""
    source, dice = Source(), random.Random(1)
    for start, following in pairwise(starts):
        if finds_rows(start):
            source.deliver(start + dice.uniform(*minutes) * MINUTE, Run("scheduled", start, following))
    return source


def test_a_new_dag_is_followed_from_its_third_run():
    due = recorded(every(5 * MINUTE, days(1), "02:20", "02:40")).due
    assert abs(due.expected_at - at("2024-01-01 02:43")) < MINUTE
    assert due.margin < 20 * MINUTE
    assert due.explanation.endswith(" minutes, with the DAG's next scheduled run")


@pytest.mark.parametrize("first", ["01-01 09:00", "01-03 16:45", "01-05 16:30", "01-05 17:00"])
def test_its_first_night_and_weekend_raise_nothing(first):
    source = recorded([start for start in office_hours(days(12)) if start >= at(f"2024-{first}")])
    assert source.delayed() == []
    assert slowest_notice(source, source.steps[6][0]) < NOTICED_WITHIN


def test_a_dag_whose_runs_overlap_is_followed_too():
    source = recorded(office_hours(days(9)), minutes=(17, 22))
    assert source.delayed() == []
    assert slowest_notice(source, source.steps[6][0]) < NOTICED_WITHIN


def test_a_slow_evening_run_does_not_move_the_mornings_expectation():
    source = Source()
    for start, following in pairwise(every(12 * HOUR, days(24), "06:00", "18:00")):
        source.deliver(start + (5 * MINUTE if start.hour == 6 else 2 * HOUR), Run("scheduled", start, following))
    assert source.mispredicted(since=8, by=MINUTE) == []
    assert source.delayed(since=8) == []


def test_a_failed_run_does_not_make_the_first_night_or_weekend_alert():
    failed = at("2024-01-01 11:00")
    source = recorded(office_hours(days(17)), lambda start: start != failed)
    assert [moment.date() for moment in source.delayed()] in ([], [failed.date()])


def test_a_dag_that_runs_hourly_and_finds_rows_once_a_day_is_a_daily_source():
    source = recorded(every(HOUR, days(12)), lambda start: start.hour == 6)
    assert source.delayed() == []
    assert source.due.explanation.startswith("every day around 06:0")


def test_one_that_finds_rows_in_office_hours_is_not_expected_at_night():
    source = recorded(every(HOUR, days(26)), lambda start: is_weekday(start) and 9 <= start.hour <= 17)
    assert source.delayed_from(THIRD_WEEK) == []


def test_an_edited_schedule_is_followed_at_once():
    source = recorded(every(HOUR, days(10)) + every(6 * HOUR, days(3, start=MONDAY + 10 * DAY)))
    assert source.delayed() == []


def test_a_cleared_run_of_the_same_day_does_not_stand_in_for_the_next():
    source = recorded(every(HOUR, days(4)))
    pending, cleared = source.due, at("2024-01-04 15:00")
    assert source.deliver(at("2024-01-04 22:50"), Run("scheduled", cleared, cleared + HOUR)) == pending
    assert pending.expected_at - at("2024-01-04 23:00") < timedelta(minutes=5)
