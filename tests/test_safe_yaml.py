import json

import pytest

from airflow_timeliness.common.safe_yaml import MAX_DEPTH, load


def read(text):
    return load(text, max_chars=100_000)


@pytest.mark.parametrize("text", ["22:00", "06:00:00", "NO", "no", "on", "Yes", "2026-12-25", "0x1F", "1_000", ".inf"])
def test_what_yaml_1_1_would_convert_stays_text(text):
    assert read(f"key: {text}") == {"key": text}


@pytest.mark.parametrize(
    ("text", "value"),
    [("010", 10), ("-3", -3), ("1.5", 1.5), ("TRUE", True), ("fAlse", False), ("~", None), ("", None)],
)
def test_numbers_booleans_and_null(text, value):
    assert repr(read(f"key: {text}")["key"]) == repr(value)


@pytest.mark.parametrize(
    "text", ['\ufeff{\n\t"a": [\n\t\t1\n\t]\n}', "\ufeffa: [1]", "{a: [1]}", "---\r\na:\r\n- 1\r\n", "{'a': [1,],}"]
)
def test_as_editors_save_it(text):
    assert read(text) == {"a": [1]}


@pytest.mark.parametrize("text", ["time:\t22:00", "time: 22:00\t# UTC", "{time: 22:00}"])
def test_tabs_between_words_and_colons_within_brackets(text):
    assert read(text) == {"time": "22:00"}


def test_anchors_and_merges_work():
    text = "base: &base {a: 1, b: 2}\nmore: &more {<<: *base, b: 3}\nmost: {<<: *more, a: 0}"
    assert read(text) == {"base": {"a": 1, "b": 2}, "more": {"a": 1, "b": 3}, "most": {"a": 0, "b": 3}}


def test_the_deepest_nesting_allowed():
    text = "[" * MAX_DEPTH + "]" * MAX_DEPTH
    assert read(text) == read(f"--- {text}") == json.loads(text)


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))
CHAIN = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(40))
REFUSED = {
    "yaml syntax": ("a: 1\nb: c: d", "line 2: not valid YAML"),
    "json syntax": ('{\n\t"a": 1\n\t"b": 2\n}', "line 3: not valid JSON"),
    "tab": ("a:\n\tb: 1", "line 2.*spaces, not tabs"),
    "no-break space": ("a:\xa01\nb: 2", "line 2.*no-break spaces"),
    "code fence": ("```yaml\na: 1\n```", "line 1.*code fence"),
    "control character": ("a: é\nb: \x00", "line 2.*control characters"),
    "two documents": ("a: 1\n---\nb: 2", "line 2.*single document"),
    "yaml duplicate": ("a: 1\na: 2", "line 2: the key 'a' appears twice"),
    "json duplicate": ('{\n\t"a": 1,\n\t"a": 2\n}', "line 3: the key 'a' appears twice"),
    "unquoted template": ("a: {{ b }}", "line 1: a key must be plain text"),
    "tag": ("a: !!python/object/apply:os.getcwd []", "line 1: YAML tags"),
    "size": ("a" * 100_001, "100,001 characters"),
    "json depth": ("[" * 33 + "]" * 33, "line 1: nested more than 32"),
    "json beyond the stack": ("[" * 90_000, "line 1: .*nest"),
    "yaml depth": ("- " * 40_000, "line 1: nested more than 32"),
    "depth through aliases": (CHAIN, "nested more than 32"),
    "expansion": (LAUGHS, "line 6: aliases expand"),
    "cycle": ("a: &a [*a]", r"line 1: the alias \*a"),
}


@pytest.mark.parametrize(("text", "message"), REFUSED.values(), ids=REFUSED)
def test_refused_with_the_cause(text, message):
    with pytest.raises(ValueError, match=message):
        read(text)
