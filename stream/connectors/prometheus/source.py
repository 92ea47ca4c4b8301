"""Events from a PromQL query."""

import logging
import re
import time
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Any

import polars as pl

from stream.connectors.address import ServerAddress
from stream.connectors.prometheus.api import (
    IncompleteResultError,
    PrometheusClient,
    PrometheusSeries,
    QueryError,
)
from stream.connectors.retry import TransientError
from stream.connectors.source import PollResult, Source, SourceConfig
from stream.connectors.text import make_count_batch
from stream.core.errors import DataError, InvalidObservation, UsageError
from stream.core.frozen import replace
from stream.core.labels import encode_labels, format_series_key
from stream.core.timestamps import parse_duration, parse_timestamp, to_seconds
from stream.core.values import format_value
from stream.io.readers import BadRow, read_batches
from stream.io.readers.batch import to_line_array
from stream.io.readers.input_options import CONSTANT_ROLES

log = logging.getLogger("stream")

MAX_POINTS_PER_QUERY = 10_000
"""Prometheus rejects a range of more than 11,000 points."""

TARGET_SAMPLES_PER_QUERY = 200_000

MAX_INCOMPLETE_ATTEMPTS = 6
"""After this many incomplete results for one step, it is skipped if the result for the present is complete."""

EMPTY_TIME_MS = 86_400_000
"""A time with no samples. A query that fails even there is invalid, whatever the data."""

_QUOTED_PATTERN = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`"""
SELECTOR_PATTERN = re.compile(
    rf"""(?i:(?!(?:nan|inf)$))([a-zA-Z_:][\w:]*)?\s*(\{{(?:{_QUOTED_PATTERN}|[^"'`{{}}])*\}})?"""
)


class PrometheusSource(Source):
    """Evaluates the query at multiples of `step`, so that polling and a backfill give the same events.

    The position is the last evaluated time. All times are in milliseconds. A range that fails is halved until it
    succeeds, which handles any server's limits, or until it is a single step, which is retried or skipped.
    """

    lag_unit = "steps"

    def __init__(
        self,
        address: ServerAddress,
        config: SourceConfig,
        query: str | None = None,
        step: Any = "1m",
        since: Any = None,
        until: Any = None,
        delay: Any = "10s",
    ) -> None:
        columns = config.columns
        if not query or not query.strip():
            raise UsageError(f"{address} is read as a Prometheus server, which requires query")
        for role in ("value", "time", "censored", "features"):
            if columns.get_column_names(role):
                raise UsageError(f"{role} cannot be used with query, which supplies the values and times")
        if columns.is_log_format:
            raise UsageError("input_format and pattern cannot be used with query")
        self.name, self.position_key = str(address), f"prometheus:{query.strip()}"
        self._client, self._config = PrometheusClient(address), config
        self._queries = {"value": query}
        self._queries |= {role: name for role in CONSTANT_ROLES for name in columns.get_column_names(role)}
        self._columns = replace(columns, key="key", time="time", **{role: role for role in self._queries})
        self._step = _parse_duration_ms(step, "step")
        self._delay = 0 if delay in ("0", "0s", 0) else _parse_duration_ms(delay, "delay")
        self._since = _parse_time_ms(since, "since", config.traits.timezone)
        self._until = _parse_time_ms(until, "until", config.traits.timezone)
        if self._since is not None and self._until is not None and self._since > self._until:
            raise UsageError(f"since ({since}) must not be later than until ({until})")
        self._point_count, self._max_point_count = 1, MAX_POINTS_PER_QUERY
        self._lookback_ms, self._next_poll_at = 0, 0.0
        self._incomplete_attempts = 0
        self._has_evaluated = self._is_new_state = self._has_data = self._has_logged_empty = False
        selector = SELECTOR_PATTERN.fullmatch(query.strip())
        if selector and (selector[1] or "").endswith("_total") and not config.settings.counter:
            log.warning("%s appears to be a counter; the counter option processes its increases", selector[1])

    def poll(self, timeout: float) -> PollResult:
        if (remaining := self._next_poll_at - time.monotonic()) > 0:
            time.sleep(min(timeout, remaining))
            return PollResult(is_idle=True, watermark=self._position / 1e3)
        step = self._step
        now = round(self._client.query_scalar("time()") * 1e3) - self._delay  # samples use the server's clock
        queried_at = time.monotonic()
        if self._position is None:
            if self._since is None and self._until is not None and self._until < now:
                raise UsageError("since is required when until is in the past")
            self._is_new_state = True
            self._position = now // step * step - step if self._since is None else self._since - 1
        start = (self._position // step + 1) * step
        last_available = min(now, now if self._until is None else self._until) // step * step
        end = min(last_available, start + (self._point_count - 1) * step)
        result = PollResult()
        if start <= end:
            try:
                result = self._evaluate_range(start, end)
            except QueryError as error:
                if start < end:
                    self._point_count = self._max_point_count = ((end - start) // step + 1) // 2
                    return PollResult(lag=(last_available - start) // step + 1)
                result = self._handle_failed_step(start, now, error)
            self._position = result.position = end
            result.lag = (last_available - end) // step
        next_time = (self._position // step + 1) * step
        result.watermark = self._position / 1e3
        result.is_last = self._until is not None and next_time > self._until
        self._next_poll_at = queried_at + (next_time - now) / 1e3
        if self._has_evaluated and not (result.lag or self._has_data or self._has_logged_empty):
            self._has_logged_empty = True
            log.warning("%s: the query has no results so far", self.name)
        return result

    def close(self) -> None:
        self._client.close()

    def _handle_failed_step(self, step_time: int, now: int, error: QueryError) -> PollResult:
        """Return the step as a bad row, unless a retry may succeed or the query itself is invalid."""
        if isinstance(error, IncompleteResultError):
            self._incomplete_attempts += 1
            if self._incomplete_attempts < MAX_INCOMPLETE_ATTEMPTS or not self._can_evaluate(now):
                raise TransientError(str(error))
            with suppress(QueryError):  # the outage may have ended since the last attempt
                return self._evaluate_range(step_time, step_time)
        elif not self._has_evaluated and not self._can_evaluate(EMPTY_TIME_MS):
            raise UsageError(f"{self.name} rejected the query: {error}")
        is_last_step = self._until is not None and step_time + self._step > self._until
        if is_last_step and self._is_new_state and not self._has_evaluated:
            raise DataError(f"{self.name}: the query failed at every step: {error}")
        batch = make_count_batch(0, unit="row")
        timestamp = datetime.fromtimestamp(step_time / 1e3, UTC)
        batch.bad_rows.append(
            BadRow(1, f"the step at {timestamp:%Y-%m-%d %H:%M:%S}: {error}", self._queries["value"])
        )
        return PollResult([batch])

    def _can_evaluate(self, step_time: int) -> bool:
        try:
            for query in self._queries.values():
                self._client.query_range(self._limit_lookback(query), step_time, step_time, self._step)
        except QueryError:
            return False
        return True

    def _evaluate_range(self, start: int, end: int) -> PollResult:
        tables = {role: self._query_table(role, query, start, end) for role, query in self._queries.items()}
        self._has_evaluated, self._incomplete_attempts = True, 0
        table = tables.pop("value")
        for role, role_table in tables.items():
            if role_table.select("series", "time").is_duplicated().any():
                raise UsageError(f"the query for {role} returns several series with the same labels")
            table = table.join(role_table.drop("key", "labels"), on=("series", "time"), how="left")
        if self._config.settings.counter and table.select("key", "time").is_duplicated().any():
            raise UsageError("several counters share a key; add the labels that distinguish them to key")
        self._adjust_point_count((end - start) // self._step + 1, table.height)
        if table.is_empty():
            return PollResult()
        self._has_data = True
        table = table.sort("time", "key", "series", maintain_order=True)

        def describe_row(row: BadRow) -> tuple[str, bytes]:
            sample = table[row.line - 1].drop("series", "labels")
            series = format_value(sample["key"][0]) if sample["key"][0] else "the sample"
            location = f"{series} at {sample['time'][0]:%Y-%m-%d %H:%M:%S}"
            return row.describe_at(location), sample.write_ndjson().strip().encode()

        batches = list(read_batches(table.drop("labels"), self._columns, self._config.traits))
        for batch in batches:
            batch.events = batch.events.with_columns(table["labels"].gather(to_line_array(batch.lines) - 1))
        return PollResult(batches, describe_row=describe_row)

    def _adjust_point_count(self, point_count: int, sample_count: int) -> None:
        """Size the next range from the last one. The limit that a failure imposed recovers by 25% a query."""
        target = min(TARGET_SAMPLES_PER_QUERY, self._config.batch_rows) * point_count // max(sample_count, 1)
        self._max_point_count = min(self._max_point_count * 5 // 4 + 1, MAX_POINTS_PER_QUERY)
        self._point_count = max(min(target, 16 * self._point_count, self._max_point_count), 1)

    def _query_table(self, role: str, query: str, start: int, end: int) -> pl.DataFrame:
        response = self._client.query_range(self._limit_lookback(query), start, end, self._step)
        series_list = [series for series in response if series.values]
        indices = pl.Series(
            [index for index, series in enumerate(series_list) for _ in series.values], dtype=pl.UInt32
        )
        times = pl.Series(
            [seconds for series in series_list for seconds, _ in series.values], dtype=pl.Float64
        )
        values = pl.Series(
            [float(text) for series in series_list for _, text in series.values], dtype=pl.Float64
        )
        identities = [format_series_key({**series.metric, "__name__": ""}) or "" for series in series_list]
        keys = [self._get_key(series) if role == "value" else None for series in series_list]
        labels = _find_common_labels(series_list, keys)
        return pl.DataFrame(
            {
                "key": pl.Series(keys, dtype=pl.String).gather(indices),
                "series": pl.Series(identities, dtype=pl.String).gather(indices),
                "labels": pl.Series([labels[key] for key in keys], dtype=pl.String).gather(indices),
                "time": ((times * 1e3).round().cast(pl.Int64) * 1000).cast(pl.Datetime("us", "UTC")),
                role: values.fill_nan(None),
            }
        )

    def _limit_lookback(self, query: str) -> str:
        """Restrict a bare selector to the samples within one step. It would repeat the last one for five minutes."""
        if not SELECTOR_PATTERN.fullmatch(query.strip()):
            return query
        if not self._lookback_ms:  # a range includes its start only before Prometheus 3
            includes_start = (
                self._client.query_scalar("scalar(count_over_time(vector(1)[1s:1s]))", time=10) == 2
            )
            self._lookback_ms = max(self._step - includes_start, 1)
        return f"last_over_time({query}[{self._lookback_ms}ms])"

    def _get_key(self, series: PrometheusSeries) -> str | None:
        names = self._config.columns.get_column_names("key")
        if not names:
            return format_series_key(series.metric)
        if not series.metric.keys() & names and not self._has_data:
            available = ", ".join(sorted(series.metric)) or "none"
            self._client.warn_once(
                f"a series has no label {format_value(names[0])}, and so no key; its labels are {available}"
            )
        values = [series.metric.get(name, "") for name in names]
        return "/".join(values) if any(values) else None


def _find_common_labels(
    series_list: list[PrometheusSeries], keys: list[str | None]
) -> dict[str | None, str | None]:
    """Return the encoded labels of each key: those that all its series share."""
    items_by_key: dict[str | None, set[tuple[str, str]]] = {}
    for series, key in zip(series_list, keys, strict=True):
        items_by_key.setdefault(key, set(series.metric.items())).intersection_update(series.metric.items())
    return {key: encode_labels(dict(items)) for key, items in items_by_key.items()}


def _parse_duration_ms(value: Any, name: str) -> int:
    if (seconds := parse_duration(value, name)) < 0.001:
        raise UsageError(f"{name} must be at least 1ms, got {format_value(value)}")
    return round(seconds * 1e3)


def _parse_time_ms(value: Any, name: str, timezone: str) -> int | None:
    """Parse a date, a Unix time, `now`, or a duration before now."""
    if value is None or value == "now":
        return value and round(time.time() * 1e3)
    try:
        if isinstance(value, str) and re.fullmatch(r"[\d. ]+[a-z][\w. ]*", value):
            return round(time.time() * 1e3) - _parse_duration_ms(value, name)
        is_number = not isinstance(value, date) and re.fullmatch(r"\d+(\.\d*)?", str(value))
        return round(to_seconds(parse_timestamp(float(value) if is_number else value, timezone)) * 1e3)
    except InvalidObservation:
        raise UsageError(
            f"{name} must be a date such as 2026-03-01T12:00, `now`, or a duration such as 7d; "
            f"got {format_value(value)}"
        ) from None
