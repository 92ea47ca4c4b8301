"""Exports a stream's retained log in the formats that `replay` reads."""

from collections.abc import Iterator
from sqlite3 import Connection
from typing import Any

import msgspec
import polars as pl

from stream.core.errors import UsageError
from stream.core.event import Key
from stream.core.labels import decode_labels
from stream.core.values import format_value
from stream.engine.engine import Engine
from stream.engine.histograms import HISTOGRAM_COLUMNS
from stream.service.mutes import MuteMatcher, find_muted_rows
from stream.service.storage import log, snapshots
from stream.service.storage.options import StreamOptions

BATCH_ROWS = 50_000
OPTIONAL_COLUMNS = {
    "labels": pl.String,
    "muted": pl.Boolean,
    **dict(zip(HISTOGRAM_COLUMNS, (pl.Float64, pl.Float64, pl.Boolean), strict=True)),
}
"""The columns that an export has only if some event does."""


class StreamExport:
    """Events that precede their key's deletion are omitted, so that a replay reaches the service's state."""

    def __init__(self, connection: Connection, name: str) -> None:
        streams = log.list_streams(connection)
        if name not in streams:
            names = ", ".join(map(format_value, list(streams)[:50])) or "none"
            raise UsageError(f"there is no stream {format_value(name)}; the streams are {names}")
        self._connection = connection
        self._stream_id, options = streams[name]
        self.options, _ = StreamOptions.from_stored(options)
        self._model = self.options.build_model()
        self._deleted_keys = log.get_deleted_keys(connection, self._stream_id)
        self._base = snapshots.get_base_snapshot(connection, self._stream_id)

    @property
    def is_complete(self) -> bool:
        """Whether the log still starts with the stream's first event."""
        return self._base is None

    def _restore_base(self) -> tuple[Engine, dict[str, Any]]:
        """Return the engine before the first retained event, and the service's part of that snapshot."""
        engine = Engine(self._model, self.options.build_settings())
        if not self._base:
            return engine, {}
        metadata = engine.restore(
            snapshots.read_section(self._connection, self._base, snapshots.STATE_SECTION)
        )
        engine.delete_keys(self._deleted_keys)
        return engine, metadata["service"]

    def get_initial_state(self) -> bytes:
        """The state before the first retained event, as a `--state` file."""
        return self._restore_base()[0].serialize()

    def read_events(self) -> Iterator[pl.DataFrame]:
        """The accepted events in order, with every covariate that the model reads. A muted one has weight 0."""
        used_names = {
            column.name
            for events in self._read_entries()
            for column in events
            if (column.fill_nan(None) if column.dtype.is_float() else column).count()
        }
        dtypes = OPTIONAL_COLUMNS | dict.fromkeys(self._model.traits.optional_covariates, pl.Float64)
        optional = pl.DataFrame(schema={name: x for name, x in dtypes.items() if name in used_names})
        frames, row_count = list[pl.DataFrame](), 0
        for events in self._read_entries():
            frames.append(events)
            row_count += events.height
            if row_count >= BATCH_ROWS or len(frames) >= 1000:
                yield self._fill_defaults(frames, optional)
                frames, row_count = [], 0
        if frames:
            yield self._fill_defaults(frames, optional)

    def _read_entries(self) -> Iterator[pl.DataFrame]:
        """Yield the events of each log entry, with the column `muted` if any is."""
        engine, metadata = self._restore_base()
        matchers = msgspec.convert(metadata.get("mutes", [[]])[0], list[MuteMatcher])
        labels_by_key: dict[Key, str] = {}

        def get_labels(key: Key) -> dict[str, str]:
            return decode_labels(labels_by_key.get(key)) or engine.get_labels(key)

        for entry_id, change in log.read_changes(self._connection, self._stream_id):
            if isinstance(change, log.SetMutes):
                matchers = msgspec.convert(change.matchers, list[MuteMatcher])
            if not isinstance(change, pl.DataFrame):
                continue
            events = change
            if deleted_keys := [
                key for key, deletion_id in self._deleted_keys.items() if deletion_id > entry_id
            ]:
                events = events.filter(~events["key"].is_in(deleted_keys, nulls_equal=True))
            if "labels" in events.columns:
                labels_by_key.update(events["key", "labels"].drop_nulls("labels").iter_rows())
            if matchers and (is_muted := find_muted_rows(matchers, get_labels, events)).any():
                events = events.with_columns(is_muted)
            yield events

    def _fill_defaults(self, frames: list[pl.DataFrame], optional: pl.DataFrame) -> pl.DataFrame:
        """Replace null covariates by the model's defaults, since `replay` skips a row with a blank covariate.

        `optional` has no rows, and the optional columns of the whole export. Those have no default.
        """
        events = pl.concat([*frames, optional], how="diagonal")
        covariates, options = self._model.traits.covariates, self._model.options
        defaults = {name: options.get(name) for name in covariates if name != "features"} | {"weight": 1.0}
        if self.options.bucket:
            defaults = {"trials": 1.0} if "trials" in covariates else {}
        columns = [pl.col(name) for name in ("key", "time", "value", "features") if name in events.columns]
        defaults |= {name: None for name in self._model.traits.optional_covariates if name in optional}
        for name, default in defaults.items():
            column = pl.col(name) if name in events.columns else pl.lit(None, pl.Float64)
            if name == "censored":
                columns.append(column.cast(pl.Boolean).fill_null(False).alias(name))
            else:
                columns.append(column.fill_nan(None).fill_null(pl.lit(default, pl.Float64)).alias(name))
        events = events.select(*columns, *(name for name in OPTIONAL_COLUMNS if name in optional))
        if "muted" in events.columns:
            events = events.with_columns(pl.col("muted").fill_null(False))
            if "weight" in events.columns and not self.options.counter:
                events = events.with_columns(weight=pl.when("muted").then(0.0).otherwise("weight"))
        return events
