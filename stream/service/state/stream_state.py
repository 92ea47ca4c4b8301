"""A stream's engine, with the record history and active alerts derived from its output."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby, islice, repeat
from math import inf
from sqlite3 import Connection
from time import thread_time
from typing import NamedTuple

import msgspec
import polars as pl

from stream.connectors.episodes import Episode, EpisodeChange, EpisodeTracker
from stream.core.event import Key
from stream.core.frozen import replace
from stream.engine.alerts.reasons import SILENT
from stream.engine.counts import EventCounts
from stream.engine.engine import BatchResult, Engine
from stream.engine.jit.policy import CompileMode
from stream.engine.time_columns import cast_times
from stream.service.decoding.event_table import EventSchema, get_event_schema
from stream.service.limits import MAX_BUCKETS_PER_TICK
from stream.service.mutes import MuteMatcher
from stream.service.state.active_alerts import ActiveAlerts
from stream.service.state.archive import ID_COLUMN
from stream.service.state.history import MIN_PAGE_ROWS, RecordHistory, RecordPage, split_chunks
from stream.service.state.mute_filter import MuteFilter
from stream.service.state.recent_samples import RecentSamples
from stream.service.state.record_schema import conform_records
from stream.service.storage import log, snapshots
from stream.service.storage.log import Change, DeleteKeys, Resume, SetMutes, Tick
from stream.service.storage.options import StreamOptions

REQUIRED_FIELDS = (
    "key",
    "time",
    "n",
    "value",
    "weight",
    "alert",
    "reason",
    "severity",
    "resolved",
    "expected",
)
"""Fields that the service reads, whether or not the stream publishes them."""

SCHEMA_SECTION, LATEST_SECTION, ARCHIVE_SECTION, SAMPLES_SECTION = "shape", "latest", "archive", "samples"
"""Section names in a stored snapshot."""

BATCH_OVERHEAD_SECONDS = 0.0007
"""Approximate fixed cost of a batch, which recovery avoids by merging small batches."""


def create_engine(options: StreamOptions, compile_mode: CompileMode = False) -> Engine:
    settings, model = options.build_settings(), options.build_model()
    extra_fields = list(REQUIRED_FIELDS)
    # Comparisons read the events back from the history.
    extra_fields += [name for name in ("trials", "exposure", "censored") if name in model.traits.covariates]
    # Charts need `forecast` here: the previous record's predictive assumed other covariates or another time.
    if settings.fields is None and (model.traits.covariates or options.season):
        extra_fields.append("forecast")
    return Engine(model, settings, compile=compile_mode, extra_fields=tuple(extra_fields))


class ReadView(NamedTuple):
    """An immutable view of a stream at one point in its log."""

    history: RecordHistory
    counts: EventCounts
    watermark: float


class StreamState:
    """The result of applying a stream's log entries in order. Not thread-safe."""

    def __init__(self, options: StreamOptions, history_limit: int, compile_mode: CompileMode = False) -> None:
        self.options, self._history_limit = options, history_limit
        self.engine = create_engine(options, compile_mode)
        self.has_preprocessing = bool(options.counter or options.bucket)
        """If true, a rejected event can still change state, by moving a counter's baseline or closing a bucket."""

        self.active_alerts = ActiveAlerts()
        self.episodes = EpisodeTracker(self.engine)
        self.episode_changes: list[tuple[int | None, EpisodeChange]] = []
        """The changes to announce since this list was last cleared, each with the id of its record, if it has one."""

        self.mute_filter = MuteFilter(self.engine)
        self.recent_samples = RecentSamples()
        self.history = RecordHistory()
        self.event_schema: EventSchema = {}
        self.resume_buckets: dict[Key, float] = {}
        """For each key with an open bucket at shutdown, the index of the bucket in which the service restarted."""

        self.processing_seconds = self.recovery_seconds = 0.0
        """Total processing time, and the part of it that a recovery would repeat."""

        # With expiry or preprocessing, results at `max_keys` depend on the batch boundaries.
        self._can_merge_batches = not (self.has_preprocessing or self.engine.settings.tracks_idleness)

    def apply(self, change: Change) -> BatchResult:
        start_time = thread_time()
        if isinstance(change, DeleteKeys):
            self.engine.delete_keys(change.keys)
            result = BatchResult(pl.DataFrame(), [], change.keys)
        elif isinstance(change, Tick):
            result = self.engine.tick(change.time)
        elif isinstance(change, Resume):
            self.engine.resume_at(change.time)
            result = BatchResult(pl.DataFrame(), [], [])
        elif isinstance(change, SetMutes):
            self.mute_filter.set_matchers(msgspec.convert(change.matchers, list[MuteMatcher]))
            result = BatchResult(pl.DataFrame(), [], [])
        else:
            self.mute_filter.observe_labels(change)
            result = self.engine.process_batch(change)
            if self.options.metric_name:
                self.recent_samples.add_samples(change)
            if "time" not in self.event_schema:
                self._update_event_schema(change, result)
        if result.records.height:
            first_id, changes = self.history.last_id + 1, self.episodes.update(result.records)
            self.active_alerts.update(result.records, changes, self.episodes.by_key)
            changes = self.mute_filter.filter_changes(changes)
            self.episode_changes += [(first_id + change.row_index, change) for change in changes]
        changes = self.mute_filter.filter_changes(self.episodes.delete_keys(result.expired_keys))
        changes += self.mute_filter.update_withheld(self.episodes)
        self.episode_changes += [(None, change) for change in changes]
        self.active_alerts.delete_keys(result.expired_keys)
        self.history = self.history.append_records(result.records).delete_keys(result.expired_keys)
        elapsed_seconds = thread_time() - start_time
        self.processing_seconds += elapsed_seconds
        self.recovery_seconds += (
            max(elapsed_seconds - BATCH_OVERHEAD_SECONDS, elapsed_seconds / 10)
            if self._can_merge_batches
            else elapsed_seconds
        )
        return result

    def _update_event_schema(self, events: pl.DataFrame, result: BatchResult) -> None:
        """The first accepted event fixes the schema, but a time of 0 leaves the kind of the times open."""
        if len(result.rejections) < events.height or self.engine.has_preprocessor_state:
            self.event_schema = get_event_schema(events)
            self.history = self.history.cast_times(events.schema["time"])
        elif self.event_schema:  # a rejected event must not change the engine's type of time
            self.engine.process_batch(events.clear().with_columns(time=pl.Series(dtype=pl.Float64)))

    def limit_tick(self, tick: Tick) -> Tick:
        """Shorten `tick` to close about MAX_BUCKETS_PER_TICK buckets. Later ticks close the rest."""
        if not (open_buckets := self.engine.get_open_buckets()):
            return tick
        last_bucket = min(open_buckets.values()) + max(MAX_BUCKETS_PER_TICK // len(open_buckets), 1)
        return Tick(
            min(
                tick.time,
                float(self.engine.bucket_grid.get_start_times(last_bucket)) + self.engine.settings.bucket / 2,
            )
        )

    @property
    def watermark(self) -> float:
        return self.engine.watermark

    def select_output(self, records: pl.DataFrame) -> pl.DataFrame:
        """Remove the fields that were added for the service's own use. By default, add the keys' labels."""
        if not records.height:
            return records
        output = self.engine.select_output(records)
        adds_labels = self.options.fields is None and self.engine.has_any_labels
        return self.engine.add_labels(output) if adds_labels else output

    @property
    def read_view(self) -> ReadView:
        return ReadView(self.history, self.engine.counts, self.watermark)

    @property
    def needs_compaction(self) -> bool:
        return self.history.needs_compaction(self._history_limit)

    def compact_history(self, publish: Callable[[RecordHistory], None] = lambda _: None) -> None:
        """Pass each intermediate history to `publish`, so that other holders release the previous one."""
        for history in self.history.compact_incrementally(self._history_limit):
            self.history = history
            publish(history)

    def get_snapshot_content(self, after_id: int) -> snapshots.SnapshotContent:
        """Serialize a compacted state, for a store that already has the records up to `after_id`.

        The content's iterables may be consumed while processing continues.
        """
        metadata = {
            "alarms": self.active_alerts.to_snapshot(),
            "episodes": self.episodes.to_builtin(),
            "mutes": self.mute_filter.to_builtin(),
        }
        latest, history = self.history.latest, replace(self.history, latest=None)
        sections = [(snapshots.STATE_SECTION, self.engine.serialize({"service": metadata}))]
        if self.event_schema:
            sections.append((SCHEMA_SECTION, log.encode_frame(pl.DataFrame(schema=self.event_schema))))
        if self.options.metric_name:
            sections.append((SAMPLES_SECTION, log.encode_frame(self.recent_samples.to_frame())))
        if history.archive is not None:
            sections.append((ARCHIVE_SECTION, log.encode_frame(history.archive)))
        latest_parts = log.encode_frames_incrementally([] if latest is None else split_chunks(latest))
        parts = chain(iter(sections), zip(repeat(LATEST_SECTION), latest_parts))
        first_id = history.pages[0].first_id if history.pages else history.last_id + 1
        cursors = range(max(after_id, first_id - 1), history.last_id, MIN_PAGE_ROWS)
        pages = (history.read_page(cursor, MIN_PAGE_ROWS) for cursor in cursors)
        encoded_pages = ((page.first_id, page.last_id, log.encode_frame(page.records)) for page in pages)
        return snapshots.SnapshotContent(parts, encoded_pages, range(first_id, history.last_id + 1))

    def recover(self, connection: Connection, stream_id: int) -> None:
        """Load the stream's latest snapshot into this new state, and apply the log entries after it."""
        snapshot = snapshots.get_latest_snapshot(connection, stream_id)
        if snapshot:
            self._restore(connection, stream_id, snapshot)
        after_id = snapshot.entry_id if snapshot else 0
        changes: Iterable[Change] = (
            change for _, change in log.read_changes(connection, stream_id, after_id)
        )
        for change in _merge_small_batches(changes, self) if self._can_merge_batches else changes:
            self.apply(change)
            self.episode_changes.clear()
            if self.needs_compaction:
                self.compact_history()

    def _get_version_1_episodes(self) -> list[tuple[Key, Episode]]:
        """Version 1 stored no episodes. Its firing rules and silences are still open, with an unknown start."""
        keys = [key for key in self.active_alerts.active_keys if key in self.engine.keys]
        silences = [(key, Episode(SILENT)) for key in keys if self.active_alerts.by_key[key].reason == SILENT]
        return silences + [
            (key, Episode(rule.text, is_rule=True))
            for key, bitmask in zip(keys, self.engine.get_firing_rules(keys), strict=True)
            for index, rule in enumerate(self.engine.settings.rules)
            if bitmask >> index & 1
        ]

    def _restore(self, connection: Connection, stream_id: int, snapshot: snapshots.StoredSnapshot) -> None:
        def read_frame(name: str) -> pl.DataFrame | None:
            data = snapshots.read_section(connection, snapshot, name)
            return log.decode_frame(data) if data else None

        saved = self.engine.restore(snapshots.read_section(connection, snapshot, snapshots.STATE_SECTION))
        metadata = saved["service"]
        self.active_alerts = ActiveAlerts(metadata["alarms"])
        self.episodes = EpisodeTracker(
            self.engine,
            metadata["episodes"] if "episodes" in metadata else self._get_version_1_episodes(),
        )
        if self.engine.settings.silence == inf:  # the option was removed, so no record would resolve these
            self.episodes.remove_reason(SILENT)
        # The rules may have changed.
        self.active_alerts.remove_resolved(list(self.active_alerts.active_keys), self.episodes.by_key)
        if "mutes" in metadata:
            self.mute_filter = MuteFilter(self.engine, metadata["mutes"])
        self.recent_samples = RecentSamples(read_frame(SAMPLES_SECTION))
        if (empty_events := read_frame(SCHEMA_SECTION)) is None:
            return
        self.event_schema = dict(empty_events.schema)
        # This also sets the engine's time type.
        empty_events = pl.DataFrame(schema={"time": pl.Float64()} | self.event_schema)
        schema = self.engine.process_batch(empty_events).records.schema
        stored = snapshots.read_pages(connection, stream_id, snapshot)
        pages = tuple(
            RecordPage(first_id, conform_records(cast_times(log.decode_frame(data), schema["time"]), schema))
            for first_id, data in stored
        )
        last_id = snapshot.last_record_id
        latest = conform_records(read_frame(LATEST_SECTION), schema)
        if (archive := read_frame(ARCHIVE_SECTION)) is not None:
            archive = conform_records(archive, schema).with_columns(archive[ID_COLUMN])
        self.history = RecordHistory(last_id, pages, 0, latest, last_id, archive=archive)


def _merge_small_batches(changes: Iterable[Change], state: StreamState) -> Iterator[Change]:
    """Concatenate consecutive small tables that have the same columns."""

    def get_columns(change: Change) -> tuple[list[str], pl.DataType] | None:
        return (
            (change.columns, change["time"].dtype)
            if isinstance(change, pl.DataFrame) and change.height < MIN_PAGE_ROWS
            else None
        )

    for common_columns, run in groupby(changes, get_columns):
        if common_columns is None:
            yield from run
        while tables := [table for table in islice(run, 200) if isinstance(table, pl.DataFrame)]:
            merged = pl.concat(tables, rechunk=True)
            has_mutes = state.mute_filter.matchers or state.mute_filter.withheld
            yield from tables if has_mutes or state.engine.depends_on_lookahead(merged) else [merged]
