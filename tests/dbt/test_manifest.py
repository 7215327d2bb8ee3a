import json

import pytest
import yaml

pytestmark = pytest.mark.xdist_group("dbt")


def rules_in(text):
    return {entry["source"]: entry["rule"] for entry in list(yaml.safe_load_all(text))[1:]}


def test_thresholds_owners_and_tags_become_rules_that_import_takes(timeliness, dbt_target, local_world, tmp_path):
    printed = timeliness("import-dbt", dbt_target / "manifest.json", "--escalate-to", "pager")
    rules = rules_in(printed.out)
    assert list(rules) == ["erp.dropped", "erp.empty", "erp.orders", "erp.stale"]
    assert rules["erp.orders"] == {
        "mode": "time_between",
        "interval": "12 hours",
        "escalate": {"after": "12 hours", "notify": ["pager"]},
        "owner": "shop-team",
        "tags": ["daily", "finance"],
        "description": "Every order: one row each",
    }
    assert rules["erp.stale"] == {
        "mode": "time_between",
        "interval": "90 minutes",
        "owner": "erp-team",
        "tags": ["finance"],
    }
    assert "1 source with no warn_after or error_after: erp.unchecked" in printed.err

    (tmp_path / "rules.yaml").write_text(printed.out)
    assert timeliness("import", tmp_path / "rules.yaml").code == 0
    local_world.sweep("5 01:31")
    assert [(alert.source, alert.kind) for alert in local_world.alerts()] == [("erp.stale", "missed")]


@pytest.fixture
def import_edited(timeliness, dbt_target, tmp_path):
    def run(unique_id="source.shop.erp.orders", **changes):
        manifest = json.loads((dbt_target / "manifest.json").read_text())
        manifest["sources"][unique_id] = manifest["sources"]["source.shop.erp.orders"] | changes
        (tmp_path / "manifest.json").write_text(json.dumps(manifest), encoding="utf-8-sig")
        return timeliness("import-dbt", tmp_path / "manifest.json")

    return run


def hours(warn, error):
    return {"warn_after": {"count": warn, "period": "hour"}, "error_after": {"count": error, "period": "hour"}}


@pytest.mark.parametrize(
    ("freshness", "escalate"), [(hours(9, 6), {"after": "3 hours", "notify": ["default"]}), (hours(6, 6), None)]
)
def test_the_shorter_threshold_is_the_interval_whichever_it_is(import_edited, freshness, escalate):
    rule = rules_in(import_edited(freshness=freshness).out)["erp.orders"]
    assert (rule["interval"], rule.get("escalate")) == ("6 hours", escalate)


@pytest.mark.parametrize(
    ("changes", "warning"),
    [({"freshness": hours(0, 6)}, "at least 1 minute"), ({"unique_id": "source.other.erp.orders"}, "Another package")],
)
def test_a_source_that_can_have_no_rule_is_named_and_the_others_are_printed(import_edited, changes, warning):
    printed = import_edited(**changes)
    assert "erp.orders' is left out" in printed.err
    assert warning in printed.err
    assert "erp.stale" in rules_in(printed.out)


@pytest.mark.parametrize(
    ("name", "problem"), [("sources.json", "is dbt's sources.json"), ("../dbt_project.yml", "not valid JSON")]
)
def test_another_file_is_refused_with_the_one_to_give(timeliness, dbt_target, name, problem):
    result = timeliness("import-dbt", dbt_target / name)
    assert (result.code, result.out) == (1, "")
    assert problem in result.err
    assert "target/manifest.json" in result.err
