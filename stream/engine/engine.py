"""The batch interface: tables of events in, tables of records out."""

from collections.abc import Iterable
from contextlib import suppress
from math import inf

import numpy as np
import polars as pl

from stream.core.errors import DataError, InvalidObservation
from stream.core.event import COVARIATE_NAMES, Key
from stream.core.frozen import replace
from stream.engine.alerts.reasons import SILENT, join_reasons
from stream.engine.alerts.silences import insert_silence_alerts
from stream.engine.batch_runner import BatchResult, BatchRunner, MuteFunction
from stream.engine.buckets import BucketAggregator
from stream.engine.counters import SOURCE_ROW_COLUMN
from stream.engine.histograms import HISTOGRAM_COLUMNS
from stream.engine.jit.policy import CompileMode, JitPolicy
from stream.engine.key_encoding import EncodedKeys
from stream.engine.options import Settings
from stream.engine.preprocessing import (
    find_invalid_amounts,
    preprocess_events,
    require_bucket_columns,
    require_valid_aggregate,
)
from stream.engine.processor import KEY_LATEST_TIME, KEY_TYPICAL_GAP
from stream.engine.records.batch_builder import RowFilter, project_records
from stream.engine.records.coefficients import COEFFICIENT_PARTS
from stream.engine.records.record import select_fields
from stream.engine.state.keyed_store import KeyedStateStore
from stream.engine.state.timeline import ProvisionalEvent
from stream.engine.state_access import StateAccessor
from stream.engine.time_columns import to_seconds_array, to_time_series
from stream.engine.timestamp_filter import Screening, TimestampFilter, Withdrawal
from stream.engine.timestamp_outliers import SHORT_JUMP_SECONDS
lazy from stream.engine.jit.encoded_labels import can_encode_labels

__all__ = ["BatchResult", "Engine"]

OVERDUE_GAP_COUNT = 1.5
"""Under `auto`, a key's last record stays current for this many of its typical gaps: it predicts the next event."""


class Engine(StateAccessor):
    """Processes tables of events, and holds the state of their keys. It is not thread-safe.

    A table of events has the column `value`, and any of `key`, `time`, `weight`, `trials`, `exposure`, `sd`,
    `censored`, `features`, `labels` and `row`, as `stream.io.readers` makes them. Only `key`, `time` and `labels`
    may hold nulls. `stream.engine.histograms` describes three more columns.

    Args:
        model: An `InPlaceModel` or an `Updater`.
        settings: The options other than the model's.
        resumable: If False, only what the selected fields need is computed, so the state must not be saved.
        compile: The mode of the `JitPolicy`.
        extra_fields: Fields to compute for the caller's own use. `select_output` removes them.
    """

    def __init__(
        self,
        model: object,
        settings: Settings | None = None,
        *,
        resumable: bool = True,
        compile: CompileMode = None,
        extra_fields: tuple[str, ...] = (),
    ) -> None:
        super().__init__(KeyedStateStore(model, settings or Settings()))
        require_valid_aggregate(self.store)
        self.output_fields = select_fields(self.settings, self.model.traits)
        if "labels" in self.output_fields or "labels" in extra_fields:
            extra_fields += ("key",)
        if "coefficients" in self.output_fields:
            extra_fields += tuple(f"posterior.{part}" for part in COEFFICIENT_PARTS)
        if "resolved" in self.output_fields or "resolved" in extra_fields:
            extra_fields += ("reason",)  # to withdraw the alert of a provisional record
        self.selected_fields = select_fields(self.settings, self.model.traits, extra_fields)
        encodes_labels = self.model.traits.takes == "label" and can_encode_labels(
            self.model, self.selected_fields
        )
        self.jit = JitPolicy(self.store, compile, encodes_labels)
        self.row_filter: RowFilter | None = None
        """If set, only the records that pass it are built, which avoids summarizing the labels of the others."""

        self.end_time = -inf
        """A time in the last bucket of the whole input, if other engines process some of its keys."""

        self._runner = BatchRunner(self.store, self.selected_fields, self.jit, resumable)
        self._timestamp_filter = TimestampFilter(self.store)
        self.has_seen_covariates = self._skips_model = False

    @property
    def working_bytes_per_row(self) -> int:
        """The memory that each event of a batch takes before `row_filter` is applied."""
        return self._runner.working_bytes_per_row

    def select_output(self, records: pl.DataFrame) -> pl.DataFrame:
        """Return `records` without the fields and parts that only `extra_fields` selected."""
        return project_records(records, self.selected_fields, self.output_fields)

    def prepare_batch(self, events: pl.DataFrame) -> EncodedKeys:
        """The part of `process_batch` that needs no state, so that another thread may do it in advance."""
        self._runner.reserve_output(events.height)
        return EncodedKeys.from_events(events)

    def process_batch(self, events: pl.DataFrame, keys: EncodedKeys | None = None) -> BatchResult:
        """Process the events in order. A rejected event changes nothing. `keys` is from `prepare_batch`."""
        if "labels" not in events.columns:
            return self._label_result(self._process_unlabelled(events, keys))
        result = self._process_unlabelled(events.drop("labels"), keys)
        if result.rejections:
            events = events[np.delete(np.arange(events.height), [x.index for x in result.rejections])]
        self.store.labels.update(
            events.get_column("key", default=pl.Series().clear(events.height)), events["labels"]
        )
        return self._label_result(result)

    def add_labels(self, records: pl.DataFrame) -> pl.DataFrame:
        """Return `records` with the field `labels`, as their keys have them now. It is safe from any thread."""
        return records.with_columns(self.store.labels.build_column(records["key"]))

    def _label_result(self, result: BatchResult) -> BatchResult:
        """Fill the field `labels` if it is selected, and only then delete the labels of expired keys."""
        if self.has_any_labels:
            if "labels" in self.selected_fields:
                result = replace(result, records=self.add_labels(result.records))
            self.store.labels.delete_keys(key for key in result.expired_keys if not self.has_key_data(key))
            self.store.labels.prune(self.has_key_data)
        return result

    def _process_unlabelled(self, events: pl.DataFrame, keys: EncodedKeys | None) -> BatchResult:
        self._require_valid_columns(events)
        self._runner.time_type = events.schema.get("time", self._runner.time_type)
        if self.uses_event_time and "time" in events.columns:
            screening = self._timestamp_filter.screen_times(
                to_seconds_array(events["time"]), events.get_column("key", default=None)
            )
            if not screening.is_empty:
                return self._process_screened(events, screening)
        return self._process_accepted(events, keys)

    def depends_on_lookahead(self, events: pl.DataFrame) -> bool:
        """Whether the events' times jump, so that splitting the batch might change which are outliers."""
        if not (self.uses_event_time and "time" in events.columns):
            return False
        times = [self.store.timeline.latest_time, *to_seconds_array(events["time"].drop_nulls())]
        return bool(
            self.store.timeline.provisional_events or (np.abs(np.diff(times)) > SHORT_JUMP_SECONDS).any()
        )

    def refutes_first_time(self, time: float) -> bool:
        """Whether an event at `time`, in seconds, would replace the stream's only event instead of following it."""
        return self._timestamp_filter.refutes_first_time(time)

    def tick(self, time: float) -> BatchResult:
        """Advance event time to `time`, in seconds: buckets close, and idle keys become silent or expire."""
        results = self._close_buckets(time, is_end=False)
        silences, expired_keys = self._runner.idle_keys.advance_watermark(time)
        alerts = insert_silence_alerts(
            self.make_empty_records(), np.zeros(0), silences, self._runner.time_type
        )
        return self._label_result(_concatenate([*results, BatchResult(alerts, [], expired_keys)]))

    def finish(self) -> BatchResult:
        """Declare the end of the input, which closes the last buckets and confirms the last event's time."""
        if self.settings.bucket:
            return self._label_result(_concatenate(self._close_buckets(self.end_time, is_end=True)))
        if self.settings.tracks_idleness:
            return self.tick(self.present_time)
        return BatchResult(self.make_empty_records(), [], [])

    def exclude_partial_buckets(self) -> None:
        """Before `finish`: do not learn the sums of a last bucket that the input ends part-way through."""
        if self.settings.bucket:
            BucketAggregator(self.store).mark_partial_last_buckets()

    def find_end_time(self, batches: Iterable[pl.DataFrame]) -> float:
        """Under `bucket`, the `end_time` of these events alone. The engine is unusable afterwards."""
        self._skips_model = True
        for events in batches:
            self.process_batch(events)
        self._process_deferred(self._timestamp_filter.release_deferred_event(inf))
        return max(self.store.get_open_bucket_starts().values(), default=-inf) + self.settings.bucket / 2

    def describe_keys(self, keys: list[Key]) -> pl.DataFrame:
        """A record for each key from its state as of `present_time`. The fields of a single event are null."""
        records = self._runner.describe_keys(keys)
        return self.add_labels(records) if "labels" in self.selected_fields else records

    @property
    def ages_idle_keys(self) -> bool:
        """Whether a key's distributions change with event time while it has no events."""
        return self.model.traits.needs_time or self.model_name == "auto"

    def refresh_records(self, records: pl.DataFrame) -> pl.DataFrame:
        """Bring keys' last records to `present_time`, under `ages_idle_keys`."""
        # A predictive is for its event's covariates, which the state does not hold.
        names = [
            "posterior",
            "coefficients",
            "prob_above",
            *([] if self.has_seen_covariates else ["predictive"]),
        ]
        names = [name for name in names if name in records.columns]
        if not (self.ages_idle_keys and names and self.keys):
            return records
        slots = self.store.find_slots(records["key"].to_list())
        latest_times = self.store.get_header_column(np.maximum(slots, 0), KEY_LATEST_TIME)
        if self.model_name == "auto":
            latest_times = latest_times + OVERDUE_GAP_COUNT * self.store.get_header_column(
                np.maximum(slots, 0), KEY_TYPICAL_GAP
            )
        rows = np.flatnonzero((slots >= 0) & (-inf < latest_times) & (latest_times < self.present_time))
        if not len(rows):
            return records
        current = self.describe_keys(records["key"].gather(rows).to_list()).select(names)
        source_rows = np.arange(records.height)
        source_rows[rows] = records.height + np.arange(len(rows))
        return records.with_columns(pl.concat([records.select(names), current])[source_rows])

    def set_mute_function(self, function: MuteFunction | None) -> None:
        """`function` returns which rows of a table of events are muted. It sees them after preprocessing."""
        self._runner.mute_function = function

    def make_empty_records(self) -> pl.DataFrame:
        """An empty table with the columns that records have."""
        return self._runner.describe_keys([])

    def _require_valid_columns(self, events: pl.DataFrame) -> None:
        for name in COVARIATE_NAMES:
            if name in events.columns:
                if name not in self.model.traits.accepted_covariates:
                    raise DataError(f"the {self.model_name} model does not use {name}")
                self.has_seen_covariates = True
        if "upper_bound" in events.columns and not self.settings.bucket and events["upper_bound"].count():
            raise DataError("a histogram needs bucket, and aggregate to be count or a percentile")
        if self.settings.bucket:
            require_bucket_columns(events, self.settings.aggregate)

    def _process_screened(self, events: pl.DataFrame, screening: Screening) -> BatchResult:
        """Process a batch without its outliers, and each provisional event by itself."""
        results = self._process_deferred(screening.confirmed_event)
        rows = np.delete(np.arange(events.height), [rejection.index for rejection in screening.rejections])
        restored_keys = list(screening.restored_keys)
        cuts = np.searchsorted(
            rows, [row + offset for row in screening.provisional_rows for offset in (0, 1)]
        )
        for index, part_rows in enumerate(np.split(rows, cuts)):
            if index % 2:
                result = self._process_provisional(events[part_rows], restored_keys)
            elif len(part_rows) or not screening.provisional_rows:
                result = self._process_accepted(events[part_rows])
            else:
                continue
            results.append(_map_rejections(result, part_rows.tolist()))
        removed_keys = [key for key in restored_keys if key not in self.keys]
        withdrawals = self._build_withdrawal(screening.withdrawal, results[0].records)
        return _concatenate([BatchResult(withdrawals, screening.rejections, removed_keys), *results])

    def _build_withdrawal(self, withdrawal: Withdrawal | None, example: pl.DataFrame) -> pl.DataFrame:
        """A row like a silence alert's, with no value and no distributions."""
        if withdrawal is None or "resolved" not in example.columns:
            return example.clear()
        fields = {
            "key": withdrawal.key,
            "time": to_time_series(np.array([withdrawal.time]), self._runner.time_type)[0],
            "n": withdrawal.n,
            "alert": False,
            "firing": withdrawal.is_firing,
            "resolved": join_reasons(*withdrawal.reasons),
        }
        return example.clear(1).with_columns(
            pl.Series(name, [fields[name]], dtype) for name, dtype in example.schema.items() if name in fields
        )

    def _process_provisional(self, event: pl.DataFrame, restored_keys: list[Key]) -> BatchResult:
        key = event["key"].cast(pl.String)[0] if "key" in event.columns else None
        time = float(to_seconds_array(event["time"])[0])
        if self.settings.bucket and self.store.timeline.event_count:
            if not (rejections := find_invalid_amounts(self.store, event)):
                row = event.row(0, named=True)
                names = ("value", "trials", *HISTOGRAM_COLUMNS)
                amounts = {name: row[name] for name in names if row.get(name) is not None}
                self._timestamp_filter.defer_event(key, time, amounts)
            return BatchResult(self.make_empty_records(), rejections, [])
        with suppress(InvalidObservation), self._timestamp_filter.process_provisionally(key, time) as keys:
            result = self._process_accepted(event)
            restored_keys += keys
            if result.rejections:
                raise InvalidObservation(result.rejections[0].reason)
        if not result.rejections and {"reason", "resolved"} <= {*result.records.columns}:
            own_records = result.records.filter(result.records["reason"] != SILENT)
            if own_records.height:
                self._timestamp_filter.record_alerts(*own_records["reason", "resolved"].row(-1))
        return result

    def _process_deferred(self, event: ProvisionalEvent | None) -> list[BatchResult]:
        """Its batch is past, so a rejection has the index 0."""
        if event is None:
            return []
        time = to_time_series(np.array([event.time]), self._runner.time_type)
        events = pl.DataFrame(event.deferred_amounts).with_columns(time, key=pl.lit(event.key, pl.String))
        return [self._process_accepted(events)]

    def _process_accepted(self, events: pl.DataFrame, keys: EncodedKeys | None = None) -> BatchResult:
        """Process events whose times have been screened."""
        if not (self.settings.counter or self.settings.bucket):
            return self._runner.run_batch(events, keys, row_filter=self.row_filter)
        events, rejections = preprocess_events(self.store, events)
        result = self._runner.run_batch(
            events.clear() if self._skips_model else events, row_filter=self.row_filter
        )
        if result.rejections:
            rejections += _map_rejections(result, events[SOURCE_ROW_COLUMN].to_list()).rejections
        return replace(result, rejections=sorted(rejections, key=lambda rejection: rejection.index))

    def _close_buckets(self, time: float, is_end: bool) -> list[BatchResult]:
        """A bucket that the model rejects is reported with the index 0."""
        if not self.settings.bucket:
            return []
        results = self._process_deferred(
            self._timestamp_filter.release_deferred_event(inf if is_end else time)
        )
        events = BucketAggregator(self.store).close_buckets(time, self._runner.time_type, is_end)
        result = self._runner.run_batch(events, row_filter=self.row_filter, ends_incomplete=is_end)
        return [*results, _map_rejections(result, [0] * events.height)]


def _map_rejections(result: BatchResult, rows: list[int]) -> BatchResult:
    """Replace each rejection's index i with rows[i]."""
    return replace(result, rejections=[replace(x, index=rows[x.index]) for x in result.rejections])


def _concatenate(results: list[BatchResult]) -> BatchResult:
    tables = [result.records for result in results if result.records.height] or [results[-1].records]
    rejections = [rejection for result in results for rejection in result.rejections]
    expired_keys = [key for result in results for key in result.expired_keys]
    return BatchResult(
        pl.concat(tables), sorted(rejections, key=lambda rejection: rejection.index), expired_keys
    )
