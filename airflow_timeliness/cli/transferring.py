"""``export`` and ``import``."""

from __future__ import annotations

import shutil
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from airflow_timeliness.cli.progress import tracked
from airflow_timeliness.cli.terminal import command, show, tell, user
from airflow_timeliness.common.text import counted
from airflow_timeliness.ledger.db.transactions import airflow_ledger
from airflow_timeliness.ledger.transfer import export_file, exporting
from airflow_timeliness.ledger.transfer.importing import import_file


@command
def export(args: Namespace) -> None:
    with _output(args.file) as file:
        for entry in exporting.export(
            airflow_ledger(), history=args.history, warn=lambda text: tell(f"Warning: {text}")
        ):
            export_file.write(entry, file)


@contextmanager
def _output(name: str) -> Iterator[IO[str]]:
    """An export that fails leaves the file that was there as it was."""
    if name == "-":
        yield sys.stdout
        return
    with tempfile.TemporaryFile("w+", encoding="utf-8") as draft:
        yield draft
        draft.seek(0)
        with Path(name).open("w", encoding="utf-8") as file:
            shutil.copyfileobj(draft, file)


@command
def import_(args: Namespace) -> None:
    # The file is read more than once, so it must neither be a pipe nor change meanwhile.
    with tempfile.TemporaryFile() as copy, sys.stdin.buffer if args.file == "-" else Path(args.file).open("rb") as file:
        shutil.copyfileobj(file, copy)
        changes = import_file(airflow_ledger(), copy, by=user(), dry_run=args.dry_run, progress=tracked)
    if changes or args.output in ("json", "yaml"):
        show([vars(change) for change in changes], args)
    tell(f"{counted(len(changes), 'source')} {'would change' if args.dry_run else 'changed'}.")
