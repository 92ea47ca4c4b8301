"""Replays a whole file or table."""

import logging
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Unpack

import polars as pl

from stream.core.options import expand_options, get_options, reject_unknown_options
from stream.engine.engine import Engine
from stream.io.options import EventSource, ReplayKeywords
from stream.io.pipeline import BadRowCollector, Pipeline, split_options
from stream.io.readers import EventBatch, InputOptions, read_batches
from stream.updaters.factory import ModelLike, extract_model, uses_timezone
lazy from stream.io.processed_files import PartialLineError, ProcessedFiles
lazy from stream.io.readers.tables import combine_arrays, get_column_timezone
lazy from stream.io.state_file import StateFile, read_model_options

logger = logging.getLogger("stream")


@expand_options
def replay(source: EventSource, model: ModelLike = "auto", **options: Unpack[ReplayKeywords]) -> pl.DataFrame:
    """Process every event of a file, an array or a table, and return one record for each.

    Args:
        source: A path, a binary file, a pandas, Polars or Arrow table, a dict of columns, an array, or an iterable
            of values or dicts.
        model: A model's name, or a model object.

    Raises:
        UsageError: An option or a column name is invalid.
        DataError: A row is bad, and `skip_bad` is not set.

    >>> replay([1, 0, 1], "bernoulli", fields=["posterior.mean"]).unnest("posterior")["mean"].to_list()
    [0.75, 0.5, 0.625]
    """
    reject_unknown_options(options, get_options(ReplayKeywords))
    remaining: dict[str, Any] = dict(options)
    state = remaining.pop("state", None)
    final, alerts_only, skip_bad, again = (
        bool(remaining.pop(name, False)) for name in ("final", "alerts_only", "skip_bad", "again")
    )
    source, model = prepare_source(source, model, remaining, state)
    input_options, settings = split_options(remaining)
    bad_rows = BadRowCollector()
    pipeline = Pipeline(
        model,
        settings,
        on_bad=bad_rows if skip_bad else None,
        alerts_only=alerts_only,
        extra_fields=("key", "value") if final else (),
        resumable=state is not None,
    )
    pipeline.skip_unselected_records(final)
    state_file = None if state is None else StateFile(state, pipeline.engine)
    with closing(ReplayRun(source, input_options, pipeline, state_file, again)) as run:
        tables = list(
            map(pipeline.select_output, collect_final_records(run, pipeline.engine) if final else run)
        )
    if state_file:
        state_file.save()
    bad_rows.log_warning(pipeline.summary)
    return pl.concat([table for table in tables if table.height] or tables[:1], rechunk=False)


def prepare_source(
    source: Any, model: Any, options: dict[str, Any], state: str | os.PathLike[str] | None = None
) -> tuple[Any, Any]:
    """Return the source and the model for a Python call, and leave in `options` those for `split_options`.

    Options that hold arrays become columns of the source, and `timezone` defaults to the time column's zone.
    """
    source = combine_arrays(source, options)
    options["timezone"] = choose_timezone(source, model, options, state)
    return source, extract_model(model, options, options.get("timezone")) if isinstance(model, str) else model


def choose_timezone(
    source: Any, model: Any, options: dict[str, Any], state: str | os.PathLike[str] | None = None
) -> Any:
    """Return the option `timezone`, or else the time column's zone, unless the model object or the state has one."""
    if options.get("timezone") is not None or not isinstance(options.get("time"), str):
        return options.get("timezone")
    timezone = get_column_timezone(source, options["time"])
    if timezone and not isinstance(model, str):
        return timezone if getattr(getattr(model, "traits", None), "timezone", "UTC") == "UTC" else None
    if timezone and state is not None and Path(state).exists() and uses_timezone(model, options):
        return timezone if read_model_options(Path(state)).get("timezone") == timezone else None
    return timezone


class ReplayRun:
    """One pass over a source. Iterating yields at least one table of records, and updates `state_file` in memory.

    Args:
        source: As for `replay`.
        input_options: How to read it.
        pipeline: Processes its events.
        state_file: Records which files have been processed, so that their rows are skipped.
        again: Process the source even if `state_file` has recorded it.
        on_progress: Called after each batch with the fraction read, or None if that is unknown.
    """

    def __init__(
        self,
        source: Any,
        input_options: InputOptions,
        pipeline: Pipeline,
        state_file: StateFile | None = None,
        again: bool = False,
        on_progress: Callable[[float | None], None] = lambda progress: None,
    ) -> None:
        pipeline.validate_input(input_options)
        if state_file:
            state_file.require_same_column_roles(input_options)
        self._source, self._input_options, self._pipeline = source, input_options, pipeline
        self._state_file, self._on_progress = state_file, on_progress
        self._stack = ExitStack()
        self._processed_files: ProcessedFiles | None = None
        self._consumed_bytes: int | None = None  # set when the end of the file is reached
        self.skipped_row_count, self.already_processed = 0, False
        is_file = isinstance(source, str | os.PathLike) and source != "-" and Path(source).is_file()
        # A pipe may block indefinitely, and a user's iterator may be bound to its thread.
        self._can_prefetch = is_file or hasattr(source, "shape")
        if state_file and is_file and os.access(source, os.R_OK):
            with ExitStack() as stack:
                self._source = stack.enter_context(Path(source).open("rb"))
                try:
                    self._find_resume_position(state_file, Path(source), again)
                except PartialLineError:
                    if not state_file.rollback_partial_line():
                        raise
                    logger.info("the last line was incomplete when the state processed it; reading it again")
                    self._find_resume_position(state_file, Path(source), again)
                self._stack = stack.pop_all()

    def _find_resume_position(self, state_file: StateFile, path: Path, again: bool) -> None:
        entries = state_file.metadata.get("files", [])
        self._processed_files = ProcessedFiles(entries, path, self._source, self._input_options)
        if not again:
            self.skipped_row_count, self.already_processed = self._processed_files.count_processed_rows()
        if self.already_processed:
            state_file.keep_rollback_point()
            logger.warning(
                "the state has already processed %r; if these are new events, add --again", str(path)
            )
        elif self.skipped_row_count:
            count = f"{self.skipped_row_count:,}"
            logger.info("the state has already processed the first %s rows; continuing after them", count)

    def __iter__(self) -> Iterator[pl.DataFrame]:
        pipeline, row_count, has_records = self._pipeline, self.skipped_row_count, False
        batches: Iterable[EventBatch] = ()
        if not self.already_processed:
            batches = read_batches(self._source, self._input_options, pipeline.traits, skip_rows=row_count)
        keyed_batches = (
            (batch, pipeline.prefetch_keys(batch)) for batch in pipeline.require_ascending_times(batches)
        )
        iterator = _prefetch(keyed_batches) if self._can_prefetch else keyed_batches
        for batch, keys in self._stack.enter_context(closing(iterator)):
            if batch.unterminated_bytes and not self._accept_last_line(batch, row_count):
                continue
            row_count = max(row_count, batch.row_count)
            if self._processed_files:
                self._processed_files.record_first_event(batch.events)
            for records in pipeline.process_in_chunks(batch, keys):
                has_records = True
                yield records
            self._on_progress(batch.progress)
        self._record_processed_file(row_count)
        records = pipeline.engine.make_empty_records() if self._state_file else pipeline.finish()
        if records.height or not has_records:
            yield records

    def _record_processed_file(self, row_count: int) -> None:
        state_file, files, size = self._state_file, self._processed_files, self._consumed_bytes
        if not state_file or not files or self.already_processed:
            return
        if size is None:
            size = self._source.tell()
            if unterminated_bytes := files.count_unterminated_bytes(size):
                # A line that was read as a comment or a total may be incomplete too.
                state_file.save_rollback_point(files.build_entries(row_count, size - unterminated_bytes))
        state_file.metadata["files"] = files.build_entries(row_count, size)

    def _accept_last_line(self, batch: EventBatch, row_count: int) -> bool:
        """A line without a terminator may be incomplete. If it is a valid row, accept it with a rollback point."""
        state_file, files = self._state_file, self._processed_files
        if not state_file or not files or self._consumed_bytes is not None:
            return True
        self._consumed_bytes = size = self._source.tell()
        if not files.count_unterminated_bytes(size):
            return True
        if batch.row_count == row_count + 1 and batch.bad_rows and batch.bad_rows[0].is_malformed:
            logger.warning("left an incomplete last line for the next run: %s", batch.bad_rows[0].message)
            self._consumed_bytes = size - batch.unterminated_bytes
            return False
        state_file.save_rollback_point(files.build_entries(row_count, size - batch.unterminated_bytes))
        return True

    def close(self) -> None:
        self._stack.close()


def _prefetch[Item](items: Iterator[Item]) -> Generator[Item]:
    """Yield `items`, producing each on another thread while the caller uses the previous one."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(next, items, None)
        while (item := future.result()) is not None:
            future = executor.submit(next, items, None)
            yield item


def collect_final_records(tables: Iterable[pl.DataFrame], engine: Engine) -> Iterator[pl.DataFrame]:
    """Yield one table: a record for each key that only the saved state has, then `collect_last_records`."""
    (last_records,) = collect_last_records(tables)
    last_records = engine.refresh_records(last_records)
    updated_keys = set(last_records["key"]) if last_records.height < len(engine.keys) else engine.keys
    other_keys = [key for key in engine.keys if key not in updated_keys]
    yield pl.concat([engine.describe_keys(other_keys), last_records]) if other_keys else last_records


def collect_last_records(tables: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield one table with each key's last record, in the order of those records."""
    retained: list[pl.DataFrame] = []
    for records in tables:
        retained.append(_keep_last_per_key(records.drop_nulls("value")))
        if sum(table.height for table in retained[1:]) > retained[0].height:
            retained = [_keep_last_per_key(pl.concat(retained))]
    yield _keep_last_per_key(pl.concat(retained))


def _keep_last_per_key(records: pl.DataFrame) -> pl.DataFrame:
    return records[records["key"].is_last_distinct().arg_true()].rechunk()
