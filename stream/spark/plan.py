"""The execution plan that the driver sends to executors, and the per-partition processor."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from stream.core.errors import UsageError
from stream.core.model import InPlaceModel
from stream.engine.options import Settings
from stream.io.pipeline import Pipeline
from stream.io.readers import BadRow, EventBatch
from stream.io.readers.input_options import ROLES
from stream.spark.arrow import CHUNK_ROWS, Tables
from stream.spark.reader import ORDER, SparkEventReader, describe_bad_row
from stream.spark.tally import RowErrorHandler
from stream.updaters.factory import model as build_model


@dataclass(frozen=True)
class ExecutionPlan:
    model: Any
    """A result of `make_portable`."""

    settings: Settings
    reader: SparkEventReader
    row_error_handler: RowErrorHandler
    alerts_only: bool = False
    final: bool = False

    def read_events(self, tables: Tables) -> Tables:
        return self.reader.read_events(tables, self.row_error_handler)

    def make_empty_events(self) -> pl.DataFrame:
        return select_event_columns(pl.DataFrame(schema=self.reader.schema))

    def get_record_schema(self) -> pl.Schema:
        """Also validates the options, so that errors are raised on the driver."""
        pipeline = PartitionProcessor(self).pipeline
        pipeline.validate_covariates(self.reader.columns)
        return pipeline.select_output(pipeline.engine.process_batch(self.make_empty_events()).records).schema


class PartitionProcessor:
    """One engine, which processes a subset of the keys."""

    def __init__(self, plan: ExecutionPlan, resumable: bool = False) -> None:
        self._plan = plan
        self._events = plan.make_empty_events()
        self.pipeline = Pipeline(
            _build_from_options(plan.model) if isinstance(plan.model, dict) else plan.model,
            plan.settings,
            on_bad=self._handle_bad_row,
            alerts_only=plan.alerts_only,
            extra_fields=("key", "value") if plan.final else (),
            resumable=resumable,
        )
        self.engine = self.pipeline.engine

    def process_events(self, events: pl.DataFrame) -> Tables:
        """Yield the records of sorted events, before `Pipeline.select_output`."""
        for self._events in events.iter_slices(CHUNK_ROWS):
            rows, names = self._events.height, self._plan.reader.names
            lines = range(1, rows + 1)
            batch = EventBatch(
                select_event_columns(self._events), [], lines, range(0), rows, "row", names, lambda _: None
            )
            if (records := self.pipeline.process_batch(batch)) is not None:
                yield records

    def _handle_bad_row(self, row: BadRow) -> None:
        reader = self._plan.reader
        if not row.line:  # a bucket that was closed at the end of the input
            return self._plan.row_error_handler.handle_bad_row(row.message)
        event = self._events.row(row.line - 1, named=True)
        identity = {"key": event["key"]} if "key" in reader.names else {}
        if reader.order:
            identity[reader.order] = event[ORDER if ORDER in event else "time"]
        return self._plan.row_error_handler.handle_bad_row(describe_bad_row(row, identity))


def select_event_columns(events: pl.DataFrame) -> pl.DataFrame:
    """The events without their hash and ordering columns."""
    return events.select(name for name in ROLES if name in events.columns)


def make_portable(model: Any) -> Any:
    """The model's options if they rebuild it. Otherwise the model itself, which Spark serializes like a UDF."""
    try:
        return (
            model.options
            if isinstance(model, InPlaceModel) and _is_same_model(_build_from_options(model.options), model)
            else model
        )
    except UsageError:
        return model


def _build_from_options(options: dict[str, Any]) -> Any:
    return build_model(
        options["model"], **{name: value for name, value in options.items() if name != "model"}
    )


def _is_same_model(rebuilt: InPlaceModel, model: InPlaceModel) -> bool:
    return type(rebuilt) is type(model) and rebuilt.options == model.options
