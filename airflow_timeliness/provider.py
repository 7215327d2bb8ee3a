"""What Airflow reads to register the provider."""

from __future__ import annotations

from typing import Any


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "airflow-provider-timeliness",
        "name": "Timeliness",
        "description": "Tells you when data does not arrive.",
        "db-managers": ["airflow_timeliness.ledger.db_manager.TimelinessDBManager"],
        "cli": ["airflow_timeliness.cli.definition.get_cli_commands"],
        "extra-links": ["airflow_timeliness.operators.links.SourceLink"],
        "config": {
            "timeliness": {
                "description": "Settings of Timeliness for Apache Airflow.",
                "options": {
                    "retention_days": {
                        "description": "How long deliveries, alerts and skips are kept. The API server reads it.",
                        "version_added": "0.1.0",
                        "type": "integer",
                        "example": None,
                        "default": "1096",
                    },
                    "auto_migrate": {
                        "description": (
                            "Whether an API server that starts upgrades the tables of Timeliness, for deployments in "
                            "which `airflow db migrate` runs without this package. It always creates missing ones."
                        ),
                        "version_added": "0.2.0",
                        "type": "boolean",
                        "example": None,
                        "default": "False",
                    },
                },
            }
        },
    }
