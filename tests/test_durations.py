from datetime import timedelta

import pendulum
import pytest

from airflow_timeliness.common.durations import read_duration


@pytest.mark.parametrize(
    "written",
    ["90 minutes", "1h30m", "1H 30M", "1.5 Hours", "1 hour, and 30 mins", "5,400 s", "PT1H30M", "pt1.5h", "PT5400S"],
)
def test_the_spellings_of_one_length(written):
    assert read_duration(written) == read_duration(timedelta(minutes=90))


@pytest.mark.parametrize(
    ("written", "months", "exact", "days"),
    [
        ("1 day", 0, timedelta(days=1), 1),
        ("P1D", 0, timedelta(days=1), 1),
        ("24 hours", 0, timedelta(days=1), 0),
        ("PT24H", 0, timedelta(days=1), 0),
        ("P1DT25H", 0, timedelta(hours=49), 1),
        ("2 weeks", 0, timedelta(days=14), 14),
        ("0.25 seconds", 0, timedelta(milliseconds=250), 0),
        ("PT0.001S", 0, timedelta(milliseconds=1), 0),
        ("7 us", 0, timedelta(microseconds=7), 0),
        ("P1M", 1, timedelta(0), 0),
        ("1 year 6 months", 18, timedelta(0), 0),
        (pendulum.duration(years=1, months=2), 14, timedelta(0), 0),
        (pendulum.duration(minutes=10), 0, timedelta(minutes=10), 0),
    ],
)
def test_months_days_and_elapsed_time_are_told_apart(written, months, exact, days):
    length = read_duration(written)
    assert (length.months, length.exact, length.days) == (months, exact, days)


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        *((text, "minutes or months") for text in ("1M", "1 M", "1Y 6M")),
        *((text, "whole number of months") for text in ("1.5 months", "P1M2D")),
        *((value, "out of range") for value in ("1001 years", "9" * 18 + " weeks", timedelta(seconds=-1))),
        *(
            (value, "a number and a unit")
            for value in (10, "", "P", "PT", "1,5 h", "0,500 s", "01:30", "-5 min", "PT4294967297S", "1m" * 999)
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_nothing_is_guessed(written, cause):
    with pytest.raises(ValueError, match=cause):
        read_duration(written)
