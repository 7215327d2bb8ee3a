"""Outages get rows of their own, rebuilt from what was stored. A migration imports nothing from the package."""

from __future__ import annotations

import hashlib
from collections import Counter
from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "0002"
down_revision = "0001"

BIG_ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")
MOMENT = sa.TIMESTAMP(timezone=True).with_variant(mysql.DATETIME(fsp=6), "mysql")
NAME = sa.String(250)


def upgrade() -> None:
    add_outages()
    rebuild_outages()
    link_alerts_to_outages()
    add_problems()
    drop_what_outages_and_problems_replace()
    track_backend_rules_apart()
    let_alerts_outlive_their_source()
    group_and_set_aside_messages()
    add_skip_batches()
    add_incidents()
    add_following_and_policies()
    add_marks()
    drop_advice_to_learned_sources()
    give_check_results_their_own_rows()


def downgrade() -> None:
    raise NotImplementedError("There is no way back to revision 0001. Restore the backup from before the upgrade.")


def required(**columns: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in columns.items()]


def optional(**columns: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name, kind in columns.items()]


def create(
    name: str, *columns: sa.Column[Any], parent: str = "", unique: str = "", indexes: tuple[str, ...] = ()
) -> None:
    table = f"timeliness_{name}"
    items: list[Any] = [*required(id=BIG_ID), sa.PrimaryKeyConstraint("id", name=f"{table}_pk")]
    if parent:
        key, target = f"{parent}_id", f"timeliness_{parent}.id"
        items += required(**{key: BIG_ID})
        items.append(sa.ForeignKeyConstraint([key], [target], name=f"{table}_{key}_fk", ondelete="CASCADE"))
    if unique:
        items.append(sa.UniqueConstraint(*unique.split(), name="_".join([table, *unique.split(), "uq"])))
    options: dict[str, Any] = {"mysql_charset": "utf8mb4", "mysql_collate": "utf8mb4_bin", "sqlite_autoincrement": True}
    op.create_table(table, *items, *columns, **options)
    extend(name, indexes=indexes)


def extend(name: str, *columns: sa.Column[Any], indexes: tuple[str, ...] = ()) -> None:
    table = f"timeliness_{name}"
    for column in columns:
        op.add_column(table, column)
    for index in indexes:
        op.create_index("_".join([table, *index.split(), "ix"]), table, index.split())


def altered(name: str) -> Any:
    """For what SQLite can only do by copying the table."""
    return op.batch_alter_table(f"timeliness_{name}", table_kwargs={"sqlite_autoincrement": True})


def run(*statements: str) -> None:
    for statement in statements:
        op.execute(sa.text(statement))


def add_outages() -> None:
    create(
        "outage",
        *required(expected_at=MOMENT, deadline=MOMENT, known_from=MOMENT, is_counted=sa.Boolean),
        *optional(missed=sa.JSON, next_expected_at=MOMENT, next_deadline=MOMENT),
        *optional(alerted_at=MOMENT, remind_at=MOMENT, escalated_at=MOMENT, acknowledged_at=MOMENT),
        *optional(ended_at=MOMENT, closed_at=MOMENT, ending=sa.String(16), withdrawn_at=MOMENT),
        parent="source",
        indexes=("source_id deadline", "source_id ended_at", "ended_at", "is_counted"),
    )
    create("clock", *required(read_at=MOMENT, trusted_at=MOMENT, trusted_since=MOMENT))
    extend(
        "source",
        *optional(outage_id=BIG_ID, wake_at=MOMENT, changed_at=MOMENT, rule_held_for=MOMENT),
        indexes=("wake_at", "changed_at", "rule_held_for"),
    )
    extend("alert", *optional(outage_id=BIG_ID, source_name=NAME), indexes=("outage_id",))
    extend("delivery", *optional(deadlines_met=sa.Double))


def rebuild_outages() -> None:
    """Sweeps count the deadlines that these swallowed, as that takes the code of the schedules."""
    into = "INSERT INTO timeliness_outage (source_id, expected_at, deadline, known_from, is_counted"
    run(
        # Those that a delivery ended.
        f"""{into}, ended_at, closed_at, ending)
        SELECT source_id, expected_at, deadline,
            CASE WHEN imported AND recorded_at > delivered_at THEN recorded_at ELSE deadline END,
            false, delivered_at, recorded_at, 'delivered'
        FROM timeliness_delivery WHERE status = 'Delayed'""",
        # Those that something else ended: a past standing outlasted its deadline, and no delivery tells of that.
        f"""{into}, ended_at, closed_at, ending)
        SELECT late.source_id, late.expected_at, late.deadline, late.deadline, false, late.ended_at, late.ended_at,
            CASE
                WHEN late.ended_at <= s.first_seen_at THEN 'restarted'
                WHEN EXISTS (
                    SELECT 1 FROM timeliness_skip k WHERE k.source_id = s.id AND k.declared_at = late.ended_at
                ) THEN 'skipped'
                WHEN EXISTS (
                    SELECT 1 FROM timeliness_rule r
                    WHERE r.source_id = s.id AND r.seen_at = late.ended_at AND NOT r.enabled
                ) THEN 'disabled'
                WHEN EXISTS (
                    SELECT 1 FROM timeliness_rule r WHERE r.source_id = s.id AND r.seen_at = late.ended_at
                ) THEN 'rule_changed'
                ELSE 'withdrawn'
            END
        FROM (
            SELECT source_id, deadline, min(expected_at) AS expected_at, max(valid_until) AS ended_at
            FROM timeliness_past_standing WHERE deadline < valid_until GROUP BY source_id, deadline
        ) late JOIN timeliness_source s ON s.id = late.source_id
        WHERE (s.deadline IS NULL OR s.deadline <> late.deadline) AND NOT EXISTS (
            SELECT 1 FROM timeliness_outage o WHERE o.source_id = late.source_id AND o.deadline = late.deadline
        )""",
        "UPDATE timeliness_outage SET withdrawn_at = closed_at WHERE ending = 'withdrawn'",
        # Those that are open and claimed. The next sweep opens the others.
        f"""{into}, alerted_at, remind_at, acknowledged_at)
        SELECT s.id, s.expected_at, s.deadline, s.deadline, true, s.missed_at, s.remind_at, (
            SELECT min(a.acknowledged_at) FROM timeliness_alert a
            WHERE a.source_id = s.id AND a.closed_at IS NULL AND a.kind IN ('missed', 'still_missing')
        ) FROM timeliness_source s WHERE s.missed_at IS NOT NULL AND s.deadline IS NOT NULL""",
        """UPDATE timeliness_source SET
            wake_at = deadline,
            changed_at = CASE WHEN missed_at > valid_from THEN missed_at ELSE valid_from END,
            outage_id = (
                SELECT max(o.id) FROM timeliness_outage o
                WHERE o.source_id = timeliness_source.id AND o.ended_at IS NULL
            )""",
    )


def link_alerts_to_outages() -> None:
    run(
        """UPDATE timeliness_alert SET outage_id = (
            SELECT max(o.id) FROM timeliness_outage o
            WHERE o.source_id = timeliness_alert.source_id AND o.deadline = timeliness_alert.deadline
        ) WHERE closed_at IS NOT NULL""",
        """UPDATE timeliness_alert SET outage_id = (
            SELECT s.outage_id FROM timeliness_source s WHERE s.id = timeliness_alert.source_id
        ) WHERE closed_at IS NULL AND kind IN ('missed', 'still_missing')""",
        """UPDATE timeliness_outage SET alerted_at = coalesce((
            SELECT min(a.raised_at) FROM timeliness_alert a
            WHERE a.outage_id = timeliness_outage.id AND a.kind = 'missed'
        ), alerted_at)""",
    )


def add_problems() -> None:
    create(
        "problem",
        *required(kind=sa.String(16), digest=sa.String(64), text=sa.Text),
        *optional(alert_id=BIG_ID),
        parent="source",
        unique="source_id kind",
        indexes=("kind",),
    )
    into = "INSERT INTO timeliness_problem (source_id, kind, digest, text, alert_id)"
    its_alert = """(
        SELECT max(a.id) FROM timeliness_alert a
        WHERE a.source_id = s.id AND a.kind = 'invalid_rule' AND a.closed_at IS NULL AND a.detail = s.{}
    )"""
    run(
        f"""{into} SELECT s.id, 'invalid_rule', coalesce(s.bad_text_digest, ''), s.rule_error,
        {its_alert.format("rule_error")} FROM timeliness_source s WHERE s.rule_error IS NOT NULL"""
    )
    db = op.get_bind()
    unknown = "SELECT id, asset FROM timeliness_source WHERE deadline IS NULL AND advice <> '' AND asset IS NOT NULL"
    add = f"""{into} SELECT s.id, 'unknown_name', :digest, s.advice, {its_alert.format("advice")}
        FROM timeliness_source s WHERE s.id = :id"""
    for source_id, asset in db.execute(sa.text(unknown)).all():
        db.execute(sa.text(add), {"id": source_id, "digest": hashlib.sha256(asset.encode()).hexdigest()})


def drop_what_outages_and_problems_replace() -> None:
    op.drop_index("timeliness_source_remind_at_ix", "timeliness_source")
    with altered("source") as source:
        for column in ("missed_at", "remind_at", "bad_text_digest"):
            source.drop_column(column)


def track_backend_rules_apart() -> None:
    extend("source", *optional(backend_fingerprint=sa.String(80)))
    in_backend = "WHERE variable_origin = 'secrets backend'"
    run(
        f"UPDATE timeliness_source SET backend_fingerprint = variable_fingerprint {in_backend}",
        f"UPDATE timeliness_source SET variable_fingerprint = NULL {in_backend}",
    )


def let_alerts_outlive_their_source() -> None:
    run(
        """UPDATE timeliness_alert
        SET source_name = (SELECT s.name FROM timeliness_source s WHERE s.id = timeliness_alert.source_id)"""
    )
    with altered("alert") as alert:
        alert.alter_column("source_name", existing_type=NAME, nullable=False)
        alert.alter_column("source_id", existing_type=BIG_ID, nullable=True)
    with altered("rule") as rule:
        rule.alter_column("source_id", existing_type=BIG_ID, nullable=True)


def group_and_set_aside_messages() -> None:
    extend("alert", *optional(closes_id=BIG_ID))
    extend(
        "message",
        *optional(refusals=sa.Integer, omitted=sa.String(16), sent_with=BIG_ID),
        sa.Column("passed_over", sa.Integer, nullable=False, server_default="0"),
        sa.Column("for_left_incident", sa.Boolean, nullable=False, server_default=sa.false()),
        indexes=("sent_with",),
    )


def add_skip_batches() -> None:
    extend("skip", *optional(batch=sa.String(32)), indexes=("batch",))


def add_incidents() -> None:
    cause = {"cause": sa.JSON}
    create(
        "incident",
        *required(opened_at=MOMENT, root=sa.Text, source_name=NAME, holds_up=sa.Integer),
        *optional(ended_at=MOMENT, open_root=sa.String(64), held_up=sa.JSON, **cause),
        unique="open_root",
        indexes=("ended_at",),
    )
    create(
        "incident_member",
        *required(source_name=NAME, incident_id=BIG_ID, root=sa.Text, joined_at=MOMENT),
        *required(leads=sa.Boolean, moved=sa.Boolean),
        *optional(outage_id=BIG_ID, left_at=MOMENT),
        parent="source",
        indexes=("incident_id", "left_at", "source_id left_at"),
    )
    create(
        "outlook",
        *required(source_id=BIG_ID, deadline=MOMENT, root=sa.Text, at_risk=sa.Boolean, **cause),
        *required(root_source=NAME, holds_up=sa.Integer, leads=sa.Boolean),
        *optional(warn_at=MOMENT, eta=MOMENT, back_by=MOMENT),
        unique="source_id",
    )
    extend("source", *optional(warned_of=MOMENT))
    in_incident = optional(incident_id=BIG_ID, left_incident_id=BIG_ID, **cause)
    extend("alert", *in_incident, indexes=("incident_id", "left_incident_id"))


def add_following_and_policies() -> None:
    digest, long_text = sa.String(64), sa.Text().with_variant(mysql.MEDIUMTEXT, "mysql")
    extend(
        "source",
        *optional(followed_dag=NAME, followed_task=NAME, read_until=MOMENT),
        *optional(lacks_past=sa.Boolean, target_unknown_since=MOMENT, lent_digest=digest, key_origins=sa.JSON),
        indexes=("followed_dag", "lacks_past", "target_unknown_since", "variable_fingerprint", "last_dag_id"),
    )
    run(
        """UPDATE timeliness_source SET target_unknown_since = asset_since, read_until = coalesce(
            (SELECT max(assets_read_at) FROM timeliness_monitor WHERE assets_read_at > asset_since), asset_since
        ) WHERE asset_since IS NOT NULL"""
    )
    op.alter_column("timeliness_source", "asset_since", new_column_name="followed_since", existing_type=MOMENT)
    with altered("monitor") as monitor:
        monitor.drop_column("assets_read_at")
    create("reading", *optional(position=sa.JSON))
    create("unread", *required(source_id=BIG_ID), indexes=("source_id",))
    create(
        "policies",
        *optional(text=long_text, origin=sa.String(16), fingerprint=sa.String(80), missing_since=MOMENT),
        *optional(error=sa.Text, alert_id=BIG_ID, surveyed_airflow=digest, surveyed_sources=digest),
    )
    create(
        "discovery",
        *required(name=NAME, name_digest=digest, stage=sa.String(16)),
        *optional(dag_id=NAME, asset=sa.Text, owner=sa.String(200), tags=sa.JSON, waits_for_delivery_after=MOMENT),
        *optional(made_by=sa.JSON, timezone=sa.String(64), dag_digest=digest),
        unique="name_digest",
        indexes=("stage",),
    )


def add_marks() -> None:
    extend("source", *optional(marks=sa.JSON))


def drop_advice_to_learned_sources() -> None:
    run("UPDATE timeliness_source SET advice = '' WHERE advice LIKE 'This source delivers several times a day%'")


def give_check_results_their_own_rows() -> None:
    create(
        "check_run",
        *required(request_digest=sa.String(32), check_key=sa.String(32), ran_at=MOMENT),
        *required(status=sa.String(16), result=sa.JSON),
        *optional(gap_count=sa.BigInteger, dag_id=NAME, run_id=NAME, task_id=NAME, map_index=sa.Integer),
        parent="source",
        indexes=("ran_at", "source_id request_digest", "source_id check_key ran_at", "source_id ran_at"),
    )
    extend("alert", *optional(check_key=sa.String(32)))

    db = op.get_bind()
    delivery, check_run = (
        sa.Table(f"timeliness_{name}", sa.MetaData(), autoload_with=db, resolve_fks=False)
        for name in ("delivery", "check_run")
    )
    checks = sa.type_coerce(delivery.c.checks, sa.JSON)
    copied = [delivery.c[name] for name in ("source_id", "request_digest", "dag_id", "run_id", "task_id", "map_index")]
    page = sa.select(delivery.c.id, checks, delivery.c.recorded_at, *copied).where(delivery.c.checks.is_not(None))
    # MariaDB reports a JSON column as text.
    check_run.c.result.type = sa.JSON()
    last_id = 0
    while deliveries := db.execute(page.where(delivery.c.id > last_id).order_by(delivery.c.id).limit(200)).all():
        last_id = deliveries[-1].id
        if rows := [row for one in deliveries for row in rows_of_results(one, [column.name for column in copied])]:
            db.execute(check_run.insert(), rows)
    with altered("delivery") as table:
        table.drop_column("checks")


def rows_of_results(delivery: Any, copied: list[str]) -> list[dict[str, Any]]:
    def half_key(*identity: object) -> str:
        return hashlib.sha256(repr(identity).encode()).hexdigest()[:16]

    namesakes: Counter[str] = Counter()
    rows = []
    for result in delivery[1] or []:
        name, status, count = str(result.get("name", "")), result.get("status"), result.get("count")
        namesakes[name] += 1
        key = half_key(delivery.dag_id, delivery.task_id, delivery.map_index) + half_key(name, namesakes[name])
        rows.append(
            {column: getattr(delivery, column) for column in copied}
            | {"check_key": key, "ran_at": delivery.recorded_at, "result": result}
            | {"status": status if status in ("fail", "pass") else "warn"}
            | {"gap_count": count if isinstance(count, int) and 0 <= count < 2**63 else None}
        )
    return rows
