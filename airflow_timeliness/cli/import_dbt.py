"""``import-dbt``."""

from __future__ import annotations

import sys
from argparse import Namespace

from airflow_timeliness.cli.terminal import command, opened, tell, warn
from airflow_timeliness.common.text import counted
from airflow_timeliness.dbt.manifest import rules_from_manifest
from airflow_timeliness.ledger.transfer import entries, export_file
from airflow_timeliness.rules.models import DEFAULT_CHANNEL


@command
def import_dbt(args: Namespace) -> None:
    with opened(args.manifest) as file:
        rules = rules_from_manifest(file, escalate_to=args.escalate_to or [DEFAULT_CHANNEL], warn=warn)
    export_file.write(entries.Header(timeliness_export=entries.FORMAT_VERSION), sys.stdout)
    for name, rule in rules.items():
        export_file.write(entries.Source(source=name, rule=rule), sys.stdout)
    tell(f"Printed {counted(len(rules), 'rule')}. Save them to a file, and give that to `airflow timeliness import`.")
