"""Reading the arms of one metric from a log or a table."""

from collections import Counter
from math import nan
from typing import Any

import numpy as np
import polars as pl

from stream.core.errors import DataError, InvalidObservation, UsageError
from stream.core.event import COVARIATE_NAMES, MAX_MAGNITUDE
from stream.core.frozen import replace
from stream.core.rejection import Rejection
from stream.decisions.experiment import (
    MODEL_FREE_TRAITS,
    is_valid_without_model,
    make_model_free_rejection,
    update_sample,
)
from stream.decisions.options import ComparisonSettings
from stream.decisions.posterior_comparison import check_arm_count
from stream.decisions.sample_ratio import describe_unplanned_arm
from stream.decisions.samples import ArmData, EventColumns
from stream.io.pipeline import BadRowHandler, Pipeline
from stream.io.readers import BadRow, EventBatch, InputOptions, read_batches

BUFFERED_ROWS_PER_ARM = 512
"""Batches are buffered until they average this many rows for each arm, because each arm costs a fixed overhead."""

MIN_EMPTY_ARM_ROWS = 10
"""A key whose every value is missing is an arm from this many rows up. A note below a table has fewer."""


class ArmReader:
    """Reads a whole source into each arm's model state and sample summary.

    A row without an arm counts as missing. A row whose arm is not in `settings.shares` is bad.
    """

    def __init__(
        self,
        model: Any,
        input_options: InputOptions,
        settings: ComparisonSettings,
        on_bad: BadRowHandler,
        timezone: str | None,
    ) -> None:
        self._model, self._settings, self._on_bad = model, settings, on_bad
        self._bad_lines: list[int] = []
        self._pipeline: Pipeline | None = None
        if model is None:
            covariates = tuple(
                name for name in COVARIATE_NAMES if getattr(input_options, name) not in (None, ())
            )
            if unsupported := [name for name in covariates if name not in MODEL_FREE_TRAITS.covariates]:
                raise UsageError(f"{unsupported[0]} requires a model that uses it")
            self._traits = replace(MODEL_FREE_TRAITS, covariates=covariates, timezone=timezone or "UTC")
        else:
            self._pipeline = Pipeline.for_states(model, input_options, on_bad and self._skip_row, timezone)
            self._traits = self._pipeline.traits
        # The reader has one role for a list of numeric columns, and no comparable model uses it.
        self._input_options = replace(input_options, features=settings.covariates)
        self._arms = dict.fromkeys(settings.shares or (), ArmData())
        self.missing_count = self.bad_count = 0

    def read(self, source: Any) -> dict[str, ArmData]:
        """Return the data of each arm, in the order of the arms' names."""
        buffered: list[pl.DataFrame] = []
        missing_counts = Counter[str]()
        for batch in read_batches(source, self._input_options, self._traits):
            if batch.missing_keys is not None and not self._settings.shares:
                missing_counts.update(dict(batch.missing_keys.drop_nulls().value_counts().iter_rows()))
            if (events := self._accept_events(batch)).height:
                buffered.append(events)
            if buffered and sum(map(len, buffered)) >= BUFFERED_ROWS_PER_ARM * len(self._arms):
                self._summarize(buffered)
        self._summarize(buffered)
        for key, count in missing_counts.items():
            if count >= MIN_EMPTY_ARM_ROWS:
                self._arms.setdefault(key, ArmData())
        check_arm_count(len(self._arms))
        if len(self._arms) < 2:
            raise DataError(f"a comparison needs two arms or more, but the input has {len(self._arms)}")
        engine = self._pipeline and self._pipeline.engine
        return {
            key: replace(arm, state=engine and engine.get_state(key))
            for key, arm in sorted(self._arms.items())
        }

    def _accept_events(self, batch: EventBatch) -> pl.DataFrame:
        """Report the batch's bad rows, update the model's states, and return the events that were accepted."""
        self.missing_count += batch.missing_count
        if batch.events.height:
            self._reject_invalid_events(batch)
        events = batch.events
        if self._pipeline is None:
            for row in batch.bad_rows:
                if self._on_bad is None:
                    raise InvalidObservation(row.message)
                self._skip_row(row)
        else:
            batch.events = events.drop("features", strict=False)
            self._pipeline.process_batch(batch)
            if self._bad_lines and events.height:
                events = events.filter(~np.isin(batch.lines, self._bad_lines))
        self._bad_lines.clear()
        return events

    def _reject_invalid_events(self, batch: EventBatch) -> None:
        if "key" not in batch.events:  # the value columns were one column whose name has a comma
            raise UsageError("key must name the column that says which arm a row belongs to (--key)")
        if batch.events["key"].has_nulls():
            has_key = batch.events["key"].is_not_null().to_numpy()
            self.missing_count += int((~has_key).sum())
            batch.events, batch.lines = batch.events.filter(has_key), np.asarray(batch.lines)[has_key]
        if shares := self._settings.shares:
            keys = batch.events["key"].cast(pl.String)
            indexes = (~keys.is_in(list(shares))).arg_true().to_list()
            batch.reject_events(
                [Rejection(i, describe_unplanned_arm(keys[i], shares), field="key") for i in indexes]
            )
        if self._settings.covariates:
            is_too_large = (np.abs(batch.events["features"].to_numpy()) > MAX_MAGNITUDE).any(axis=1)
            reason = f"a covariate must be finite and at most {MAX_MAGNITUDE:g} in magnitude"
            batch.reject_events(
                [Rejection(i, reason, field="features") for i in np.flatnonzero(is_too_large).tolist()]
            )
        if self._model is None:
            defaults = {"value": nan, "weight": 1.0, "trials": nan, "exposure": nan}
            columns = [
                batch.events[name].to_numpy() if name in batch.events else np.float64(default)
                for name, default in defaults.items()
            ]
            with np.errstate(invalid="ignore"):
                indexes = np.flatnonzero(~is_valid_without_model(*columns)).tolist()
            rows = np.broadcast_arrays(*columns)
            batch.reject_events([make_model_free_rejection(i, *(row[i] for row in rows)) for i in indexes])

    def _skip_row(self, row: BadRow) -> None:
        assert self._on_bad is not None
        self.bad_count += 1
        self._bad_lines.append(row.line)
        self._on_bad(row)

    def _summarize(self, buffered: list[pl.DataFrame]) -> None:
        if buffered:
            add_table_to_arms(self._arms, pl.concat(buffered), self._model, self._settings)
            buffered.clear()


def add_table_to_arms(
    arms: dict[str, ArmData], events: pl.DataFrame, model: Any, settings: ComparisonSettings
) -> None:
    """Add accepted `events`, whose covariates are in the column `features`, to the arms that their keys name."""
    check_arm_count(events["key"].n_unique())
    for (key,), table in (
        events.drop("time", strict=False).partition_by("key", include_key=False, as_dict=True).items()
    ):
        columns = {
            "covariates" if column.name == "features" else column.name: column.to_numpy() for column in table
        }
        columns.pop("sd", None)
        if "censored" in columns:
            columns["censored"] = table["censored"].cast(pl.Boolean).fill_null(False).to_numpy()
        arm = arms.get(str(key), ArmData())
        sample = update_sample(arm.sample, EventColumns(**columns), model, settings)
        arms[str(key)] = replace(arm, event_count=arm.event_count + table.height, sample=sample)
    check_arm_count(len(arms))
