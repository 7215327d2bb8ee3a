"""The first tables. A migration imports nothing from the package, whose tables will move on."""

from __future__ import annotations

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "0001"
down_revision = None

BIG_ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")
MOMENT = sa.TIMESTAMP(timezone=True).with_variant(mysql.DATETIME(fsp=6), "mysql")


def required(**columns: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in columns.items()]


def optional(**columns: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name, kind in columns.items()]


def standing() -> list[sa.Column[Any]]:
    return [
        *required(valid_from=MOMENT, rule_id=BIG_ID, last_status=sa.String(16)),
        *required(explanation=sa.Text, outcomes=sa.String(30)),
        *optional(rule_error=sa.Text, last_delivered_at=MOMENT, expected_at=MOMENT, deadline=MOMENT),
    ]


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
    for index in indexes:
        op.create_index("_".join([table, *index.split(), "ix"]), table, index.split())


def upgrade() -> None:
    name = sa.String(250)
    create(
        "source",
        *required(name=name, name_digest=sa.String(64), first_seen_at=MOMENT, watched_since=MOMENT, advice=sa.Text),
        *standing(),
        *optional(memory=sa.JSON, last_dag_id=name, asset=sa.Text, asset_since=MOMENT),
        *optional(variable_origin=sa.String(16), variable_fingerprint=sa.String(80), bad_text_digest=sa.String(64)),
        *optional(missed_at=MOMENT, remind_at=MOMENT),
        unique="name_digest",
        indexes=("deadline", "remind_at"),
    )
    create(
        "past_standing",
        *standing(),
        *required(valid_until=MOMENT, reach=sa.SmallInteger),
        parent="source",
        indexes=("reach valid_until valid_from", "source_id valid_until"),
    )
    create(
        "rule",
        *required(seen_at=MOMENT, body=sa.Text().with_variant(mysql.MEDIUMTEXT, "mysql"), has_variable=sa.Boolean),
        *required(mode=sa.String(16), words=sa.Text, enabled=sa.Boolean, tags=sa.Text),
        *optional(owner=sa.String(200)),
        parent="source",
        indexes=("source_id",),
    )
    create(
        "delivery",
        *required(request_digest=sa.String(32), delivered_at=MOMENT, recorded_at=MOMENT),
        *required(status=sa.String(16), reason=sa.Text, imported=sa.Boolean),
        *optional(expected_at=MOMENT, deadline=MOMENT, next_expected_at=MOMENT, next_deadline=MOMENT),
        *optional(row_count=sa.BigInteger, data_version=name),
        *optional(dag_id=name, run_id=name, task_id=name, map_index=sa.Integer),
        *optional(run_type=sa.String(50), run_scheduled_for=MOMENT, next_run_scheduled_for=MOMENT, checks=sa.JSON),
        parent="source",
        unique="source_id request_digest",
        indexes=("delivered_at", "source_id delivered_at"),
    )
    create(
        "skip",
        *required(starts_at=MOMENT, ends_at=MOMENT, reason=sa.Text, declared_at=MOMENT, declared_by=name),
        *optional(cancelled_at=MOMENT, cancelled_by=name),
        parent="source",
        indexes=("ends_at", "source_id"),
    )
    create(
        "alert",
        *required(kind=sa.String(16), raised_at=MOMENT, rule_id=BIG_ID),
        *required(summary=sa.Text, explanation=sa.Text, detail=sa.Text),
        *optional(closed_at=MOMENT, acknowledged_at=MOMENT, acknowledged_by=name),
        *optional(deadline=MOMENT, last_delivered_at=MOMENT, dag_id=name),
        parent="source",
        indexes=("closed_at", "source_id raised_at"),
    )
    create(
        "message",
        *required(channel=sa.String(200), attempts=sa.Integer, send_after=MOMENT),
        *optional(lease_token=sa.String(64), leased_until=MOMENT, error=sa.Text, sent_at=MOMENT, sent_through=name),
        parent="alert",
        indexes=("alert_id", "sent_at"),
    )
    create(
        "monitor",
        *required(dag_id=name, channels=sa.JSON, swept_at=MOMENT, sweeping_since=MOMENT, backend_cursor=BIG_ID),
        *optional(assets_read_at=MOMENT),
        unique="dag_id",
    )


def downgrade() -> None:
    for name in ("monitor", "message", "alert", "skip", "delivery", "rule", "past_standing", "source"):
        op.drop_table(f"timeliness_{name}")
