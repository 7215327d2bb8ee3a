"""Shows how far long work has come, on standard error."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from rich.console import Console
from rich.progress import track

from airflow_timeliness.cli.terminal import tell

Item = TypeVar("Item")
_SECONDS_BETWEEN_LINES = 5


def tracked(items: Sequence[Item], doing: str, clock: Callable[[], float] = time.monotonic) -> Iterator[Item]:
    """A terminal gets a bar. A log gets a line every few seconds, and none for quick work."""
    if sys.stderr.isatty():
        yield from track(items, doing, console=Console(stderr=True), transient=True)
        return
    last_told = clock()
    for done, item in enumerate(items):
        if clock() - last_told >= _SECONDS_BETWEEN_LINES:
            tell(f"{doing}: {done / len(items):.0%}")
            last_told = clock()
        yield item
