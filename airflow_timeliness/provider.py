"""What Airflow reads to register the provider."""

from __future__ import annotations

from typing import Any


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "airflow-provider-timeliness",
        "name": "Timeliness",
        "description": "Tells you when data does not arrive.",
    }
