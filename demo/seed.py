"""Gives a new demo its rules and histories. Import it only once the environment points at the demo's home."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import yaml

from airflow_timeliness.cli.history_file import read_history_file
from airflow_timeliness.ledger.db.transactions import Ledger
from airflow_timeliness.ledger.sources.rulebook import set_rule
from airflow_timeliness.ledger.sources.skips import skip_source
from airflow_timeliness.ledger.transfer.history_import import import_history
from airflow_timeliness.ledger.transfer.past_deliveries import PastDelivery
from airflow_timeliness.ledger.views.status import get_status, list_statuses

HERE = Path(__file__).parent
WEEK = timedelta(weeks=1)
# Other sources' alerts would get in the way of partner_feed's.
QUIET_START = timedelta(minutes=30)
PARTNER_FEED = {
    "mode": "time_between",
    "interval": "1 minute",
    "owner": "partner-desk",
    "tags": ["partners"],
    "description": "The partner's price file. Trigger the DAG partner_feed to deliver it.",
}


def seed(ledger: Ledger) -> None:
    for source, rule in yaml.safe_load((HERE / "rules.yaml").read_text()).items():
        set_rule(ledger, source, json.dumps(rule), by="demo")
        if (history := HERE / "histories" / f"{source}.csv").exists():
            give_past(ledger, source, read_history_file(str(history)), ZoneInfo(rule.get("timezone", "UTC")))
        deadline = get_status(ledger, source).deadline
        if rule["mode"] != "time_between" and deadline and deadline < ledger.clock() + QUIET_START:
            skip_source(ledger, source, by="demo", reason="The demo started just before this deadline.")


def start_story(ledger: Ledger) -> None:
    """partner_feed gets its rule once it has delivered, so that on a slow machine too it is in time first."""
    if any(one.source == "partner_feed" and not one.has_variable for one in list_statuses(ledger)):
        set_rule(ledger, "partner_feed", json.dumps(PARTNER_FEED), by="demo")


def give_past(ledger: Ledger, source: str, times: Sequence[datetime], zone: ZoneInfo) -> None:
    """The history is moved to end within the coming week, and the import leaves out what lies ahead."""
    now = ledger.clock()
    shift = math.ceil((now - max(times)) / WEEK) * WEEK
    # Added to the local time, so that 09:00 stays 09:00 in winter.
    moved = [PastDelivery((time.astimezone(zone) + shift).astimezone(UTC)) for time in times]
    import_history(ledger, source, moved, by="demo")
