"""Calls the plugin's routes in the API server, and outlasts its restarts."""

from __future__ import annotations

import logging
import ssl
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import httpx
from airflow.configuration import conf
from airflow.sdk import BaseHook, Connection
from airflow.sdk.exceptions import AirflowNotFoundException, AirflowRuntimeError
from pydantic import BaseModel
from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_delay, wait_exponential

from airflow_timeliness.common import addresses
from airflow_timeliness.protocol import TASK_ROUTES

log = logging.getLogger(__name__)


class ServiceError(RuntimeError):
    """The service refused a request, or could not be reached for long enough."""


class _Retryable(ServiceError):
    pass


@dataclass
class HttpTransport:
    retry_timeout: float
    """For how many seconds to try again. Every verb can safely be sent twice."""
    _connection: Connection | None = None

    def __call__(self, verb: str, request: BaseModel) -> Any:
        retrying = Retrying(
            retry=retry_if_exception_type(_Retryable),
            stop=stop_after_delay(self.retry_timeout),
            wait=wait_exponential(0.5, max=min(5, self.retry_timeout / 4)),
            before_sleep=_log_retry,
            reraise=True,
        )
        try:
            return retrying(self._post, verb, request)
        except _Retryable as error:
            raise ServiceError(f"{error} Gave up after {self.retry_timeout:.0f} seconds.") from error.__cause__

    def _post(self, verb: str, request: BaseModel) -> Any:
        # Read again after a failure, in case the token or the address has changed.
        connection = self._connection or _find_connection()
        self._connection = None
        url = f"{_server_url(connection)}{addresses.URL_PREFIX}{TASK_ROUTES}/{verb}"
        # Asking without a token is not in vain: it has the API server create the Connection.
        headers = {"Authorization": f"Bearer {connection.password}"} if connection and connection.password else {}
        try:
            response = self._client.post(url, json=request.model_dump(mode="json"), headers=headers)
        except httpx.TransportError as error:
            raise _Retryable(f"Cannot reach Timeliness at {url}: {error!r}. {_WHERE_ADVICE}") from error
        if response.status_code in (httpx.codes.NOT_FOUND, httpx.codes.METHOD_NOT_ALLOWED):
            raise _Retryable(
                f"There is no Timeliness at {url}. Install it on the API server and restart that. {_WHERE_ADVICE}"
            )
        if not response.is_success:
            is_retryable = response.is_server_error or response.status_code in (401, 408, 429)
            error_type = _Retryable if is_retryable else ServiceError
            raise error_type(f"Timeliness at {url} answered {response.status_code}: {response.text[:500]}")
        self._connection = connection
        return response.json()

    @cached_property
    def _client(self) -> httpx.Client:
        return httpx.Client(verify=_tls_context(), timeout=min(self.retry_timeout, 60))


_WHERE_ADVICE = f"If the API server is elsewhere, put its URL in the host of the Connection {addresses.CONNECTION_ID}."


def _log_retry(state: RetryCallState) -> None:
    log.warning("%s Trying again.", state.outcome and state.outcome.exception())


def _find_connection() -> Connection | None:
    try:
        return BaseHook.get_connection(addresses.CONNECTION_ID)
    except (AirflowNotFoundException, AirflowRuntimeError):
        return None


def _server_url(connection: Connection | None) -> str:
    if connection is None or not connection.host:
        return addresses.api_server_url()
    url = httpx.URL(
        connection.host if "://" in connection.host else f"{connection.schema or 'http'}://{connection.host}"
    )
    return str(url.copy_with(port=connection.port or url.port)).rstrip("/").removesuffix(addresses.URL_PREFIX)


def _tls_context() -> ssl.SSLContext:
    """Trusts and presents what Airflow's own client of the API server does."""

    def setting(key: str) -> str | None:
        return conf.get("api", key, fallback="", suppress_warnings=True) or None

    context = httpx.create_ssl_context()
    context.load_default_certs()
    for trusted in filter(None, (setting("ssl_ca_file"), setting("ssl_cert"))):
        context.load_verify_locations(trusted)
    if certificate := setting("client_ssl_cert"):
        context.load_cert_chain(certificate, setting("client_ssl_key"))
    return context
