"""One check's result, as the ledger and the pages read it. It is stored as the task sent it."""

from __future__ import annotations

from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

WORST_FIRST = ("fail", "warn", "pass")
Count = Annotated[int, Field(ge=0, lt=2**63)]


class Window(BaseModel):
    start: datetime
    end: datetime


class Gap(BaseModel):
    length: str
    start: datetime | None = None
    end: datetime | None = None
    edge: Literal["start", "end", "both"] | None = None
    """Which of its ends are those of the check's window."""
    # The rest are values of rows. They are for the page, and never for an alert.
    previous_time: str | None = None
    time: str | None = None
    partition: dict[str, Any] = {}
    order_value: Any = None

    @property
    def partition_text(self) -> str:
        return ", ".join(f"{column} = {'NULL' if value is None else value}" for column, value in self.partition.items())

    @model_validator(mode="after")
    def _with_times(self) -> Self:
        """0.1.0 gave the times only as the table has them. Most are ISO 8601."""
        if self.start is None and self.end is None and self.previous_time and self.time:
            with suppress(ValueError):
                if not self.time.isdigit():
                    self.start, self.end = map(datetime.fromisoformat, (self.previous_time, self.time))
        return self


class CheckResult(BaseModel):
    name: str
    status: Literal["fail", "warn", "pass"]
    table: str = ""
    time_field: str = ""
    max_interval: str = ""
    count: Count | None = None
    rows: Count | None = None
    null_times: Count | None = None
    reason: str | None = None
    span: Window | None = None
    largest_gaps: list[Gap] = []
    error: str | None = None
    """May quote values of rows."""
    retrying: bool = False
    """The task will try again, so this neither raises an alert nor resolves one."""

    @classmethod
    def read(cls, sent: dict[str, Any]) -> Self:
        """A worker may run another release. A failure stays one, whatever else cannot be read."""
        try:
            return cls.model_validate(sent)
        except ValidationError:
            status = sent.get("status")
            return cls(
                name=str(sent.get("name", "")),
                status=status if status in ("fail", "pass") else "warn",
                error="The result is in an unknown format.",
            )
