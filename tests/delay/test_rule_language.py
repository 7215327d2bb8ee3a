"""The small languages inside a rule: intervals, conditions, date placeholders and formats."""

from datetime import datetime, timedelta
from decimal import Decimal

import pendulum
import pytest

from airflow_timeliness.delay.formats.readers import EPOCH, parse_format
from airflow_timeliness.delay.micros import parse_interval
from airflow_timeliness.delay.spec.placeholders import expand_dates
from airflow_timeliness.delay.spec.thresholds import Threshold, Thresholds
from airflow_timeliness.sql.errors import CheckError


@pytest.mark.parametrize(
    "written",
    ["90 minutes", "90min", "1h 30m", "1.5 Hours", "1 hour, 30 minutes", "PT1H30M", pendulum.duration(minutes=90)],
)
def test_intervals(written):
    assert parse_interval(written).exact == timedelta(minutes=90)


@pytest.mark.parametrize(
    "written", [600, "1 month", "1M", "P1M", "0 seconds", "-5 minutes", "", None, "1,5 hours", "9" * 9 + "w"]
)
def test_what_is_no_fixed_positive_length_is_refused(written):
    with pytest.raises(ValueError, match=r"length of time|minutes or months|more than zero|out of range"):
        parse_interval(written)


@pytest.mark.parametrize(
    ("condition", "counts"),
    [
        ("when = 2", [2]),
        ("when != 2", [0, 1, 3, 4]),
        ("when < 2", [0, 1]),
        ("when <= 2", [0, 1, 2]),
        ("when > 2", [3, 4]),
        ("When>=2", [2, 3, 4]),
        ("when between 1 and 3", [1, 2, 3]),
        ("when between (1, 3]", [2, 3]),
        ("when not between 1 and 3", [0, 4]),
        ("when > 0.3%", [4]),
        ("when between 0 and 0.1 %", [0, 1]),
    ],
)
def test_conditions_on_the_count_or_its_share_of_a_thousand_rows(condition, counts):
    assert [count for count in range(5) if Threshold.parse(condition).holds(count, 1000)] == counts


@pytest.mark.parametrize("condition", ["0", "when", "when > 1,000", "when between 5 and 1", "when between 1 and 5%"])
def test_unclear_conditions_are_refused(condition):
    with pytest.raises(CheckError):
        Threshold.parse(condition)


@pytest.mark.parametrize(
    ("conditions", "statuses"),
    [
        ({}, "pass fail fail fail"),
        ({"passes": ["= 0", "= 2"]}, "pass fail pass fail"),
        ({"warns": ["> 0"]}, "pass warn warn warn"),
        ({"fails": ["> 2"]}, "pass pass pass fail"),
        ({"passes": ["= 0"], "warns": ["= 1"]}, "pass warn fail fail"),
        ({"passes": [">= 0"], "warns": [">= 1"], "fails": [">= 2"]}, "pass warn fail fail"),
    ],
)
def test_fail_is_tested_first_then_warn_then_pass(conditions, statuses):
    thresholds = Thresholds(**{key: tuple(map(Threshold.parse, texts)) for key, texts in conditions.items()})
    assert [thresholds.judge(count, 10)[0] for count in range(4)] == statuses.split()


def test_a_share_of_no_rows_is_zero():
    assert Threshold.parse("when = 0%").holds(0, 0)


@pytest.mark.parametrize(
    ("placeholder", "value"),
    [
        ("$[yyyymmdd]", "20260301"),
        ("$[yyyymmdd-1]", "20260228"),
        ("$[yyyy-mm-dd - 7*2]", "2026-02-15"),
        ("$[hh24-1/24]", "23"),
        ("$[YYYY-MM-DD HH24:MI:SS-1-15/24/60]", "2026-02-28 00:15:00"),
        ("$[add_months(yyyymm,-3)]", "202512"),
        ("${yyyymmdd}", "20260228"),
        ("${bizdate}", "20260228"),
        ("${yyyy-mm-dd+1}", "2026-03-01"),
        ("${yyyymm-1}", "202601"),
        ("$[0].a $[*] $[last]", "$[0].a $[*] $[last]"),
    ],
)
def test_date_placeholders(placeholder, value):
    scheduled = pendulum.datetime(2026, 3, 1, 0, 30, tz="Asia/Shanghai")
    assert expand_dates(f"dt = '{placeholder}'", scheduled) == f"dt = '{value}'"


def test_across_daylight_saving_hours_are_elapsed_and_days_are_the_calendars():
    scheduled = pendulum.datetime(2026, 3, 29, 3, 0, tz="Europe/Berlin")
    assert expand_dates("$[hh24-1/24] $[ddhh24-1]", scheduled) == "01 2803"


@pytest.mark.parametrize("placeholder", ["$[yyyyMMddHH]", "$[yyyy-mm-dd hh24:mm:ss]"])
def test_a_java_pattern_in_a_placeholder_is_an_error_rather_than_another_time(placeholder):
    with pytest.raises(CheckError, match="hh24 for the hour and mi for the minute"):
        expand_dates(placeholder, EPOCH)


@pytest.mark.parametrize(
    "placeholder",
    [
        *["$[today]", "${hh24}", "${region}", "$[yyyymmdd-1/0]", "$[yyyy-999999*9]"],
        *["dt = '$[yyyymmdd-1'", "$[yyyymmdd}", "$(yyyymmdd)", "$bizdate"],
    ],
)
def test_an_unknown_placeholder_is_an_error_rather_than_a_filter_that_matches_nothing(placeholder):
    with pytest.raises(CheckError, match="not a date placeholder"):
        expand_dates(placeholder, EPOCH)


@pytest.mark.parametrize(
    ("pattern", "value", "meant"),
    [
        ("d MMMM yyyy 'at' h 'o''clock' a", "5 MARCH 2026 at 12 o'clock am", "2026-03-05T00:00Z"),
        ("yyyy年M月d日", "2026年3月5日", "2026-03-05T00:00Z"),
        ("yy-MM-dd", "99-03-05   ", "2099-03-05T00:00Z"),
        ("yyyy-MM-dd HH:mm:ss.SSSSSSSSSX", "2026-03-05 01:00:00.123456789+01", "2026-03-05T00:00:00.123456Z"),
        ("ddMMyyyy", 5032026, "2026-03-05T00:00Z"),
        ("yyyyMMdd", Decimal("20260305.0"), "2026-03-05T00:00Z"),
        ("EPOCH_SECONDS", b"-1.5", "1969-12-31T23:59:58.5Z"),
    ],
)
def test_formats(pattern, value, meant):
    assert EPOCH + timedelta(microseconds=parse_format(pattern).read(value).micros) == datetime.fromisoformat(meant)


@pytest.mark.parametrize(
    ("pattern", "value"),
    [
        ("EEE yyyy-MM-dd", "Mon 2026-03-05"),
        ("yyyyMMdd", 2026035),
        ("yyyyMMdd", 20260305.5),
        ("yyyy.MM", "2026x03"),
        ("epoch_seconds", float("nan")),
        ("epoch_seconds", True),
        (None, "2026-03-05x10:00"),
    ],
)
def test_nothing_is_guessed(pattern, value):
    with pytest.raises(CheckError, match="do not fit"):
        parse_format(pattern).reject_misfits("t", [value])


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("YYYY-MM-dd", "'YYYY', which is not supported; use yyyy"),
        ("yyyy-MM-DD", "use dd"),
        ("yyyy-MM-dd HH:mm z", "use XXX"),
        ("yyyy-MM-ddTHH:mm", "'T', which is not supported; use quotes"),
        ("yyyy-mm-dd", "a day but no month"),
        ("yyyy-MM-dd HH:MM", "the month twice"),
        ("yyyy-MM-dd hh:mm", "needs HH for the 24-hour clock"),
        ("%Y-%m-%d", "looks like strftime"),
        ("yyyy-MM-dd'T", "never closed"),
        ("yyyy-MM[-dd", "square bracket"),
        ("epoch", "choose from epoch_seconds"),
    ],
)
def test_a_pattern_that_cannot_be_meant_is_refused(pattern, message):
    with pytest.raises(CheckError, match=message):
        parse_format(pattern)
