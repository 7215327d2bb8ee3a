import io

import pytest
import yaml

from tests.support.estate import Estate
from tests.support.world import DAILY


@pytest.fixture
def orders(local_world):
    local_world.watch(DAILY | {"tags": ["shop"]})
    local_world.deliver("5 05:00")
    local_world.sweep("6 06:01")
    return local_world


def test_status_in_json_has_real_booleans_and_times_with_offsets(orders, timeliness):
    [row] = timeliness("status", "-o", "json", "--timezone", "Europe/Vienna").json
    assert (row["source"], row["status"], row["overdue"]) == ("orders", "Delayed", True)
    assert row["last_delivered_at"] == "2026-01-05T06:00:00+01:00"
    assert row["expected_at"] == row["deadline"] == "2026-01-06T07:00:00+01:00"


def test_status_as_of(orders, timeliness):
    [row] = yaml.safe_load(timeliness("status", "--as-of", "2026-01-05 04:00", "-o", "yaml").out)
    assert (row["overdue"], row["last_delivered_at"]) == (False, None)


def test_status_warns_of_a_stopped_monitor_beside_its_output(orders, timeliness):
    orders.go("6 07:00")
    result = timeliness("status", "-o", "json")
    assert (len(result.json), "The monitor last ran 59 minutes ago" in result.err) == (1, True)


def test_the_table_of_statuses_shows_no_fault_as_good_news(orders, timeliness):
    for name, rule in {"broken": "mode: dayly", "fine": DAILY, "new": DAILY}.items():
        orders.set_variable(name, rule)
    Estate(orders).policies("- match: {dags: *}")
    orders.deliver(source="fine")
    orders.watch(DAILY | {"time": "06:02"}, source="gappy")
    orders.deliver("6 06:03", source="gappy", checks=[{"name": "gaps", "status": "fail", "count": 1}])
    orders.sweep()
    result = timeliness("status")
    assert [[cell.strip() for cell in line.split("|")[:2]] for line in result.out.splitlines()[2:]] == [
        ["orders", "Delayed"],
        ["broken", "Invalid rule"],
        ["gappy", "Check failed"],
        ["new", "No delivery yet"],
        ["fine", "In Time"],
    ]
    assert "Warning: broken: Variable" in result.err
    assert "Warning: Variable 'timeliness_policies'" in result.err
    assert [row["source"] for row in timeliness("status", "--tag", "SHOP", "-o", "json").json] == ["orders"]


def test_a_table_shows_names_as_they_are(local_world, timeliness):
    timeliness("record", "[red]{{ 7*7 }}[/blue]")
    assert "[red]{{ 7*7 }}[/blue]" in timeliness("status").out


def test_record_history_and_alerts(orders, timeliness):
    assert timeliness("record", "orders", "--rows", "0").err.startswith(
        "Zero rows of orders were seen, which is no delivery"
    )
    assert timeliness("record", "orders", "--rows", "7", "-o", "json").json[0]["status"] == "Delayed"
    history = timeliness("history", "orders", "-o", "json").json
    assert [(row["status"], row["rows"], row["next_margin"]) for row in history] == [
        ("In Time", None, 0),
        ("Delayed", 7, 0),
    ]
    assert [row["kind"] for row in timeliness("alerts", "-o", "json").json] == ["missed", "arrived_late"]
    assert timeliness("alerts", "--open", "-o", "json").json == []


def test_skip_until_a_date_takes_in_that_whole_day_and_can_be_cancelled(orders, timeliness):
    [skip] = timeliness("skip", "--tag", "shop", "--until", "2026-01-09", "--reason", "stocktaking", "-o", "json").json
    assert (skip["next_deadline"], skip["overdue"]) == ("2026-01-10T06:00:00+00:00", False)
    assert "stocktaking" in timeliness("skip", "--list").out
    assert (
        timeliness("skip", "--cancel", skip["id"], "-o", "json").json[0]["next_deadline"] == "2026-01-07T06:00:00+00:00"
    )


def test_a_tags_skip_is_cancelled_for_one_source_or_for_all(orders, timeliness):
    for name in ("rates", "stock"):
        orders.watch(DAILY | {"tags": ["shop"]}, source=name)
    first, second, _ = timeliness("skip", "--tag", "shop", "--until", "2026-01-09", "-o", "json").json

    def days_due():
        return [orders.standing(source=name).deadline.day for name in ("orders", "rates", "stock")]

    timeliness("skip", "--cancel", first["id"])
    assert days_due() == [7, 10, 10]
    timeliness("skip", "--cancel", second["id"], "--batch")
    assert days_due() == [7, 7, 7]


def test_validate_fails_on_a_bad_rule(orders, timeliness):
    assert timeliness("validate").code == 0
    orders.set_variable("orders", "mode: daily")
    result = timeliness("validate")
    assert (result.code, "Variable 'timeliness__orders': time:" in result.out) == (1, True)


def test_validate_checks_a_file_of_delay_count_rules(timeliness, tmp_path):
    rules = tmp_path / "rules.yaml"
    rules.write_text("rules: [{name: gaps, assertion: delay_count(t), delay: {maxInterval: 10 minutes}}]")
    assert timeliness("validate", rules, "-o", "json").json == [{"rule": "gaps", "level": "ok"}]
    rules.write_text(rules.read_text().replace("10 minutes", "soon"))
    assert "maxInterval" in timeliness("validate", rules).err


def test_delete_asks_first(orders, timeliness, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("n\n"))
    assert timeliness("delete", "orders").code == 1
    assert timeliness("delete", "orders", "--yes").code == 0
    assert timeliness("status", "-o", "json").json == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["history", "order"], "Did you mean 'orders'"),
        (["skip", "nothing"], "no source 'nothing'"),
        (["skip"], "either a source or a --tag"),
        (["skip", "--tag", "shop", "--batch"], "goes with --cancel"),
        (["dismiss", "999999"], "no alert 999999 of a failed check"),
        (["skip", "--tag", "none"], "No source has the tag"),
        (["status", "--as-of", "01/02/2026"], "Write it like"),
        (["status", "--as-of", "2027-01-01"], "in the future"),
        (["status", "--timezone", "Mars"], "not a time zone"),
        (["record", "a\nb"], "line break"),
        (["record", "orders", "--rows", "many"], "not a number of rows"),
    ],
)
def test_bad_input_gets_one_sentence(orders, timeliness, arguments, cause):
    result = timeliness(*arguments)
    assert (result.code, cause in result.err, result.err.count("\n")) == (1, True, 1)


def test_record_at_a_past_time(timeliness, local_world):
    assert timeliness("record", "orders", "--at", "2026-01-04 06:30", "--timezone", "Europe/Vienna").code == 0
    assert "counts once" in timeliness("record", "orders", "--at", "2026-01-04T05:30Z").err
    assert "in the future" in timeliness("record", "orders", "--at", "2026-01-06").err
    assert [row.delivered_at.isoformat() for row in local_world.history()] == ["2026-01-04T05:30:00+00:00"]
