"""Enables and disables a source, which is one key of its rule."""

from __future__ import annotations

from airflow_timeliness.ledger.db.transactions import Transaction, writes
from airflow_timeliness.ledger.errors import LedgerError
from airflow_timeliness.ledger.sources.lock import locked
from airflow_timeliness.ledger.sources.rulebook import current_rule_text, rule_reader, write_rule
from airflow_timeliness.rules.editing import with_keys
from airflow_timeliness.rules.parsing import RuleError


@writes
def set_enabled(tx: Transaction, name: str, *, enabled: bool, by: str) -> None:
    """The rule's other keys stay as they are."""
    with locked(tx, name) as source:
        current = current_rule_text(tx, name)
        if current.origin and current.text is None:
            raise LedgerError(f"The rule of {name!r} cannot be decrypted. Save it again first.")
        read, text = rule_reader(tx, name), current.text or ""
        try:
            if (read(text) if text else source.state.rule).enabled == enabled:
                return
            without_key = with_keys(text, {"enabled": None}) if text else "{}"
            text = without_key if read(without_key).enabled == enabled else with_keys(text, {"enabled": enabled})
        except RuleError as error:
            raise LedgerError(f"Mend the rule of {name!r} first. {error}") from None
        write_rule(source, text, by=by, replaces=current.version)
