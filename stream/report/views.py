"""What a page shows of one key, as JSON values. Reports and the dashboard both send this."""

from collections.abc import Sequence
from math import floor, log10
from typing import Any

import numpy as np
import polars as pl

from stream.core.distribution import Distribution
from stream.core.event import Key
from stream.core.forecast import Forecaster
from stream.core.frozen import Frozen
from stream.distributions.axis import flatten_components
from stream.engine.engine import Engine
from stream.engine.updater_adapter import to_in_place_model
from stream.families.inspection import find_family, get_parameter_names, is_logarithmic
from stream.report.distribution_charts import (
    DistributionChart,
    build_chart,
    build_chart_from_summaries,
    rebuild_distribution,
)
from stream.report.fan import build_fan, position_fan, read_fan
from stream.report.history import COVERAGES, DownsampledHistory, KeyHistory

MAX_OUT_OF_ORDER_FRACTION = 0.1
"""If time runs backwards or stands still for more than this share of events, they are drawn by number."""


class KeyDistributions(Frozen):
    """A key's distributions, where the model or its state is available. The rest are read from the records."""

    prior: Distribution | None = None
    posterior: Distribution | None = None
    predictive: Distribution | None = None
    forecaster: Forecaster | None = None
    """Only if future values are single numbers that need no trials, exposure, sd or features."""

    @classmethod
    def from_engine(cls, engine: Engine, key: Key) -> KeyDistributions:
        model = engine.updater
        prior = model.posterior(model.initial())
        if key not in engine.keys:
            return cls(prior)
        state = engine.get_state(key)
        traits = engine.model.traits
        can_forecast = traits.takes == "number" and not (
            traits.required_covariates or engine.has_seen_covariates
        )
        return cls(
            prior,
            model.posterior(state),
            None if get_covariate_names(model) else model.predictive(state),
            engine.make_forecaster(key) if can_forecast else None,
        )


def get_covariate_names(model: Any) -> list[str]:
    """Which of trials, exposure, sd and features the predictive depends on. The state holds none of them."""
    if model is None or (traits := to_in_place_model(model).traits).takes == "flag":
        return []
    return [name for name in traits.covariates if name != "censored"]


def get_parameter_name(model: Any) -> str:
    """What the posterior is about."""
    if is_logarithmic(model):
        return "mean logarithm"
    family = find_family(model)
    if family:
        return get_parameter_names(family)[0].replace("_", " ")
    return "mean" if model is not None and to_in_place_model(model).traits.component_names else "parameter"


def describe_model(model: Any) -> str | None:
    """The model and its options, in a line."""
    if model is None:
        return None
    # An exposure of 1 is only the default for events that have none.
    options = {
        name: x for name, x in to_in_place_model(model).options.items() if (name, x) != ("exposure", 1.0)
    }
    return " · ".join([str(options.pop("model")), *(_format_option(name, x) for name, x in options.items())])


def _format_option(name: str, value: Any) -> str:
    return name.replace("_", "-") + ("" if value is True else f" {_format_option_value(value)}")


def _format_option_value(option: Any) -> str:
    if isinstance(option, dict):
        return ", ".join(f"{name}={_format_option_value(x)}" for name, x in option.items())
    return f"{option:.6g}" if isinstance(option, float) else str(option)


def describe_fit(engine: Engine) -> dict[str, Any]:
    """How well the model has predicted all the keys together."""
    return {
        "advice": engine.advice,
        "calibration": engine.get_pit_histogram(),
    }


def build_timeline(key_history: KeyHistory, dated: bool) -> tuple[str, pl.DataFrame, pl.DataFrame]:
    """The kind of axis, and the points and marks along it, each with its position `x`."""
    buckets, marks = key_history.buckets, key_history.marks
    timed = _is_usable_time_axis(buckets["time"])
    x = pl.col("time" if timed else "n").cast(pl.Float64)
    times = [
        _estimate_event_time(buckets, row, n) if kind == "changepoint" else time
        for kind, row, n, time in marks.select("kind", "row", "n", "time").iter_rows()
    ]
    band = {
        end: pl.when(pl.col("banded") > 0).then(pl.col(end) / pl.col("banded")) for end in ("low", "high")
    }
    mean = pl.when(pl.col("least").is_not_null()).then(pl.col("total") / pl.col("count"))
    points = buckets.select(pl.col("count", "least", "most", "^estimate.*$"), x=x, mean=mean, **band)
    marks = marks.with_columns(time=pl.Series(times, dtype=pl.Float64)).with_columns(x=x).drop("key", "row")
    return ("date" if dated else "time") if timed else "event", points.sort("x", maintain_order=True), marks


def _is_usable_time_axis(times: pl.Series) -> bool:
    """Whether the times make a readable axis. Those of a batch that was stamped on arrival are all one."""
    if times.len() < 2 or times.has_nulls():
        return False
    max_repeat_count: Any = times.unique_counts().max()
    return bool(
        max((times.diff() < 0.0).sum(), max_repeat_count - 1) <= MAX_OUT_OF_ORDER_FRACTION * times.len()
    )


def _estimate_event_time(buckets: pl.DataFrame, declaring_row: int, n: int) -> float | None:
    """The time of event `n`, searching back from `declaring_row`, since `n` restarts when a key expires."""
    before = np.flatnonzero((buckets["row"] <= declaring_row) & (buckets["n"] <= n))
    around = buckets.slice(int(before[-1]) if len(before) else 0, 2)
    timed = around.height and not around["time"].has_nulls()
    return float(np.interp(n, around["n"], around["time"])) if timed else None


def build_key_view(
    key_history: KeyHistory,
    history: DownsampledHistory,
    distributions: KeyDistributions,
    model: Any = None,
    names: Sequence[str] = (),
    forecast: pl.DataFrame | None = None,
) -> dict[str, Any]:
    """`names` are those of a regression's features, of a vector's components, or of the one value."""
    axis, points, marks = build_timeline(key_history, history.dated)
    buckets, level, quantity = key_history.buckets, history.level, None
    if "features" in get_covariate_names(model):
        names = ["intercept", *names]
    elif len(names) == 1 and history.measure == "value":
        quantity = names[0]
    scored = int(buckets["scored"].sum())
    prior = {"prior": distributions.prior} if distributions.prior else {}
    posterior = distributions.posterior or rebuild_distribution(key_history.last.get("posterior"))
    predictive = distributions.predictive or rebuild_distribution(key_history.last.get("predictive"))
    reference = distributions.posterior or distributions.prior
    family = (
        flatten_components(reference)[0][1].family
        if reference
        else (key_history.last.get("posterior") or {}).get("family")
    )
    fan = None if forecast is None else read_fan(forecast, key_history.key, level)
    if distributions.forecaster and history.measure == "value":
        fan = build_fan(distributions.forecaster, int(buckets["count"].sum()), level)
    return {
        "key": key_history.key,
        "n": key_history.last.get("n", 0),
        "latest": key_history.last.get("time"),
        "first": buckets["n"].first(),
        "alerts": key_history.alerts,
        "level": level,
        "axis": axis,
        "clock": "date" if history.dated else "time",
        "measure": history.measure,
        "quantity": quantity,
        "logarithmic": is_logarithmic(model),
        "parameter": get_parameter_name(model),
        "share": family in ("beta", "dirichlet"),
        "binary": _is_binary(predictive) and points["most"].max() in (0.0, 1.0),
        "discrete": bool(predictive and predictive.discrete),
        "conditional": " and ".join(get_covariate_names(model)) or None,
        "borrowed": history.borrows_bands and (model is None or bool(get_covariate_names(model))),
        "points": _to_column_lists(points),
        "marks": marks.to_dicts(),
        "fan": position_fan(fan, axis, key_history.last.get("n", 0)),
        "posterior": _build_distribution_chart("posterior", posterior, key_history, level, prior, names),
        "predictive": _build_distribution_chart("predictive", predictive, key_history, level, {}, names),
        "scored": scored,
        "coverage": [
            (coverage, int(buckets[f"inside {coverage}"].sum()) / scored) for coverage in COVERAGES if scored
        ],
    }


def _is_binary(predictive: Any) -> bool:
    return bool(predictive and predictive.discrete and predictive.ordered and predictive.quantile(1.0) == 1.0)


def _build_distribution_chart(
    label: str,
    distribution: Distribution | None,
    key_history: KeyHistory,
    level: float,
    background: dict[str, Distribution],
    names: Sequence[str],
) -> DistributionChart:
    summary = key_history.last.get(label)
    if distribution is not None:
        return build_chart({label: distribution}, level, background, names)
    if label in key_history.last and (summary is None or summary.get("low", 0.0) is None):
        return DistributionChart(improper=[label])
    return build_chart_from_summaries({label: summary or {}}, names)


def _to_column_lists(points: pl.DataFrame) -> dict[str, list[Any]]:
    """Values are exact. What is derived is cut to a millionth of its narrowest interval, to save space."""
    if points["count"].max() == 1:
        points = points.drop("count", "most", "mean")
    for names in (["mean", "low", "high"], ["estimate", "estimate_low", "estimate_high"]):
        widths = points[names[2]] - points[names[1]]
        narrowest: Any = widths.filter(widths > 0.0).min()
        if narrowest and 1e-9 < narrowest < 1e300:
            digits = max(6 - floor(log10(narrowest)), 0)
            points = points.with_columns(
                pl.col(name).round(digits) for name in names if name in points.columns
            )
    return points.to_dict(as_series=False)
