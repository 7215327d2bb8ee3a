"""Lets a process outside a deployment call it as its tasks do."""

import json

from airflow.models.crypto import get_fernet
from sqlalchemy import text


def task_token(engine):
    with engine.connect() as db:
        stored = db.scalar(text("SELECT password FROM connection WHERE conn_id = 'timeliness_default'"))
    return get_fernet().decrypt(stored.encode()).decode()


def task_connection(deployment, engine):
    """A value for `AIRFLOW_CONN_TIMELINESS_DEFAULT`."""
    return json.dumps({"conn_type": "generic", "host": deployment.url, "password": task_token(engine)})
