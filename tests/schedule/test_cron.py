import json
from datetime import UTC, datetime, timedelta

import pendulum
import pytest
from airflow.timetables.base import TimeRestriction
from airflow.timetables.trigger import CronTriggerTimetable
from croniter import CroniterError
from hypothesis import example, given, settings
from hypothesis import strategies as st

from airflow_timeliness.rules.parsing import RuleError, parse_rule, stored_rule

START = datetime(2026, 1, 1, tzinfo=UTC)


def slots(rule, count, start=START):
    calendar, found = rule.calendar(), [start - timedelta.resolution]
    for _ in range(count):
        found.append(calendar.after(found[-1]))
    return found[1:]


def runs(line, count, start):
    timetable, found, last = CronTriggerTimetable(line, timezone="UTC"), [], None
    restriction = TimeRestriction(pendulum.instance(start), None, catchup=True)
    for _ in range(count):
        run = timetable.next_dagrun_info(last_automated_data_interval=last, restriction=restriction)
        found.append(run.run_after)
        last = run.data_interval
    return found


def field(lowest, highest, *others):
    number, step = st.integers(lowest, highest), st.integers(1, 5)
    term = st.one_of(
        number.map(str),
        st.builds("{}-{}".format, number, number),
        st.builds("{}-{}/{}".format, number, number, step),
        st.builds("{}/{}".format, number, step),
        step.map("*/{}".format),
    )
    return st.one_of(st.just("*"), st.lists(term, min_size=1, max_size=2).map(",".join), *map(st.just, others))


lines = st.tuples(
    st.sampled_from(["0", "59", "50-10/15", "45/20"]),
    st.one_of(st.just("6"), field(0, 23)),
    field(1, 31, "?", "L", "1,L", "15W", "1W", "31W"),
    field(1, 12, "NOV-FEB", "jan,Jul"),
    field(0, 7, "?", "SAT", "FRI-MON", "L5", "2#3", "1#1,5#5"),
).map(" ".join)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(lines, st.integers(0, 1500))
@example("0 16 */2 * SAT", 0)
@example("0 6 * * 1/2", 0)
@example("0 6 * * L5", 0)
@example("0 6 15W * *", 0)
@example("0 22-2/2 * * *", 0)
@example("@midnight", 0)
@example("@quarterly", 0)
def test_a_line_falls_when_airflow_would_run_it(line, days):
    start = START + timedelta(days=days)
    try:
        expected = runs(line, 12, start)
    except CroniterError:
        with pytest.raises(RuleError, match="never fires"):
            parse_rule({"mode": "cron", "cron": line})
    else:
        rule = parse_rule({"mode": "cron", "cron": line})
        assert slots(rule, 12, start) == expected
        assert rule.in_words().endswith(", UTC")


@pytest.mark.parametrize(
    ("stored", "meant"),
    [
        ("0 23-23,0-2 * * *", "0 23,0,1,2 * * *"),
        ("0 6 * * SAT-7,0-SUN", "0 6 * * 6,0"),
        ("0 6 1 DEC-12,1-FEB *", "0 6 1 12,1,2 *"),
        ("0 6 * * 5L", "0 6 * * L5"),
        ("0 6 * * 1,5#3", ["0 6 * * 1", "0 6 * * 5#3"]),
        ("0 6 15 * 1#1", ["0 6 15 * *", "0 6 * * 1#1"]),
        ("0 6 LW * 1", ["0 6 31W * *", "0 6 * * 1"]),
        ("0 6 15,LW * *", ["0 6 15 * *", "0 6 31W * *"]),
    ],
)
def test_a_line_that_the_first_version_stored_keeps_its_meaning(stored, meant):
    rule = stored_rule(json.dumps({"mode": "cron", "cron": stored}))
    assert slots(rule, 30) == slots(parse_rule({"mode": "cron", "cron": meant}), 30)


def test_the_last_weekday_is_that_of_every_month():
    found = slots(parse_rule({"mode": "cron", "cron": "0 6 LW * *"}), 5)
    assert [(slot.month, slot.day) for slot in found] == [(1, 30), (2, 27), (3, 31), (4, 30), (5, 29)]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("0 16 */2 * SAT", "By 16:00 on every second day of month and on Saturday"),
        ("0 6 * * 1/2", "By 06:00 on Monday, Wednesday, and Friday"),
        ("0 6 * * L5", "By 06:00 on the last Friday of the month"),
        ("0 6 22W * *", "By 06:00 on the weekday nearest the 22nd day of every month"),
        ("0 22-2/2 * * *", "By 00:00, 02:00, and 22:00 every day"),
        ("0 6 1-7 * 1#1", 'By the times of the cron line "0 6 1-7 * 1#1"'),
        (["0 6 * * 1", "30 9 * * 6"], "By 06:00 on Monday, and by 09:30 on Saturday"),
    ],
)
def test_the_sentence_reads_a_line_as_airflow_does(line, words):
    assert parse_rule({"mode": "cron", "cron": line}).in_words() == f"{words}, UTC"
