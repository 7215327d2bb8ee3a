"""Keeps another site's page from making changes with the login cookie of whoever looks at it."""

from __future__ import annotations

from urllib.parse import urlsplit

from fastapi import HTTPException, Request

from airflow_timeliness.common.addresses import airflow_url


async def refuse_other_sites(request: Request) -> None:
    """The cookie is SameSite Lax, which still lets through a sibling subdomain or another port."""
    # A browser never adds a bearer token by itself, and asks the server before it lets another site set one.
    has_token = request.headers.get("authorization", "").lower().startswith("bearer ")
    if request.method not in ("GET", "HEAD") and not has_token and _is_from_another_site(request):
        raise HTTPException(403, "This request came from another site's page, so nothing was changed.")


def _is_from_another_site(request: Request) -> bool:
    headers = request.headers
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] != "same-origin"
    # Over plain HTTP a browser sends no Sec-Fetch-Site. What names no origin at all is not a browser.
    origin = headers.get("origin", headers.get("referer"))
    own_hosts = {headers.get("host"), headers.get("x-forwarded-host"), urlsplit(airflow_url()).netloc}
    return origin is not None and origin.partition("://")[2].partition("/")[0] not in own_hosts - {""}
