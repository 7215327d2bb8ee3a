"""Enables and disables a source, which is one key of its rule."""

from __future__ import annotations

import json
import re
from contextlib import suppress

from airflow_timeliness.ledger.db.transactions import Transaction, writes
from airflow_timeliness.ledger.errors import LedgerError
from airflow_timeliness.ledger.sources.lock import locked
from airflow_timeliness.ledger.sources.rulebook import current_rule_text, write_rule
from airflow_timeliness.rules.models import Learned, Rule
from airflow_timeliness.rules.parsing import RuleError, parse_rule


@writes
def set_enabled(tx: Transaction, name: str, *, enabled: bool, by: str) -> None:
    """The rule's other keys stay as they are."""
    with locked(tx, name) as source:
        current = current_rule_text(tx, name)
        if current.origin and current.text is None:
            raise LedgerError(f"The rule of {name!r} cannot be decrypted. Save it again first.")
        try:
            rule = Learned() if current.text is None else parse_rule(current.text)
        except RuleError as error:
            raise LedgerError(f"Mend the rule of {name!r} first. {error}") from None
        if rule.enabled != enabled:
            text = _text_of(rule.model_copy(update={"enabled": enabled}), current.text or "")
            write_rule(source, text, by=by, replaces=current.version)


def _text_of(rule: Rule, old_text: str) -> str:
    """Block YAML changes by one line, so that its comments survive."""
    lines = [line for line in old_text.splitlines() if not re.match(r"enabled\s*:", line)]
    edited = "\n".join(lines if rule.enabled else [*lines, "enabled: false"]) + "\n"
    with suppress(RuleError):
        if lines and parse_rule(edited) == rule:
            return edited
    return json.dumps(rule.as_mapping(), ensure_ascii=False)
