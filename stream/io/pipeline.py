"""Feeds batches to an engine and accounts for every row. `replay`, `watch` and Spark all use this."""

import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import polars as pl

from stream.core.errors import DataError, InvalidObservation, UsageError
from stream.core.event import COVARIATE_NAMES
from stream.core.frozen import get_field_values, replace
from stream.core.model import Traits
from stream.core.options import reject_unknown_options
from stream.core.timestamps import get_timezone
from stream.engine.counts import EventCounts
from stream.engine.engine import BatchResult, Engine
from stream.engine.key_encoding import EncodedKeys
from stream.engine.options import SETTING_NAMES, Settings
from stream.io.readers import BadRow, EventBatch, InputOptions

logger = logging.getLogger("stream")

type BadRowHandler = Callable[[BadRow], None] | None

CHUNK_BYTES = 1 << 24
"""The target size of a table of wide records."""

INITIAL_CHUNK_ROWS = 64

ORDER_SAMPLE_ROWS, MIN_DESCENDING_STEPS = 10_000, 4
"""An input is in descending order if no key's time rises in its first rows, and times fall this often."""


def has_wide_records(traits: Traits) -> bool:
    """Whether the size of a record grows with the model's labels or vectors."""
    return traits.takes in ("vector", "label") or "features" in traits.covariates


def split_options(options: dict[str, Any]) -> tuple[InputOptions, Settings]:
    """Parse one flat set of options into those of the reader and those of the engine. None means not given."""
    options = {name: value for name, value in options.items() if value is not None}
    reject_unknown_options(options, (*InputOptions.__struct_fields__, *SETTING_NAMES))
    settings = Settings.parse(**{name: options.pop(name) for name in SETTING_NAMES if name in options})
    input_options = InputOptions.of(**options)
    if settings.counter and isinstance(trials := input_options.trials, float):
        raise UsageError(f"with counter, trials must be a column with a running total, got {trials:g}")
    if settings.counts_rows and input_options.value is None:
        input_options = replace(input_options, value=1.0)
    if not settings.feature_names and input_options.features not in (("features",), ("(features)",)):
        settings = replace(settings, feature_names=input_options.features)
    return input_options, settings


class BadRowCollector:
    """A `BadRowHandler` for the Python API, which logs one warning at the end."""

    first_row: BadRow | None = None

    def __call__(self, row: BadRow) -> None:
        self.first_row = self.first_row or row

    def log_warning(self, summary: str) -> None:
        if self.first_row:
            logger.warning("%s; the first bad row: %s", summary, self.first_row.message)


class Pipeline:
    """An engine, with the handling of bad rows and the selection of output.

    Args:
        model: The model of each key.
        settings: The engine's settings.
        on_bad: Called with each bad row. Without it, the first one raises `DataError`.
        alerts_only: Output only alerts and their resolutions.
        extra_fields: Record fields that the caller reads. `select_output` removes those that the user did not select.
        timezone: Overrides `settings.timezone`.
        resumable: Whether the state must be complete, so that it can be saved.
    """

    def __init__(
        self,
        model: Any,
        settings: Settings,
        *,
        on_bad: BadRowHandler = None,
        alerts_only: bool = False,
        extra_fields: tuple[str, ...] = (),
        timezone: str | None = None,
        resumable: bool = True,
    ) -> None:
        if timezone := timezone or settings.timezone:
            get_timezone(timezone)
            settings = replace(settings, timezone=timezone)
        extra_fields += ("alert", "resolved") if alerts_only else ()
        self.engine = Engine(model, settings, resumable=resumable, extra_fields=extra_fields)
        traits = self.engine.model.traits
        self.traits: Traits = replace(traits, timezone=timezone) if timezone else traits
        self._has_wide_records = has_wide_records(traits) and not self.engine.jit.encodes_labels
        self._on_bad, self._alerts_only = on_bad, alerts_only
        self.accepted_count = self.missing_count = self.bad_count = 0
        self._chunk_rows = INITIAL_CHUNK_ROWS
        self._initial_counts: EventCounts | None = None

    @classmethod
    def for_states(
        cls,
        model: Any,
        input_options: InputOptions,
        on_bad: BadRowHandler,
        timezone: str | None,
        settings: Settings | None = None,
        fields: tuple[str, ...] = ("n",),
    ) -> Pipeline:
        """Build a pipeline for a caller that reads only the keys' states, and at most `fields` of the records."""
        settings = replace(settings or Settings(), fields=fields)
        pipeline = cls(model, settings, on_bad=on_bad, timezone=timezone, resumable=False)
        pipeline.validate_input(input_options)
        return pipeline

    def validate_input(self, input_options: InputOptions) -> None:
        """Check that the input supplies every field that the engine requires, and none that it would ignore."""
        if input_options.time is None and self.engine.requires_time:
            raise UsageError("these options use event time, so name the time column (--time)")
        self.validate_covariates(input_options)

    def validate_covariates(self, input_options: InputOptions) -> None:
        engine = self.engine
        for name in COVARIATE_NAMES:
            is_given = getattr(input_options, name) not in (None, ())
            if is_given and name not in self.traits.accepted_covariates:
                raise UsageError(f"the {engine.model_name} model does not use {name}")
            has_default = name in engine.model.options or (name == "trials" and engine.settings.bucket)
            if name in self.traits.required_covariates and not (is_given or has_default):
                raise UsageError(f"the {engine.model_name} model needs each event's {name} (--{name})")

    def require_ascending_times(self, batches: Iterable[EventBatch]) -> Iterator[EventBatch]:
        """Yield the batches of a whole input, unless its newest rows come first and the results depend on order."""
        settings = self.engine.settings
        needs_check = bool(settings.counter or settings.bucket or self.engine.model_name == "auto")
        for batch in batches:
            if needs_check and "time" in batch.events and batch.events.height:
                needs_check, sample = False, batch.events.head(ORDER_SAMPLE_ROWS)
                step = pl.col("time").to_physical().diff()
                steps = sample.select(step.over("key") if "key" in sample else step).to_series()
                if not (steps > 0).any() and (steps < 0).sum() >= MIN_DESCENDING_STEPS:
                    raise DataError(
                        f"times are in descending order, starting at {sample['time'][0]}; sort the rows oldest first"
                    )
            yield batch

    def skip_unselected_records(self, final: bool) -> None:
        """Build only the records that `final` or `alerts_only` selects, for a caller that reads no others."""
        self.engine.row_filter = "final" if final else "alerts" if self._alerts_only else None

    def process_batch(self, batch: EventBatch, keys: EncodedKeys | None = None) -> pl.DataFrame | None:
        """Process a batch and return its records, or None if it has no events. `keys` is from `prefetch_keys`."""
        self._initial_counts = self._initial_counts or self.engine.counts
        self._add_requested_columns(batch)
        self.missing_count += batch.missing_count
        result = self.engine.process_batch(batch.events, keys) if batch.events.height else None
        rejections = result.rejections if result else []
        self.accepted_count += batch.events.height - len(rejections)
        failures: list[tuple[BadRow, type[DataError]]] = [(row, DataError) for row in batch.bad_rows]
        for rejection in rejections if self._on_bad else rejections[:1]:
            failures.append((batch.to_bad_row(rejection), InvalidObservation))
        for row, error_type in sorted(failures, key=lambda failure: failure[0].line):
            self._report_bad_row(row, error_type)
        return result.records if result else None

    def _add_requested_columns(self, batch: EventBatch) -> None:
        """Supply the record fields `labels` and `row`. A broker's messages have no row index."""
        if "labels" in self.engine.selected_fields:
            batch.add_key_labels()
        if "row" in self.engine.selected_fields and "row" not in batch.events and batch.unit != "message":
            batch.events = batch.events.with_columns(row=pl.Series(batch.get_row_indices()))

    def prefetch_keys(self, batch: EventBatch) -> EncodedKeys | None:
        """Encode the batch's keys. Another thread may call this while an earlier batch is processed."""
        return None if self._has_wide_records else self.engine.prepare_batch(batch.events)

    def process_in_chunks(self, batch: EventBatch, keys: EncodedKeys | None = None) -> Iterator[pl.DataFrame]:
        """Process a batch, and yield its records in tables of about `CHUNK_BYTES` at most."""
        self._add_requested_columns(batch)
        remainder: EventBatch | None = batch
        while remainder:
            chunk, remainder = (
                remainder.split(self._chunk_rows) if self._has_wide_records else (remainder, None)
            )
            if (records := self.process_batch(chunk, keys)) is not None:
                row_count = chunk.events.height
                row_bytes = max(int(records.estimated_size()) // row_count, self.engine.working_bytes_per_row)
                max_rows = 8 * max(row_count, INITIAL_CHUNK_ROWS)
                self._chunk_rows = min(CHUNK_BYTES // (row_bytes + 1) + 1, max_rows)
                yield records

    def tick(self, time: float) -> pl.DataFrame:
        """Advance event time to `time`, and return the resulting records."""
        return self._report_bucket_rejections(self.engine.tick(time))

    def finish(self) -> pl.DataFrame:
        """Close the open buckets at the end of the input. The state must not be continued afterwards."""
        return self._report_bucket_rejections(self.engine.finish())

    def _report_bucket_rejections(self, result: BatchResult) -> pl.DataFrame:
        for rejection in result.rejections:
            self._report_bad_row(BadRow(0, f"a bucket: {rejection.reason}"), InvalidObservation)
        return result.records

    def _report_bad_row(self, row: BadRow, error_type: type[DataError]) -> None:
        if self._on_bad is None:
            raise error_type(row.message)
        self.bad_count += 1
        self._on_bad(row)

    def require_accepted_rows(self) -> None:
        """Raise `DataError` if rows were skipped as bad and none was accepted, as under a wrong option."""
        if self.bad_count and not self.accepted_count:
            raise DataError(f"no row could be used: {self.bad_count:,} bad, {self.missing_count:,} missing")

    def select_output(self, records: pl.DataFrame) -> pl.DataFrame:
        """Return the records and fields that the user selected."""
        if self._alerts_only:
            records = records.filter(pl.col("alert") | pl.col("resolved").is_not_null())
        return self.engine.select_output(records)

    @property
    def summary(self) -> str:
        """One line with the counts of this run."""
        totals = self.engine.counts
        pairs = zip(get_field_values(totals), get_field_values(self._initial_counts or totals), strict=True)
        run = EventCounts(*(total - initial for total, initial in pairs))
        counts = {
            "not scored (the predictive was still improper)": run.unscored * self.engine.computes_scores,
            "missing (skipped)": self.missing_count,
            "bad (skipped)": max(self.bad_count - run.turned_away, 0),
            "late": run.late,
            "discarded for a wrong time": run.discarded,
            "rejected at the key limit": run.turned_away,
            _pluralize("idle key", run.expired) + " expired": run.expired,
            _pluralize("alert", run.alerts): run.alerts,
        }
        details = ", ".join(f"{count:,} {label}" for label, count in counts.items() if count)
        keys = f" over {totals.keys:,} keys" if totals.keys > 1 else ""
        return f"processed {run.events:,} {_pluralize('event', run.events)}{keys}{'; ' if details else ''}{details}"


def _pluralize(noun: str, count: int) -> str:
    return noun if count == 1 else f"{noun}s"
