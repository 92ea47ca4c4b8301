"""A client for the Prometheus query API, which Thanos, Mimir and VictoriaMetrics also implement."""

import logging
import re
from typing import Any
from urllib.parse import quote, urlencode

import httpx
import msgspec

from stream.connectors.address import ServerAddress
from stream.connectors.http_client import HttpClient, parse_retry_after
from stream.connectors.retry import TransientError
from stream.core.errors import DataError, UsageError

log = logging.getLogger("stream")

REQUEST_TIMEOUT_SECONDS = 130.0
"""Longer than Prometheus' default query timeout of two minutes, so that its own error is received."""

MAX_LOGGED_WARNINGS = 100

HARMLESS_WARNING_PATTERN = re.compile(r"PromQL (info|warning)|No StoreAPIs matched")
"""Any other warning means that a store failed, so that the result may be partial. The API has no code for that."""

STORAGE_ERROR_PATTERN = re.compile(r"expanding series|rpc error")
"""A store's failure has the same error type as an invalid expression, and differs only in its message."""


class QueryError(DataError):
    """The server cannot evaluate the query over this range. A shorter or different range may succeed."""


class IncompleteResultError(QueryError):
    """The query timed out, or some of the data was unavailable. The same range may succeed later."""


class PrometheusSeries(msgspec.Struct):
    metric: dict[str, str]
    values: list[tuple[float, str]] = []
    histograms: list[Any] = []


class _InstantSample(msgspec.Struct):
    value: tuple[float, str]


class _QueryData(msgspec.Struct, rename="camel"):
    result: msgspec.Raw
    result_type: str = ""
    warnings: list[Any] | None = None  # where older versions of Thanos put them


class _QueryResponse(msgspec.Struct, rename="camel"):
    status: str
    data: _QueryData | None = None
    error_type: str = ""
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool = False  # VictoriaMetrics


class PrometheusClient:
    def __init__(self, address: ServerAddress) -> None:
        self._address, self._http = address, HttpClient(address, REQUEST_TIMEOUT_SECONDS)
        self._base_url = f"{address.scheme}://{address.hosts[0]}/{quote(address.path)}".rstrip("/")
        self._has_succeeded = False
        self._logged_warnings: set[str] = set()

    def query_scalar(self, query: str, **parameters: float) -> float:
        """Evaluate a scalar expression that reads no series. VictoriaMetrics returns it as a vector."""
        try:
            _, data = self._request("query", query=query, **parameters)
            if data.result_type == "vector":
                return float(_decode_result(data, tuple[_InstantSample])[0].value[1])
            return float(_decode_result(data, tuple[float, str])[1])
        except QueryError as error:
            error_class = TransientError if isinstance(error, IncompleteResultError) else UsageError
            raise error_class(f"the server cannot evaluate {query}: {error}") from None

    def query_range(self, query: str, start_ms: int, end_ms: int, step_ms: int) -> list[PrometheusSeries]:
        start, end = f"{start_ms / 1e3:.3f}", f"{end_ms / 1e3:.3f}"
        response, data = self._request("query_range", query=query, start=start, end=end, step=f"{step_ms}ms")
        if response.is_partial:
            raise IncompleteResultError("partial response")
        for warning in map(str, (*(response.warnings or ()), *(data.warnings or ()))):
            if not HARMLESS_WARNING_PATTERN.search(warning):
                raise IncompleteResultError(f"partial response: {self._format_message(warning)}")
            self.warn_once(warning)
        series_list: list[PrometheusSeries] = _decode_result(data, list[PrometheusSeries])
        if any(series.histograms for series in series_list):
            self.warn_once(
                "native histograms are skipped; query histogram_count or histogram_quantile instead"
            )
        return series_list

    def warn_once(self, message: str) -> None:
        if message not in self._logged_warnings and len(self._logged_warnings) < MAX_LOGGED_WARNINGS:
            self._logged_warnings.add(message)
            log.warning("%s: %s", self._address, self._format_message(message))

    def close(self) -> None:
        self._http.close()

    def _request(self, endpoint: str, **parameters: Any) -> tuple[_QueryResponse, _QueryData]:
        with self._http.open_response(
            f"{self._base_url}/api/v1/{endpoint}?{urlencode(parameters)}"
        ) as http_response:
            body = http_response.read()
        try:
            response = msgspec.json.decode(body, type=_QueryResponse)
        except msgspec.DecodeError:
            message = f"not a Prometheus API response: {self._http.describe_response(http_response)}"
            response = _QueryResponse("error", error=message)
        if response.status != "success" or not response.data:
            raise self._classify_error(http_response, response)
        self._has_succeeded = True
        return response, response.data

    def _classify_error(self, http_response: httpx.Response, response: _QueryResponse) -> Exception:
        status, message = http_response.status_code, self._format_message(response.error)
        if response.error_type == "timeout" or status == httpx.codes.GATEWAY_TIMEOUT:
            return IncompleteResultError(message)
        if response.error_type in ("bad_data", "execution") or status in (400, 413, 422):
            return (IncompleteResultError if STORAGE_ERROR_PATTERN.search(message) else QueryError)(message)
        if status in (401, 403):
            failure = self._http.describe_response(http_response)
            message = f"the credentials or the `tenant` option are missing or wrong: {failure}"
        if status >= 500 or status == httpx.codes.TOO_MANY_REQUESTS or self._has_succeeded:
            return TransientError(message, parse_retry_after(http_response))
        return UsageError(f"{self._address}: {message}")

    def _format_message(self, message: str) -> str:
        return self._address.redact(message)[:500]


def _decode_result(data: _QueryData, result_type: Any) -> Any:
    try:
        return msgspec.json.decode(data.result, type=result_type)
    except msgspec.DecodeError as error:
        raise QueryError(f"unexpected result of type {data.result_type!r}: {error}") from None
