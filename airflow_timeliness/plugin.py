"""The plugin that Airflow loads."""

from airflow.plugins_manager import AirflowPlugin


class TimelinessPlugin(AirflowPlugin):
    name = "timeliness"
