"""Counts of skipped rows, accumulated from the executors on the driver."""

import logging
from dataclasses import dataclass, field

from pyspark import Accumulator, AccumulatorParam
from pyspark.sql import SparkSession

from stream.core.errors import DataError, UsageError

log = logging.getLogger("stream")


@dataclass
class Tally:
    """Counts of skipped rows. They are updated as tasks finish, so a retried task counts twice."""

    missing: int = 0
    bad: int = 0
    example: str | None = None
    """The error message of one bad row."""

    _on_driver: bool = field(default=True, repr=False, compare=False, kw_only=True)


class _TallyAccumulatorParam(AccumulatorParam[Tally]):
    def zero(self, value: Tally) -> Tally:
        return Tally(_on_driver=False)

    def addInPlace(self, value1: Tally, value2: Tally) -> Tally:
        value1.missing += value2.missing
        value1.bad += value2.bad
        value1.example = value1.example or value2.example
        if value1._on_driver and value2.bad:
            log.warning("%s bad (skipped) so far; one of them: %s", f"{value1.bad:,}", value2.example)
        return value1


@dataclass(frozen=True)
class RowErrorHandler:
    """Handles missing and bad rows on an executor."""

    skip_bad: bool
    accumulator: Accumulator[Tally] | None = None

    @classmethod
    def create(cls, session: SparkSession, skip_bad: bool, tally: Tally | None) -> RowErrorHandler:
        has_accumulators = hasattr(session, "sparkContext")  # false on Spark Connect
        if tally and not has_accumulators:
            raise UsageError("tally needs accumulators, which Spark Connect lacks; use skip_bad without it")
        if has_accumulators and (skip_bad or tally):
            return cls(skip_bad, session.sparkContext.accumulator(tally or Tally(), _TallyAccumulatorParam()))
        if skip_bad:
            log.warning(
                "bad rows will be skipped without being counted, since Spark Connect has no accumulators"
            )
        return cls(skip_bad)

    def count_missing(self, count: int) -> None:
        if self.accumulator:
            self.accumulator.add(Tally(missing=count))

    def handle_bad_row(self, message: str) -> None:
        if not self.skip_bad:
            raise DataError(f"{message}; skip_bad=True skips such rows")
        if self.accumulator:
            self.accumulator.add(Tally(bad=1, example=message))
