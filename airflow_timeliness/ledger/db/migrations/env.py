"""Alembic's entry point."""

from airflow import settings
from alembic import context

from airflow_timeliness.ledger.db import tables

if context.is_offline_mode():
    context.configure(
        url=context.config.get_main_option("sqlalchemy.url"), version_table=tables.VERSION_TABLE, literal_binds=True
    )
    with context.begin_transaction():
        context.run_migrations()
else:
    # Airflow's engine carries the deployment's connect_args.
    with (context.config.attributes.get("engine") or settings.get_engine()).connect() as connection:
        # SQLite alters a table by copying it and dropping the old one, which must not take its children along.
        is_sqlite = connection.dialect.name == "sqlite"
        if is_sqlite:
            connection.exec_driver_sql("PRAGMA foreign_keys=OFF")
            # Left to itself, the driver commits each change of a table, and a failure would leave half a migration.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        try:
            context.configure(
                connection=connection, target_metadata=tables.metadata, version_table=tables.VERSION_TABLE
            )
            with context.begin_transaction():
                context.run_migrations()
            connection.commit()
        finally:
            if is_sqlite:
                connection.invalidate()
