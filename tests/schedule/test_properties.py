from datetime import timedelta

from hypothesis import given, settings

from airflow_timeliness import replay
from airflow_timeliness.rules.parsing import parse_rule
from tests.support.strategies import calendar_rules, histories, rules


@settings(max_examples=300)
@given(rules, histories())
def test_a_deadline_is_always_after_its_delivery(rule, times):
    for result in replay(times, rule):
        assert result.next_deadline > result.delivered_at


@settings(max_examples=300)
@given(calendar_rules, histories())
def test_repeats_never_run_the_deadline_ahead(rule, times):
    calendar = parse_rule(rule).calendar()
    repeated = [time + timedelta(microseconds=repeat) for time in times for repeat in range(4)]
    for result in replay(repeated, rule):
        assert result.next_expected_at <= calendar.after(calendar.not_before(result.delivered_at))


@settings(max_examples=300)
@given(calendar_rules, histories())
def test_stepping_forward_and_back_finds_the_same_deadlines(rule, times):
    calendar = parse_rule(rule).calendar()
    for time in times:
        following = calendar.after(time)
        previous = calendar.before(following)
        assert previous <= time < following == calendar.after(previous)
