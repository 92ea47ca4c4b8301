"""The durability model of `watch`: checkpoints of the state, the source's position and the outputs together."""

import logging
from collections.abc import Callable, Sequence
from contextlib import closing
from math import inf

import polars as pl

from stream.connectors.dead_letters import DeadLetterQueue
from stream.connectors.outputs import Output
from stream.connectors.retry import CancellationToken
from stream.connectors.source import PollResult, Source, SourceConfig
from stream.connectors.source_loop import SourceLoop
from stream.connectors.timer import PeriodicTimer
from stream.connectors.watermark import IdleWatermarkGenerator
from stream.core.errors import UsageError
from stream.core.timestamps import MIN_UNIX_SECONDS
from stream.io.pipeline import Pipeline
from stream.io.readers import BadRow
from stream.io.state_file import StateFile

log = logging.getLogger("stream")

CHECKPOINT_INTERVAL_SECONDS = 1.0
CHECKPOINT_TIME_FRACTION = 0.01
"""A checkpoint pauses processing and writes every key. Its interval grows to stay within this fraction of the time."""

PIPE_CHECKPOINT_TIME_FRACTION = 0.05
"""The fraction for a source that is not replayable, where a crash loses the events since the last checkpoint."""

TICK_INTERVAL_SECONDS = 0.2
TICK_TIME_FRACTION = 0.1
ADVICE_INTERVAL_SECONDS = 1.0


class WatchRunner:
    """A `PollResultHandler` that takes checkpoints between poll results.

    Args:
        source: The input, with its position restored.
        config: The configuration that `source` was opened with.
        pipeline: Processes the events.
        bad_rows: The list to which `pipeline` appends its bad rows.
        dead_letters: Receives those rows.
        outputs: Receive the records.
        state_file: Where checkpoints are saved, if anywhere.
        cancellation: Stops the run after a final checkpoint.
    """

    commits_immediately = False

    def __init__(
        self,
        source: Source,
        config: SourceConfig,
        pipeline: Pipeline,
        bad_rows: list[BadRow],
        dead_letters: DeadLetterQueue,
        outputs: Sequence[Output],
        state_file: StateFile | None,
        cancellation: CancellationToken,
    ) -> None:
        self._source, self._pipeline, self._engine = source, pipeline, pipeline.engine
        self._bad_rows, self._dead_letters = bad_rows, dead_letters
        self._outputs, self._state_file, self._cancellation = outputs, state_file, cancellation
        self._engine.jit.mode = "background"
        self._loop = SourceLoop(source, self._engine, dead_letters, cancellation)
        # The engine learns that times are plain seconds only from an event, so it cannot tick before one.
        saved_watermark = self._engine.watermark if self._engine.watermark >= MIN_UNIX_SECONDS else -inf
        self._watermarks = IdleWatermarkGenerator(
            config.settings, saved_watermark, config.uses_ingestion_time
        )
        self._checkpoint_timer = PeriodicTimer(
            CHECKPOINT_INTERVAL_SECONDS,
            CHECKPOINT_TIME_FRACTION if source.is_replayable else PIPE_CHECKPOINT_TIME_FRACTION,
        )
        self._tick_timer = PeriodicTimer(TICK_INTERVAL_SECONDS, TICK_TIME_FRACTION)
        self._advice_timer = PeriodicTimer(ADVICE_INTERVAL_SECONDS)
        self._position: object = None
        self._last_tick_time = -inf
        self._has_started = self._is_dirty = self._has_broken_pipe = self._has_logged_advice = False

    def run(self) -> Exception | None:
        """Run until the input ends or the run is cancelled. Return a failure that left the state consistent."""
        with closing(self._loop):
            failure = self._loop.run(self)
            if self._loop.prefetcher.has_ended:
                self._engine.jit.detach_compiler()
                self._write_records(
                    self._engine.make_empty_records() if self._state_file else self._pipeline.finish()
                )
                self._report_bad_rows(PollResult())
            if failure and (self._loop.field_error or not self._has_started):
                raise failure
            if self._loop.field_error and self._state_file:
                raise UsageError(f"{self._loop.field_error}; the state has not been changed")
            self._save_checkpoint(is_final=True)
        if self._has_broken_pipe:
            raise BrokenPipeError
        self._log_advice()
        return failure or next((output.failure for output in self._outputs if output.failure), None)

    def process_result(self, result: PollResult) -> None:
        self._save_initial_checkpoint()
        self._is_dirty = True
        for batch in result.batches:
            for records in self._pipeline.process_in_chunks(batch):
                if records.height:
                    self._write_records(records)
        if any(batch.events.height for batch in result.batches):
            self._watermarks.observe_event_time(self._engine.watermark, result.polled_at)
        if self._state_file and result.position is not None:
            self._position = result.position
            self._source.store_position(self._state_file.metadata, result.position)
        self._report_bad_rows(result)

    def run_periodic_tasks(self, result: PollResult) -> None:
        self._call_outputs(lambda output: output.observe_poll(result))
        if self._engine.settings.needs_time and self._tick_timer.is_due:
            self._advance_watermark(self._get_watermark(result))
        if self._advice_timer.is_due:
            self._log_advice()
        is_checkpoint_due = result.requires_checkpoint or self._checkpoint_timer.is_due
        if self._is_dirty and is_checkpoint_due and not self._loop.field_error:
            self._save_checkpoint()

    def _get_watermark(self, result: PollResult) -> float:
        if result.lag or result.is_last:
            return -inf
        if result.watermark is not None:
            return result.watermark
        is_connected = result.is_idle or bool(result.batches)
        return self._watermarks.generate_watermark(result.is_idle, result.polled_at) if is_connected else -inf

    def _advance_watermark(self, watermark: float) -> None:
        settings, key_count = self._engine.settings, len(self._engine.keys)
        if watermark <= self._last_tick_time:
            return
        grid = self._engine.bucket_grid
        if settings.tracks_idleness or grid.get_indices(watermark) > grid.get_indices(self._last_tick_time):
            self._save_initial_checkpoint()
            with self._tick_timer.measure_task():
                records, self._last_tick_time = self._pipeline.tick(watermark), watermark
            self._is_dirty |= bool(records.height) or key_count != len(self._engine.keys)
            self._report_bad_rows(PollResult())
            if records.height:
                self._write_records(records)

    def _report_bad_rows(self, result: PollResult) -> None:
        self._loop.report_bad_rows(self._bad_rows, result)
        self._bad_rows.clear()

    def _write_records(self, records: pl.DataFrame) -> None:
        selected = self._pipeline.select_output(records)
        self._call_outputs(lambda output: output.write(records, selected))

    def _call_outputs(self, call: Callable[[Output], None]) -> None:
        """A broken pipe removes its output and cancels the run, so the state and the other outputs stay complete."""
        for output in self._outputs:
            try:
                call(output)
            except BrokenPipeError:
                self._outputs = [other for other in self._outputs if other is not output]
                self._has_broken_pipe = True
                self._cancellation.cancel()

    def _log_advice(self) -> None:
        self._advice_timer.restart()
        if not self._has_logged_advice and (advice := self._engine.advice):
            self._has_logged_advice = True
            log.info("%s", advice)

    def _save_initial_checkpoint(self) -> None:
        """Record the outputs' lengths before the first change, so that they can be truncated after a crash."""
        state_file = self._state_file
        if not self._has_started and state_file and (state_file.path.exists() or not self._loop.field_error):
            self._save_checkpoint()
        self._has_started = True

    def _save_checkpoint(self, is_final: bool = False) -> None:
        """Flush the outputs first: the saved state must never be ahead of them."""
        with self._checkpoint_timer.measure_task():
            if self._state_file or is_final:
                self._call_outputs(lambda output: output.flush(is_final))
            if self._state_file:
                self._dead_letters.checkpoint(is_final)
                self._state_file.save()
                if self._position is not None:
                    self._source.commit_position(self._position)
        self._is_dirty = False
