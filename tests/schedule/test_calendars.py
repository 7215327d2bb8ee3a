from datetime import datetime
from itertools import pairwise

import pytest

from airflow_timeliness.rules.parsing import parse_rule

VIENNA = "timezone: Europe/Vienna"


@pytest.mark.parametrize(
    ("rule", "deadlines"),
    [
        (
            f"mode: cron, cron: 30 * * * *, {VIENNA}",
            ["2026-10-25T01:30+02:00", "2026-10-25T02:30+02:00", "2026-10-25T02:30+01:00", "2026-10-25T03:30+01:00"],
        ),
        (
            f"mode: cron, cron: 30 * * * *, {VIENNA}",
            ["2026-03-29T01:30+01:00", "2026-03-29T03:30+02:00", "2026-03-29T04:30+02:00"],
        ),
        (f"mode: cron, cron: 30 2 * * *, {VIENNA}", ["2026-10-24T02:30+02:00", "2026-10-25T02:30+01:00"]),
        (f"mode: cron, cron: 30 2 * * *, {VIENNA}", ["2026-03-28T02:30+01:00", "2026-03-29T03:30+02:00"]),
        (
            "mode: daily, time: 23:30, timezone: America/Nuuk",
            ["2026-03-27T23:30-02:00", "2026-03-29T00:30-01:00", "2026-03-29T23:30-01:00"],
        ),
        ("mode: cron, cron: 0 0 29 2 *", ["2028-02-29T00:00Z", "2032-02-29T00:00Z"]),
        ("mode: cron, cron: '@monthly'", ["2026-01-01T00:00Z", "2026-02-01T00:00Z"]),
        ("mode: daily, time: 6:00, holidays: US", ["2026-12-24T06:00Z", "2026-12-26T06:00Z", "2026-12-27T06:00Z"]),
        ("mode: weekly, time: 6:00, weekdays: fri, holidays: US", ["2026-12-18T06:00Z", "2026-12-28T06:00Z"]),
        ("mode: monthly, time: 6:00, days: 6, holidays: DE-BY", ["2025-12-06T06:00Z", "2026-01-07T06:00Z"]),
        ("mode: monthly, time: 6:00, days: 6, holidays: DE-BE", ["2025-12-06T06:00Z", "2026-01-06T06:00Z"]),
        (
            "mode: monthly, time: 6:00, business_days: last, holidays: [2026-02-27]",
            ["2026-01-30T06:00Z", "2026-02-26T06:00Z", "2026-03-31T06:00Z"],
        ),
        ("mode: monthly, time: 6:00, business_days: 22", ["2026-01-30T06:00Z", "2026-02-27T06:00Z"]),
        ("mode: monthly, time: 6:00, days: -2", ["2028-01-30T06:00Z", "2028-02-28T06:00Z", "2028-03-30T06:00Z"]),
        ("mode: monthly, time: 6:00, days: -31", ["2026-01-01T06:00Z", "2026-02-01T06:00Z"]),
        ("mode: monthly, time: 6:00, business_days: -2", ["2026-05-28T06:00Z", "2026-06-29T06:00Z"]),
        (
            "mode: monthly, time: 6:00, days: 1, months: [1, 7], holidays: US",
            ["2026-07-01T06:00Z", "2027-01-04T06:00Z"],
        ),
        (
            "mode: weekly, time: 6:00, weekdays: fri, holidays: US, on_holiday: drop",
            ["2026-12-18T06:00Z", "2027-01-08T06:00Z"],
        ),
        (
            "mode: weekly, time: 6:00, weekdays: sun-thu, holidays: SA",
            ["2027-09-22T06:00Z", "2027-09-26T06:00Z", "2027-09-27T06:00Z"],
        ),
        ("mode: monthly, time: 6:00, business_days: 1, holidays: SA", ["2027-09-01T06:00Z", "2027-10-03T06:00Z"]),
        ("mode: daily, time: 6:00, holidays: DE-Augsburg", ["2026-08-07T06:00Z", "2026-08-09T06:00Z"]),
        ("mode: daily, time: [17:30, 12:00]", ["2026-01-05T12:00Z", "2026-01-05T17:30Z", "2026-01-06T12:00Z"]),
        (
            "mode: cron, cron: ['0 6 * * 1-5', '30 9 * * 5,6']",
            ["2026-01-09T06:00Z", "2026-01-09T09:30Z", "2026-01-10T09:30Z", "2026-01-12T06:00Z"],
        ),
    ],
)
def test_consecutive_deadlines(rule, deadlines):
    calendar = parse_rule(f"{{{rule}}}").calendar()
    for earlier, later in pairwise(map(datetime.fromisoformat, deadlines)):
        assert calendar.after(earlier) == later
        assert calendar.before(later) == earlier
