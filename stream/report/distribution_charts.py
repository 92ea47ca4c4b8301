"""Distributions as points to draw. Every number comes from the distribution's own methods."""

from collections.abc import Mapping, Sequence
from math import ceil, inf, isfinite
from typing import Any

import numpy as np

from stream import distributions
from stream.core.distribution import Distribution
from stream.core.frozen import Frozen
from stream.distributions.categorical import Categorical
from stream.distributions.numerics import exp_or_inf

GRID_POINT_COUNT = 120
MAX_BAR_COUNT = 80
MAX_INTERVAL_ROWS = 12

MAX_WIDTH_RATIO = 6.0
"""A background curve is drawn in full if that widens the axis by no more than this factor."""

_BY_PARAMS = {
    (cls.family, cls.__struct_fields__): cls
    for cls in vars(distributions).values()
    if isinstance(cls, type) and hasattr(cls, "family") and issubclass(cls, Distribution)
}


class IntervalRow(Frozen):
    """A mean and its interval. What is unknown is None or NaN."""

    label: str
    mean: float | None
    low: float | None
    high: float | None


class DensityCurve(Frozen):
    """A density, or with `discrete` the mass at integers: at all of them in its range if `bars`."""

    row: IntervalRow
    x: list[float]
    y: list[float]
    discrete: bool
    bars: bool
    top: float
    """The y-axis limit for this curve, which is finite even where the density is not."""


class DistributionChart(Frozen):
    """Curves where there are any to draw, and otherwise rows."""

    curves: Sequence[DensityCurve] = ()
    rows: Sequence[IntervalRow] = ()
    omitted_count: int = 0
    """The number of rows left out."""

    improper: Sequence[str] = ()


def rebuild_distribution(summary: Mapping[str, Any] | None) -> Distribution | None:
    """The distribution behind a record's posterior or predictive, if its parameters determine it."""
    params = (summary or {}).get("params") or {}
    cls = _BY_PARAMS.get(((summary or {}).get("family", ""), tuple(params)))
    return cls(**params) if cls and all(isinstance(x, float) for x in params.values()) else None


def build_chart(
    focus: Mapping[str, Distribution],
    level: float,
    background: Mapping[str, Distribution] | None = None,
    names: Sequence[str] = (),
) -> DistributionChart:
    """The axis suits `focus`. The `background`, such as a prior, is drawn only where it has a curve."""
    all_distributions = {**(background or {}), **focus}
    improper = [label for label, item in all_distributions.items() if not item.proper]
    proper = {label: item for label, item in all_distributions.items() if item.proper}
    ranges = {label: _compute_range(item, level) for label, item in proper.items() if item.ordered}
    if all(label in ranges and isfinite(sum(ranges[label])) for label in focus if label in proper):
        ranges = {label: value_range for label, value_range in ranges.items() if isfinite(sum(value_range))}
        grid = _build_grid(ranges, [label for label in focus if label in ranges] or list(ranges))
        # Shading stops at the interval's ends, and under heavy tails the peak is narrow.
        levels = (level, 0.02, 0.1, 0.25, 0.4, 0.6)
        ends = (float(end) for label in ranges for item in levels for end in proper[label].interval(item))
        grid = sorted({*grid, *(end for end in ends if grid[0] < end < grid[-1])})
        curves = [_build_curve(label, proper[label], ranges[label], grid, level) for label in ranges]
        if all(0.0 < curve.top < inf for curve in curves if curve.row.label in focus):
            return DistributionChart(curves, improper=improper)
    summaries = {
        label: _summarize_distribution(item, level) for label, item in focus.items() if label in proper
    }
    return build_chart_from_summaries(summaries, names, improper)


def build_chart_from_summaries(
    summaries: Mapping[str, Mapping[str, Any]], names: Sequence[str] = (), improper: Sequence[str] = ()
) -> DistributionChart:
    """A row for each number, component or label of `mean`, `low` and `high`. Labels are sorted by probability."""
    rows, omitted_count = [], 0
    for label, summary in summaries.items():
        mean, low, high = (
            _name_components(summary.get(part), label, names) for part in ("mean", "low", "high")
        )
        order = list(mean | low)
        if _has_labels(summary.get("mean")):
            order.sort(key=lambda name: -(mean[name] or 0.0))
        for name in order[:MAX_INTERVAL_ROWS]:
            row_label = name if len(summaries) == 1 or name == label else f"{label}: {name}"
            rows.append(IntervalRow(row_label, mean.get(name), low.get(name), high.get(name)))
        omitted_count += len(order[MAX_INTERVAL_ROWS:])
    return DistributionChart(rows=rows, omitted_count=omitted_count, improper=improper)


def _summarize_distribution(distribution: Distribution, level: float) -> dict[str, Any]:
    if isinstance(getattr(distribution, "heaviest", distribution), Categorical):
        return {"mean": distribution.mean}  # the quantiles of a 0/1 indicator are uninformative
    low, high = distribution.interval(level)
    return {"mean": distribution.mean, "low": low, "high": high}


def _has_labels(value: Any) -> bool:
    return isinstance(value, dict) or (
        isinstance(value, list) and any(isinstance(x, dict) for x in value[:1])
    )


def _name_components(value: Any, label: str, names: Sequence[str]) -> dict[str, Any]:
    if value is None:
        return {}
    if _has_labels(value):
        pairs = value.items() if isinstance(value, dict) else ((x["label"], x["value"]) for x in value)
        return {name: None if x is None else float(x) for name, x in pairs}
    numbers = np.asarray(value, float).tolist()
    if not isinstance(numbers, list):
        return {label: numbers}
    if len(set(names)) != len(numbers):
        names = [f"[{index}]" for index in range(len(numbers))]
    return dict(zip(names, numbers, strict=True))


def _compute_range(distribution: Distribution, level: float) -> tuple[float, float]:
    """Nearly all the probability, but under heavy tails only a little more than the interval."""
    (low, high), (far_low, far_high) = distribution.interval(max(level, 0.9)), distribution.bounds(2e-4)
    margin = 0.45 * (high - low) + 2.0 * distribution.discrete
    return float(max(far_low, low - margin)), float(min(far_high, high + margin))


def _build_grid(ranges: Mapping[str, tuple[float, float]], focus: Sequence[str]) -> list[float]:
    """One grid for all the curves, with enough points under each."""
    if not ranges:
        return []
    start, end = min(ranges[label][0] for label in focus), max(ranges[label][1] for label in focus)
    fully_visible = [
        (low, high)
        for low, high in ranges.values()
        if max(high, end) - min(low, start) <= MAX_WIDTH_RATIO * (end - start)
    ]
    start, end = min(fully_visible)[0], max(high for _, high in fully_visible)
    narrow = [(low, high) for low, high in fully_visible if high - low < 0.5 * (end - start)]
    points = [
        np.linspace(start, end, GRID_POINT_COUNT),
        *(np.linspace(*value_range, GRID_POINT_COUNT // 2) for value_range in narrow),
    ]
    grid: list[float] = np.unique(np.concatenate(points)).tolist()
    return grid


def _build_curve(
    label: str, distribution: Distribution, value_range: tuple[float, float], grid: list[float], level: float
) -> DensityCurve:
    step = 0
    if distribution.discrete:
        first = float(ceil(value_range[0]))
        step = (
            1 if value_range[1] - first < MAX_BAR_COUNT else ceil((value_range[1] - first) / GRID_POINT_COUNT)
        )
        grid = [first + step * index for index in range(int((value_range[1] - first) // step) + 1)]
    heights = [exp_or_inf(distribution.log_density(x)) for x in grid]
    top, support = max(heights), [height for height in heights if height > 0.0]
    if not distribution.discrete and top in (*support[:1], *support[-1:]):  # it may diverge at a boundary
        top = min(top, 4.0 * exp_or_inf(distribution.log_density(distribution.median)))
    row = IntervalRow(label, float(distribution.mean), *map(float, distribution.interval(level)))
    return DensityCurve(
        row, grid, heights, distribution.discrete, step == 1 and len(grid) <= MAX_BAR_COUNT, top
    )
