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
        context.configure(connection=connection, target_metadata=tables.metadata, version_table=tables.VERSION_TABLE)
        with context.begin_transaction():
            context.run_migrations()
