"""The ``pass``, ``warn`` and ``fail`` conditions of a rule."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from airflow_timeliness.common.text import quoted
from airflow_timeliness.sql.errors import CheckError

Verdict = Literal["pass", "warn", "fail"]

_COMPARISONS: dict[str, Callable[[Fraction, Fraction], bool]] = {
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_AMOUNT = r"([-+]?(?:[0-9]{1,18}(?:\.[0-9]{1,18})?|\.[0-9]{1,18})) ?(%?)"
_COMPARISON = re.compile(rf"(?:when ?)?({'|'.join(_COMPARISONS)}) ?{_AMOUNT}")
_RANGE = re.compile(rf"(?:when )?(not )?between ?([(\[]?) ?{_AMOUNT} ?(?:and|,) ?{_AMOUNT} ?([)\]]?)")


@dataclass(frozen=True)
class _Bound:
    comparison: str
    amount: Fraction
    is_percent: bool

    def holds(self, count: int, rows: int) -> bool:
        measured = Fraction(100 * count, rows or 1) if self.is_percent else Fraction(count)
        return _COMPARISONS[self.comparison](measured, self.amount)


@dataclass(frozen=True)
class Threshold:
    text: str
    bounds: tuple[_Bound, ...]
    negated: bool = False

    @classmethod
    def parse(cls, value: object) -> Threshold:
        text = " ".join(str(value).lower().split())
        if match := _COMPARISON.fullmatch(text):
            return cls(text, (_Bound(match[1], Fraction(match[2]), bool(match[3])),))
        if match := _RANGE.fullmatch(text):
            negated, opening, low, low_percent, high, high_percent, closing = match.groups()
            if low_percent != high_percent and Fraction(low) != 0:
                raise CheckError(f"{quoted(value)} mixes a count and a share; put % on both ends or on neither")
            if Fraction(low) > Fraction(high):
                raise CheckError(f"{quoted(value)} is an empty range; put the lower end first")
            bounds = (
                _Bound(">" if opening == "(" else ">=", Fraction(low), bool(low_percent)),
                _Bound("<" if closing == ")" else "<=", Fraction(high), bool(high_percent)),
            )
            return cls(text, bounds, bool(negated))
        raise CheckError(f"{quoted(value)} is not a condition like 'when = 0', 'when > 1%' or 'when between 1 and 5'")

    def holds(self, count: int, rows: int) -> bool:
        return all(bound.holds(count, rows) for bound in self.bounds) != self.negated


@dataclass(frozen=True)
class Thresholds:
    passes: tuple[Threshold, ...] = ()
    warns: tuple[Threshold, ...] = ()
    fails: tuple[Threshold, ...] = ()

    def judge(self, count: int, rows: int) -> tuple[Verdict, str]:
        """The status of a count, and the reason for it."""
        passes = self.passes if self.passes or self.warns or self.fails else (Threshold.parse("when = 0"),)
        ranked: dict[Verdict, tuple[Threshold, ...]] = {"fail": self.fails, "warn": self.warns, "pass": passes}
        for status, conditions in ranked.items():
            for condition in conditions:
                if condition.holds(count, rows):
                    return status, f"{status} {condition.text}"
        if passes:
            return "fail", f"pass only {' or '.join(condition.text for condition in passes)}"
        return "pass", "no warn or fail condition holds"
