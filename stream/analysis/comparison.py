"""Comparing the arms of a log, a table, an experiment or a running engine."""

import io
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from math import inf
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import polars as pl

from stream.analysis.arm_reader import ArmReader, add_table_to_arms
from stream.analysis.options import AnalysisKeywords, parse_source_options
from stream.core.distribution import Distribution
from stream.core.errors import UsageError
from stream.core.family import Family
from stream.core.frozen import Frozen, replace
from stream.core.model import Traits
from stream.core.options import expand_options, get_options, reject_unknown_options
from stream.core.values import format_value
from stream.decisions import posterior_comparison
from stream.decisions.arm_analysis import ArmAnalysis
from stream.decisions.experiment import Experiment, ExperimentSnapshot, require_comparable
from stream.decisions.model_checks import find_calibration_misfit
from stream.decisions.options import (
    ComparisonKeywords,
    ComparisonSettings,
    parse_arm_name,
    parse_settings,
    split_list,
)
from stream.decisions.results import Comparison, combine_metrics
from stream.decisions.sample_ratio import check_sample_ratio, count_assigned_units
from stream.decisions.samples import ArmData, get_samples
from stream.engine.monitor import Monitor
from stream.engine.state_access import StateAccessor
from stream.families.inspection import find_family
from stream.io.pipeline import BadRowCollector, BadRowHandler
from stream.io.readers import InputOptions, read_batches
from stream.updaters.factory import ModelLike


class CompareKeywords(ComparisonKeywords, AnalysisKeywords):
    """The keywords of `stream.compare`."""


@expand_options
def compare(
    source: Any,
    model: ModelLike | None = None,
    *,
    level: float = 0.95,
    **options: Unpack[CompareKeywords],
) -> Comparison:
    """Compare arms, and decide for each whether it is better or worse than the baseline.

    The decisions are anytime-valid: they may be read after every event. docs/decisions.md describes the methods.

    Args:
        source: A file or a table, as for `replay`, whose `key` column names the arms. Or a mapping from each
            arm's name to its values; a `Monitor`, whose keys are the arms; an `Experiment`; or posteriors by arm,
            which give no decision.
        model: A model with one main parameter, or its name. By default there is none, and the values may have any
            distribution.
        level: The probability of the intervals. The probability of any wrong decision is at most 1 - `level`.

    >>> table = {"arm": ["old", "new"], "sales": [120, 190], "visits": [1000, 1000]}
    >>> compare(table, value="sales", trials="visits", key="arm", baseline="old")["new"].decision
    'better'
    """
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    reject_unknown_options(given, get_options(CompareKeywords))
    comparison_options = {name: given.pop(name) for name in get_options(ComparisonKeywords) if name in given}
    if isinstance(source, Monitor | Experiment) or _has_posteriors(source):
        if unused := [*given, *["model"] * (model is not None)]:
            raise UsageError(f"{unused[0]} applies to a file or a table, not to a {type(source).__name__}")
        return _compare_live_source(source, level, comparison_options)
    if _has_samples(source, given):
        source, given["key"] = _stack_samples(source), "key"
    timezone, skip_bad = given.pop("timezone", None), given.pop("skip_bad", False)
    source, model, input_options = parse_source_options(source, model, given, timezone)
    bad_rows = BadRowCollector()
    comparison, summary = compare_source(
        source,
        model,
        input_options,
        level,
        comparison_options,
        bad_rows if skip_bad else None,
        timezone,
    )
    bad_rows.log_warning(summary)
    return comparison


def _has_posteriors(source: Any) -> bool:
    return isinstance(source, Mapping) and any(
        isinstance(value, Distribution | float | int) or hasattr(value, "distribution")
        for value in source.values()
    )


def _has_samples(source: Any, options: Mapping[str, Any]) -> bool:
    """Whether `source` maps arms to their values. One with text in it is a table whose `key` was not named."""
    if not isinstance(source, Mapping) or {"key", "value"} & {*options, *source}:
        return False
    return not any(isinstance(first, str) for values in source.values() for first in np.ravel(values)[:1])


def _stack_samples(samples: Mapping[Any, Any]) -> dict[str, Any]:
    """Return the table of `key` and `value` that holds each arm's values, which may differ in number."""
    arrays = [np.ravel(values) for values in samples.values()]
    keys = np.repeat([parse_arm_name(key, "key") for key in samples], [len(array) for array in arrays])
    return {"key": keys, "value": np.concatenate(arrays) if arrays else []}


def _compare_live_source(source: Any, level: float, options: dict[str, Any]) -> Comparison:
    (settings,) = parse_settings(level, **options)
    if isinstance(source, Experiment):
        if options or level != 0.95:
            raise UsageError("an Experiment has its own options; pass them to its constructor")
        return source.compare()
    if isinstance(source, Monitor):
        if settings.shares:
            raise UsageError(
                "shares requires a file, a table or an Experiment: a Monitor keeps no traffic totals"
            )
        with source.lock:
            arms = read_engine_arms(StateAccessor(source.store))
        return arms.compare(settings)
    if options.get("statistic") == "parameter":
        del options["statistic"]
    if unused := options.keys() - {"best", "baseline"}:
        raise UsageError(f"{min(unused)} requires data, not only posteriors")
    return posterior_comparison.compare(
        source, best=settings.best, level=level, baseline=options.get("baseline")
    )


def compare_source(
    source: Any,
    model: Any,
    input_options: InputOptions,
    level: float,
    options: Mapping[str, Any],
    on_bad: BadRowHandler,
    timezone: str | None,
    max_lift_arm_count: float = inf,
) -> tuple[Comparison, str]:
    """Return the comparison of each value column of a file or a table, and a sentence on what was read.

    Each column is read in a pass of its own, so that a missing or bad cell costs only that metric its row. Without
    a key column, the value columns are the arms of one metric.
    """
    metrics: Sequence[str | None] = input_options.get_column_names("value") or (None,)
    if input_options.key is None:
        if len(metrics) < 2:
            raise UsageError("key must name the column that says which arm a row belongs to (--key)")
        metrics = (None,)
    open_source = _make_rereadable(source) if len(metrics) > 1 else lambda: source
    if len(metrics) > 1:
        metrics = _resolve_value_columns(open_source(), input_options)
    comparisons, summaries = [], []
    for settings in parse_settings(level, metrics, **options):
        require_comparable(model, settings)
        metric_options = replace(
            input_options,
            value=settings.metric or input_options.value,
            success=_select_success_labels(input_options.success, settings.metric, metrics),
        )
        reader = ArmReader(model, metric_options, settings, on_bad, timezone)
        snapshot = ExperimentSnapshot(settings, reader.read(open_source()))
        comparisons.append(
            Experiment.from_snapshot(model, snapshot).compare(lifts=len(snapshot.arms) <= max_lift_arm_count)
        )
        skipped = {"missing": reader.missing_count, "bad": reader.bad_count}
        summaries.append(
            f"compared {sum(arm.event_count for arm in snapshot.arms.values()):,} events in {len(snapshot.arms):,} arms"
            + (f" on {settings.metric!r}" if len(metrics) > 1 else "")
            + "".join(f"; {count:,} {kind} (skipped)" for kind, count in skipped.items() if count)
        )
    return combine_metrics(comparisons), "; ".join(summaries)


def _select_success_labels(
    success: str | None, metric: str | None, metrics: Sequence[str | None]
) -> str | None:
    """Return the success labels of `metric`. Among several metrics, each label names its column.

    A bare label would also turn a column of measurements into zeros, in which no arm is worse.
    """
    if success is None or len(metrics) == 1:
        return success
    items = [item.partition("=") for item in split_list(success)]
    if not all(column in metrics and label for column, _, label in items):
        raise UsageError(
            "with several value columns, success must list COLUMN=LABEL, such as status=5xx, "
            f"for columns among {format_value(list(metrics))}, got {format_value(success)}"
        )
    return ",".join(label for column, _, label in items if column == metric) or None


def _make_rereadable(source: Any) -> Callable[[], Any]:
    """Return a function that gives `source` from its start each time. A pipe or an iterator is held in memory."""
    if isinstance(source, str) and source == "-":
        data = sys.stdin.buffer.read()
    elif isinstance(source, str | os.PathLike) and Path(source).is_fifo():
        data = Path(source).read_bytes()
    elif isinstance(source, io.BufferedIOBase | io.RawIOBase):
        data = source.read()
    else:
        table = list(source) if isinstance(source, Iterator) and not isinstance(source, io.IOBase) else source
        return lambda: table
    return lambda: io.BytesIO(data)


def _resolve_value_columns(source: Any, input_options: InputOptions) -> Sequence[str]:
    """Return the value columns as the header spells them, since one column's name may contain a comma."""
    names = input_options.get_column_names("value")
    batches: Any = read_batches(
        source, replace(input_options, success=None), Traits("numbers", takes="vector")
    )
    with closing(batches):
        return next((batch.column_names.get("value", names) for batch in batches), names)


class EngineArms(Frozen):
    """A copy of what an engine knows about its keys, which can be compared while the engine continues.

    Attributes:
        misfit: How the engine's calibration counts contradict the model.
    """

    model: Any
    arms: dict[str, ArmData]
    misfit: str | None

    def compare(
        self,
        settings: ComparisonSettings,
        events: pl.DataFrame | None = None,
        use_model: bool = True,
        lifts: bool = True,
    ) -> Comparison:
        """Compare the keys as arms.

        Args:
            settings: The parsed options.
            events: The `key` and `value` of the engine's events, or of the most recent ones, if they were kept.
            use_model: False ignores the model and its states, and requires `events`.
            lifts: False omits the credible intervals `difference` and `lift`.
        """
        if settings.covariates:
            raise UsageError(
                "covariates require a table, an Experiment or POST /compare: a stream's events have none"
            )
        model, arms, sampled_fraction = self.model if use_model else None, self.arms, 1.0
        if find_family(model):
            require_comparable(model, settings)
        elif model is None and events is None and arms:
            raise UsageError(
                "a comparison without a model requires retained numeric events, and there are none"
            )
        misfit = self.misfit if isinstance(model, Family) and events is None else None
        if events is not None and (model is None or isinstance(model, Family)):
            event_counts = {key: arm.event_count for key, arm in arms.items()}
            # Older events of a key that was deleted or has expired are not part of its current state.
            age = pl.len().over("key") - pl.int_range(pl.len()).over("key")
            events = events.filter(
                age <= pl.col("key").replace_strict(event_counts, default=0, return_dtype=pl.Int64)
            )
            sampled = {key: ArmData(0, arm.state) for key, arm in arms.items()}
            add_table_to_arms(sampled, events, model, settings)
            arms = {key: replace(arm, sample=sampled[key].sample) for key, arm in arms.items()}
            sampled_fraction = events.height / sum(event_counts.values()) if events.height else 1.0
        comparison = ArmAnalysis(model, arms, settings, misfit, sampled_fraction).build_comparison(lifts)
        if settings.shares is None or not arms:  # keys are often hosts or regions, with no intended split
            return comparison
        units = (
            count_assigned_units(arms)
            if get_samples(arms)
            else {key: x.event_count for key, x in arms.items()}
        )
        return replace(comparison, sample_ratio=check_sample_ratio(units, settings.shares))


def read_engine_arms(engine: StateAccessor) -> EngineArms:
    """Return the state, as of the engine's present time, of every key but the null one."""
    posterior_comparison.check_arm_count(len(engine.keys))
    keys = sorted(key for key in engine.keys if key is not None)
    arms = {key: ArmData(engine.get_event_count(key), engine.get_state(key)) for key in keys}
    misfit = find_calibration_misfit(engine.model_name, engine.get_calibration_counts())
    if misfit is None and (advice := engine.advice):
        misfit = advice[0].lower() + advice[1:].rstrip(".")
    return EngineArms(engine.updater, arms, misfit)
