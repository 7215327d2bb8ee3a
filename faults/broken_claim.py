"""An Airflow plugin that takes the row lock out of the claim, to show that the books then fail."""

from sqlalchemy import Engine, event


@event.listens_for(Engine, "before_cursor_execute", retval=True)
def _without_the_lock(connection, cursor, statement, parameters, context, executemany):
    is_claim = "timeliness_source.wake_at <=" in statement
    return statement.replace("FOR UPDATE SKIP LOCKED", "") if is_claim else statement, parameters
