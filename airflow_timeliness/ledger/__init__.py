"""The tables in the metadata database, and one transaction per verb.

Start with ``store`` (what a verb is), ``source`` (the lock that every change takes) and ``recording`` (a whole verb).

Storage         tables, migrations, db_manager, store, source, errors
Airflow's own   airflow_tables, airflow_history, variables, secrets_backend, task_token
Tasks           task_verbs lists what they may call: recording, awaiting, sweeping, outbox
A delivery      recording, or assets for an event, hands it to delivering
A sweep         sweeping runs rulebook, assets, claiming and retention
An alert        raising writes it, outbox gets it sent, alerts lists and acknowledges it
Changes         rulebook, switching, skips, deleting
How it stands   standings, overview, health, validation
What happened   history, outages, timeline, report
What if         preview, backtesting
In and out      history_import with past_deliveries; transfer for export and import
"""
