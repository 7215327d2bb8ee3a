"""Which date is expected."""

from datetime import date, timedelta

import pytest

from tests.schedule.learned.histories import DAILY_FLOOR, DAY, HOUR, MONDAY, Source, at, days, is_weekday, on


def business_days_of_month(day):
    return days(31, lambda other: other.month == day.month and is_weekday(other), start=day.replace(day=1))


def is_month_end(day):
    return (day + DAY).day == 1


def is_tenth_or_next_business_day(day):
    return day == next((other for other in business_days_of_month(day) if other.day >= 10), None)


def is_25th_or_business_day_before(day):
    return day == [other for other in business_days_of_month(day) if other.day <= 25][-1]


@pytest.mark.parametrize(
    ("where", "words"),
    [
        (lambda day: True, "every day"),
        (is_weekday, "weekdays"),
        (lambda day: day.weekday() != 6, "every day but Sunday"),
        (lambda day: day.weekday() in (0, 3), "Mondays and Thursdays"),
        (lambda day: day.weekday() == 2, "Wednesdays"),
        (lambda day: (day - MONDAY).days % 14 == 4, "every 2 weeks on Friday"),
        (lambda day: (day - MONDAY).days % 3 == 0, "every 3 days"),
        (lambda day: day.day == 5, "the 5th of the month"),
        (lambda day: day.day in (1, 15), "the 1st and 15th of the month"),
        (lambda day: day.day <= 3, "the 1st, 2nd and 3rd of the month"),
        (is_month_end, "the last day of the month"),
        (lambda day: is_month_end(day + DAY), "the 2nd last day of the month"),
        (lambda day: day == business_days_of_month(day)[2], "the 3rd business day of the month"),
        (lambda day: day == business_days_of_month(day)[-1], "the last business day of the month"),
        (is_tenth_or_next_business_day, "the 10th of the month (or the next business day)"),
        (is_25th_or_business_day_before, "the 25th of the month (or the business day before)"),
        (lambda day: day.weekday() == 1 and 8 <= day.day <= 14, "the 2nd Tuesday of the month"),
        (lambda day: day.weekday() == 4 and (day + 7 * DAY).day <= 7, "the last Friday of the month"),
        (lambda day: day.day == 1 and day.month % 3 == 1, "the 1st of every 3rd month"),
        (lambda day: day.day != 1, "every day except the 1st of the month"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_pattern_is_predicted_exactly_in_its_second_year_and_named(where, words):
    moments = on(days(600, where))
    source = Source(moments)
    assert source.mispredicted(since=sum(moment.year == 2024 for moment in moments)) == []
    assert source.due.explanation.startswith(f"{words} around 06:00 UTC")


def test_a_weekday_source_is_expected_on_a_month_end_that_falls_on_a_weekend():
    source = Source(on(days(200, lambda day: is_weekday(day) or is_month_end(day), start=date(2024, 6, 1))))
    assert source.after(at("2025-05-30 12:00")).expected_at == at("2025-05-31 06:00")


def test_the_sentence_gives_the_pattern_the_local_time_and_the_evidence():
    source = Source(on(days(56, is_weekday), "05:10", "Europe/Vienna"), zone="Europe/Vienna")
    assert source.due.explanation == "weekdays around 05:10 Europe/Vienna, from 40 deliveries"


@pytest.mark.parametrize(("weekends_seen", "gap"), [(1, 1), (2, 1), (3, 3)])
def test_friday_means_three_days_after_three_weekends(weekends_seen, gap):
    moments = on(days(7 * weekends_seen + 5, is_weekday))
    assert Source(moments).due.expected_at == moments[-1] + gap * DAY


def test_a_day_of_the_month_needs_three_observations():
    source = Source([at("2024-01-05 06:00"), at("2024-02-05 06:00")])
    assert source.due.expected_at == at("2024-03-07 06:00")  # Another 31 days.
    assert source.deliver(at("2024-03-05 06:00")).expected_at == at("2024-04-05 06:00")


def test_a_weekday_source_skips_its_holidays():
    holidays = {date(2024, 3, 29), date(2024, 4, 1), date(2024, 5, 1)}
    source = Source(on(days(140, lambda day: is_weekday(day) and day not in holidays)), holidays=holidays)
    assert source.mispredicted(since=20) == []


def test_a_weekly_delivery_moves_off_a_holiday_and_back():
    source = Source(on(days(85, lambda day: day.weekday() == 0)), holidays={date(2024, 4, 1)})
    assert source.due.expected_at == at("2024-04-02 06:00")
    assert source.deliver(at("2024-04-02 06:00")).expected_at == at("2024-04-08 06:00")


def test_business_days_of_the_month_are_counted_without_holidays():
    holidays = {date(2024, 1, 1), date(2024, 4, 1), date(2024, 5, 1), date(2024, 9, 2), date(2025, 1, 1)}

    def is_second(day):
        return day == [other for other in business_days_of_month(day) if other not in holidays][1]

    assert Source(on(days(366, is_second)), holidays=holidays).due.expected_at == at("2025-01-03 06:00")


def test_a_shutdown_of_two_months_is_passed_over():
    source = Source(on(days(60)), holidays=days(61, start=date(2024, 3, 1)))
    assert source.due.expected_at == at("2024-05-01 06:00")


@pytest.mark.parametrize(
    ("before", "after", "learned_within"),
    [
        (lambda day: True, is_weekday, 20),
        (is_weekday, lambda day: True, 22),
        (lambda day: True, lambda day: day.weekday() == 3, 4),
        (lambda day: day.weekday() == 3, lambda day: True, 14),
        (lambda day: day.weekday() == 3, lambda day: day.weekday() == 0, 4),
        (lambda day: True, lambda day: day.toordinal() % 2 == 0, 4),
        (lambda day: True, lambda day: day.day == 1, 4),
        (lambda day: day.day == 1, lambda day: day.day == 15, 4),
    ],
    ids=[
        "to weekdays",
        "to daily",
        "to weekly",
        "from weekly",
        "other weekday",
        "to 2 days",
        "to monthly",
        "other day",
    ],
)
def test_a_schedule_that_changed_for_good_is_followed(before, after, learned_within):
    old = days(210, before)
    source = Source(on(old + days(280, after, start=MONDAY + 210 * DAY)))
    assert source.mispredicted(since=len(old) + learned_within) == []
    assert source.due.margin == (source.due.expected_at - source.steps[-1][0]) / 10


@pytest.mark.parametrize("where", [lambda day: True, is_weekday, lambda day: day.weekday() == 3])
@pytest.mark.parametrize("outage", [3, 20, 400])
def test_one_outage_spoils_nothing(where, outage):
    old = days(70, where)
    source = Source(on(old + days(40, where, start=MONDAY + (70 + outage) * DAY)))
    assert source.mispredicted(since=len(old)) == []
    assert all(due.margin == (due.expected_at - moment) / 10 for moment, due in source.steps[len(old) :])


def test_a_late_weekly_delivery_does_not_move_the_next():
    source = Source(on(days(70, lambda day: day.weekday() == 3)))
    assert source.deliver(at("2024-03-16 15:00")).expected_at == at("2024-03-21 06:00")


def test_an_extra_delivery_does_not_excuse_the_coming_one():
    source = Source(on(days(200, lambda day: day.day == 1)))
    assert source.deliver(at("2024-07-28 15:00")).expected_at == at("2024-08-01 06:00")


def test_a_source_that_has_come_early_before_is_not_expected_twice():
    thursdays = days(140, lambda day: day.weekday() == 3)
    source = Source(on(day - DAY if week % 5 == 4 else day for week, day in enumerate(thursdays)))
    assert source.due.expected_at == at("2024-05-23 06:00")


def test_a_skipped_span_is_neither_a_gap_nor_an_error():
    source = Source(on(days(1)))
    for week in range(1, 6):
        due = source.deliver(at("2024-01-01 06:00") + 7 * week * DAY, after_break=True)
    assert (due.expected_at, due.margin) == (at("2024-02-06 06:00"), DAILY_FLOOR)


@pytest.mark.parametrize(
    ("where", "moment", "slots"),
    [
        (is_weekday, "2024-11-01 06:00", ["2024-11-04", "2024-11-05", "2024-11-06"]),
        (is_weekday, "2024-11-01 05:59", ["2024-11-01", "2024-11-04", "2024-11-05"]),
        (is_weekday, "2090-12-22 12:00", ["2090-12-26", "2090-12-27", "2090-12-28"]),
        (is_month_end, "2028-01-31 07:00", ["2028-02-29", "2028-03-31", "2028-04-30"]),
        (lambda day: (day - MONDAY).days % 14 == 0, "2025-01-01 00:00", ["2025-01-13", "2025-01-27", "2025-02-10"]),
    ],
)
def test_slots_are_stepped_through_from_any_moment(where, moment, slots):
    source = Source(on(days(200, where)), holidays={date(2090, 12, 25)})
    moment = at(moment)
    for slot in slots:
        moment = source.after(moment).expected_at
        assert moment == at(f"{slot} 06:00")


def test_the_slot_after_a_moment_can_be_the_pending_one():
    source = Source(on(days(40, is_weekday)))
    assert source.after(source.due.expected_at - HOUR) == source.due


def test_a_later_slot_has_the_margin_of_its_own_gap():
    source = Source(on(days(40, is_weekday)))
    assert source.after(at("2024-06-08 00:00")).margin == timedelta(hours=7.2)
    assert source.after(at("2024-06-11 00:00")).margin == DAILY_FLOOR
