"""Lets ``airflow db migrate`` create and upgrade the tables."""

from __future__ import annotations

from pathlib import Path

from airflow.utils.db_manager import BaseDBManager

from airflow_timeliness.ledger.db import tables

_MIGRATIONS = Path(__file__).parent / "db" / "migrations"


class TimelinessDBManager(BaseDBManager):
    metadata = tables.metadata
    version_table_name = tables.VERSION_TABLE
    migration_dir = str(_MIGRATIONS)
    alembic_file = str(_MIGRATIONS / "alembic.ini")
    supports_table_dropping = True
