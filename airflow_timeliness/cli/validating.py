"""``validate``."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import asdict

from airflow_timeliness.cli.terminal import command, show
from airflow_timeliness.common.text import counted
from airflow_timeliness.delay.spec.files import validate_file
from airflow_timeliness.ledger.db.transactions import airflow_ledger
from airflow_timeliness.ledger.sources.validation import validate_rules


@command
def validate(args: Namespace) -> None:
    if args.file is not None:
        show([{"rule": name, "level": "ok"} for name in validate_file(args.file)], args)
        return
    findings = validate_rules(airflow_ledger())
    show([asdict(finding) for finding in findings], args)
    if errors := sum(finding.level == "error" for finding in findings):
        raise ValueError(f"Found {counted(errors, 'invalid rule')}.")
