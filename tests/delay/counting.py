"""Counts a table both ways, and holds the two to the same answer."""

from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest

from airflow_timeliness.delay.run import run_check
from airflow_timeliness.delay.spec.keywords import check_from_keywords
from airflow_timeliness.delay.spec.sections import Scope
from airflow_timeliness.sql.errors import CheckError

NOW = datetime.fromisoformat("2030-01-01T00:00Z")
START = datetime.fromisoformat("2026-01-01 10:00:00")


def at(minutes, **more):
    return START + timedelta(minutes=minutes, **more)


def keyword_check(table, **keywords):
    defaults = dict.fromkeys(["name", "order_by", "partition_by", "field_format", "filter", *Scope.model_fields])
    defaults |= {"table": table, "time_field": "t", "max_interval": "10 minutes", "max_count": 0}
    return check_from_keywords(SimpleNamespace(**defaults | keywords))


def count(database, table, *, inside=True, **keywords):
    """The result as XCom would hold it. `inside` says whether the database is expected to do the count."""
    check = keyword_check(table, **keywords)
    chosen = run_check(check, database.hook(), now=NOW)
    assert chosen.method.startswith("inside") == inside
    if inside:
        assert run_check(check, database.hook(), now=NOW, stream=True).as_json() == chosen.as_json()
    return chosen.as_json()


def refusal(database, table, **keywords):
    """The message with which both ways refuse to count."""
    messages = []
    for stream in (False, True):
        with pytest.raises(CheckError) as refused:
            run_check(keyword_check(table, **keywords), database.hook(), now=NOW, stream=stream)
        messages.append(str(refused.value))
    assert sorted(messages[0]) == sorted(messages[1])  # The same words, whichever bad value came first.
    return messages[0]
