"""One rule on one table."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import timedelta, tzinfo

from airflow_timeliness.delay.clock import Clock
from airflow_timeliness.delay.formats.readers import ISO, TimeFormat
from airflow_timeliness.delay.micros import MICROSECOND
from airflow_timeliness.delay.spec.thresholds import Thresholds
from airflow_timeliness.delay.window import WrittenWindow


@dataclass(frozen=True)
class Check:
    name: str
    table: str
    time_field: str
    max_interval: timedelta
    order_by: tuple[str, ...] = ()
    partition_by: tuple[str, ...] = ()
    time_format: TimeFormat = ISO
    filters: tuple[str, ...] = ()
    thresholds: Thresholds = field(default_factory=Thresholds)
    window: WrittenWindow | None = None
    window_zone: tzinfo | None = None
    """The zone that the window is written in, where that is not the clock's."""
    min_rows: int = 0
    clock: Clock = field(default_factory=Clock)
    conn_id: str | None = None
    """The connection that a Spec names."""

    @property
    def max_micros(self) -> int:
        return self.max_interval // MICROSECOND

    @property
    def max_interval_text(self) -> str:
        return self.clock.describe(self.max_micros)
