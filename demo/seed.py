"""Gives a new demo its rules. Import it only once the environment points at the demo's home."""

from __future__ import annotations

import json
from pathlib import Path

import yaml

from airflow_timeliness.ledger.rulebook import set_rule
from airflow_timeliness.ledger.store import Ledger


def seed(ledger: Ledger) -> None:
    for source, rule in yaml.safe_load(Path(__file__).with_name("rules.yaml").read_text()).items():
        set_rule(ledger, source, json.dumps(rule), by="demo")
