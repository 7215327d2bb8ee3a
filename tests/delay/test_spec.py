import json
import re
from dataclasses import replace
from datetime import date, timedelta

import pytest
import yaml

from airflow_timeliness.delay.spec.document import MAX_CHARS, TEMPLATE_ID, Spec
from airflow_timeliness.delay.spec.files import validate_file
from airflow_timeliness.sql.errors import CheckError
from tests.delay.counting import keyword_check
from tests.delay.samples import ASSERTION_FORM, TEMPLATE_FORM

RULE = {"name": "Steady", "assertion": "delay_count(t)", "delay": {"maxInterval": "10 minutes"}}
TEMPLATE_RULE = {"name": "Steady", "templateId": TEMPLATE_ID, "fields": ["t"], "delay": RULE["delay"]}


def only_check(spec):
    [check] = Spec(spec).checks("events")
    return replace(check, name="", time_format=check.time_format.name)


SAME_RULE = {
    "assertion": ASSERTION_FORM,
    "tab-indented JSON": json.dumps(yaml.safe_load(TEMPLATE_FORM), indent="\t"),
    "a mapping": yaml.safe_load(TEMPLATE_FORM),
    "the list alone": yaml.safe_load(TEMPLATE_FORM)["rules"],
    "saved on Windows": "\ufeff" + TEMPLATE_FORM.replace("\n", "\r\n"),
    "other key spellings": TEMPLATE_FORM.replace("maxInterval", "max_interval").replace("rules", "Rules"),
    "no lists": TEMPLATE_FORM.replace("[event_time]", "event_time").replace('["when = 0"]', "WHEN  = 0"),
    "keys for DataWorks": TEMPLATE_FORM
    + "    severity: High\n    identity: abc\n    collectFailedRows: true\ncomputeResource: {name: odps}",
}


@pytest.mark.parametrize("spec", SAME_RULE.values(), ids=SAME_RULE)
def test_these_are_all_the_same_rule(spec):
    assert only_check(spec) == only_check(TEMPLATE_FORM)


@pytest.mark.parametrize(
    "rule",
    [
        RULE | {"assertion": "delay_count(t, order_by=[day, id], partition_by=device)"},
        RULE | {"assertion": "DELAY_COUNT( t , partitionBy = (device), orderBy = day, id )"},
        RULE | {"assertion": "delay_count(t, order_by=(day, id))", "partitionBy": "device"},
        TEMPLATE_RULE | {"templateParameters": {"orderBy": "day, id", "partitionBy": ["device"]}},
    ],
)
def test_several_order_columns_and_partitions(rule):
    check = only_check([rule])
    assert (check.time_field, check.order_by, check.partition_by) == ("t", ("day", "id"), ("device",))


def test_an_assertion_may_quote_a_name_and_hold_its_condition():
    check = only_check([RULE | {"assertion": 'delay_count("Time (UTC), exact") <= 2'}])
    assert check.time_field == '"Time (UTC), exact"'
    assert [check.thresholds.judge(count, 10)[0] for count in (2, 3)] == ["pass", "fail"]


SCOPE = {"minRows": 5, "during": "mon-fri", "holidays": ["AT", "2026-12-24"], "timezone": "Europe/Vienna"}


@pytest.mark.parametrize(
    "rule",
    [
        RULE | SCOPE | {"window": ["2026-01-01", "2026-01-02"]},
        RULE | {"delay": RULE["delay"] | SCOPE | {"window": {"start": date(2026, 1, 1), "end": "2026-01-02"}}},
    ],
)
def test_a_window_and_hours_stand_in_the_rule_or_under_delay(rule):
    keywords = {key.replace("minRows", "min_rows"): value for key, value in SCOPE.items()}
    expected, check = keyword_check("events", window=("2026-01-01", "2026-01-02"), **keywords), only_check([rule])
    assert (check.window, check.min_rows, check.clock) == (expected.window, 5, expected.clock)
    assert check.clock.has_breaks


def test_each_check_has_a_name_of_its_own():
    assert [check.name for check in Spec([RULE] * 3).checks("events")] == ["Steady", "Steady (2)", "Steady (3)"]


def test_a_name_is_one_line():
    assert Spec([RULE | {"name": "No\xa0long\ngaps\x00"}]).rule_names == ["No long gaps"]


def test_every_rule_runs_on_every_table_of_every_dataset():
    datasets = [
        {"type": "Table", "tables": ["a.x", "a.y"], "filter": "f", "dataSource": {"name": "one", "envType": "Dev"}},
        {"tables": "z"},
    ]
    checks = Spec({"datasets": datasets, "rules": [RULE | {"filter": "g"}]}).checks()
    assert [(check.name, check.table, check.filters, check.conn_id) for check in checks] == [
        ("Steady (a.x)", "a.x", ("f", "g"), "one"),
        ("Steady (a.y)", "a.y", ("f", "g"), "one"),
        ("Steady (z)", "z", ("g",), None),
    ]


def test_the_table_comes_from_the_operator_or_the_datasets():
    with pytest.raises(CheckError, match="needs a table"):
        Spec([RULE]).checks()
    with pytest.raises(CheckError, match="datasets name others"):
        Spec({"datasets": [{"tables": ["x"]}], "rules": [RULE]}).checks("y")


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (RULE | {"filtre": "x"}, "unknown key 'filtre'. Did you mean 'filter'?"),
        (RULE | {"delay": {"maxIntervall": "1h"}}, "delay: unknown key 'maxIntervall'. Did you mean 'maxInterval'?"),
        (RULE | {"delay": {}}, "delay.maxInterval: is missing"),
        (RULE | {"delay": "10 minutes"}, "delay: expected keys such as maxInterval"),
        (RULE | {"delay": {"maxInterval": 10}}, "delay.maxInterval: 10 is not a length of time"),
        (RULE | {"delay": {"maxInterval": "1h", "max_interval": "2h"}}, "delay: the key 'maxInterval' appears twice"),
        (RULE | {"delay": {"maxInterval": "1h", "fieldFormat": "yyyy-ww"}}, "delay.fieldFormat: the pattern"),
        (RULE | {"warn": ["when > 0", "sometimes"]}, "warn: 'sometimes' is not a condition"),
        (RULE | {"filter": ["a", "b"]}, "filter: ['a', 'b'] is not text"),
        (RULE | {"assertion": "row_count > 0", "query": "x"}, "assertion: the metric 'row_count' is not supported"),
        (RULE | {"assertion": "delay_count"}, "assertion: 'delay_count' is not like"),
        (RULE | {"assertion": "delay_count(a, b)"}, "assertion: needs exactly one time column, not 2"),
        (RULE | {"assertion": "delay_count(t, order=id)"}, "assertion: unknown argument 'order'. Use order_by"),
        (RULE | {"assertion": "delay_count(t) = 0", "pass": "= 1"}, "has a condition in both assertion and pass"),
        (RULE | {"minRows": 1, "delay": {"maxInterval": "1h", "minRows": 2}}, "minRows is given twice"),
        (RULE | {"window": ["2026-01-01"]}, "window: ['2026-01-01'] is neither a start and an end"),
        (RULE | {"during": "09:00-17:00", "delay": {"maxInterval": "1 day"}}, "with hours in during"),
        (RULE | {"fields": ["t"]}, "fields belongs to the templateId form"),
        (RULE | TEMPLATE_RULE, "has both templateId and assertion"),
        (TEMPLATE_RULE | {"templateId": "SYSTEM:table:size:fixed"}, "templateId: the template 'SYSTEM:table:size"),
        (TEMPLATE_RULE | {"fields": []}, "fields: needs exactly one time column, not 0"),
        ({"name": "Steady", "delay": RULE["delay"]}, "needs 'templateId: "),
    ],
)
def test_an_error_names_the_rule_and_the_key(rule, message):
    with pytest.raises(CheckError, match="^" + re.escape(f"rule 2 ('Steady'): {message}")):
        Spec([RULE, rule])


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("", "nothing would be checked"),
        ("rules: []", "nothing would be checked"),
        ("checks/events", "neither rules nor the name of"),
        ("rule: []", "Did you mean 'rules'"),
        ({"datasets": [{"type": "View", "tables": "x"}], "rules": [RULE]}, "dataset 1: type: 'View'"),
        ({"datasets": [{"tables": []}], "rules": [RULE]}, "dataset 1: tables: is empty"),
        ({"datasets": [{"tables": ["x"] * 40}], "rules": [RULE] * 40}, "1,600 checks are too many"),
    ],
)
def test_a_spec_that_cannot_be_run_is_refused(spec, message):
    with pytest.raises(CheckError, match=message):
        Spec(spec)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"max_interval": "soon"}, "max_interval: 'soon'"),
        ({"max_count": -1}, "max_count"),
        ({"time_field": ""}, "empty"),
    ],
)
def test_an_error_names_the_operators_argument(keywords, message):
    with pytest.raises(CheckError, match=message):
        keyword_check("events", **keywords)


def test_arguments_may_be_what_a_template_leaves_or_python_values():
    check = keyword_check("events", max_interval=timedelta(hours=1), max_count="2", order_by=("a", "b"), filter=" ")
    assert (check.max_micros, check.order_by, check.filters) == (3_600_000_000, ("a", "b"), ())
    assert check.thresholds.judge(2, 10)[0] == "pass"


@pytest.fixture
def validate(tmp_path):
    def validate(content):
        path = tmp_path / "rules.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return validate_file(path)

    return validate


def test_validating_a_file_gives_its_rules_names(validate):
    assert validate(TEMPLATE_FORM + ASSERTION_FORM.removeprefix("rules:\n")) == [
        "Sensor readings at most ten minutes apart",
        "Gaps over 10 minutes in event_time",
    ]


def test_validating_takes_templates_on_trust(validate):
    text = TEMPLATE_FORM.replace("10 minutes", "{{ params.gap }}").replace("= 0", "<= {{ var.value.most }}")
    text += (
        '    window: ["{{ ds }}", "$[yyyy-mm-dd]"]\n    timezone: "{{ params.zone }}"\n    minRows: {{ params.rows }}'
    )
    assert len(validate("{# a comment #}\n" + text.replace("IS NOT NULL", "> '{{ ds }}'"))) == 1


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
BAD_FILES = {
    "huge": ("#" * (MAX_CHARS + 1), "longer than the limit"),
    "aliases": (LAUGHS, "aliases expand"),
    "UTF-16": (TEMPLATE_FORM.encode("utf-16"), "save it as UTF-8"),
    "syntax": ("{# two\nlines #}\nrules:\n  - a: b: c", "line 4: not valid YAML"),
    "placeholder": (ASSERTION_FORM.replace("IS NOT NULL", "> '$[yyyymmdx]'"), r"rule 1: filter: '\$\[yyyymmdx"),
    "filter": (ASSERTION_FORM.replace("IS NOT NULL", "IN (1"), "rule 1: filter: .* bracket"),
    "template": (ASSERTION_FORM.replace("IS NOT NULL", "> '{{ ds }'"), "line 3: not a valid template"),
    "statement": ("{% if x %}rules: []{% endif %}", "can only be checked by running it"),
}


@pytest.mark.parametrize(("content", "message"), BAD_FILES.values(), ids=BAD_FILES)
def test_validating_a_bad_file_names_it_and_the_cause(validate, content, message):
    with pytest.raises(ValueError, match=rf"rules\.yaml: .*{message}"):
        validate(content)


def test_validating_a_missing_file(tmp_path):
    with pytest.raises(ValueError, match="No such file"):
        validate_file(tmp_path / "missing.yaml")
