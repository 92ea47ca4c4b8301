"""The same charts with matplotlib, for notebooks."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
lazy from matplotlib.axes import Axes

from stream.core.distribution import Distribution, DistributionLike
from stream.core.errors import Improper, UsageError
from stream.core.values import format_value
from stream.decisions.results import Comparison
from stream.report.comparison import build_posterior_chart
from stream.report.distribution_charts import DensityCurve, DistributionChart, build_chart
from stream.report.fan import Fan, is_forecast_table, position_fan, read_fan
from stream.report.reports import build_history
from stream.report.views import build_timeline

MAX_LEGEND_ENTRIES = 8
"""With more alerts than this, their reasons would cover the chart."""


def plot(
    subject: pl.DataFrame | Comparison | DistributionLike | Mapping[Any, DistributionLike],
    *,
    key: object = None,
    estimate: bool = False,
    level: float = 0.95,
    forecast: pl.DataFrame | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw records, forecasts, distributions or a comparison with matplotlib, and return the axes.

    Args:
        subject: A table of records or of forecasts, a distribution, a dict of distributions, or a `Comparison`.
        key: The key to draw from a table. The default is the key with the most surprising alerts.
        estimate: Draw a table's posteriors, in place of its values and predictive intervals.
        level: The probability inside the intervals. For a table, it must be that of the records.
        forecast: A result of `get_forecast`, which is drawn as a fan after the records.
        ax: The axes to draw on. The default is a new figure.

    >>> from stream.distributions import Beta
    >>> plot(Beta(2.0, 5.0)).get_ylabel()
    'density'
    """
    try:
        from matplotlib import pyplot
    except ImportError:
        raise UsageError("plot needs matplotlib: pip install 'bayes-stream[plot]'") from None

    def get_axes(width: float) -> Axes:
        if ax is not None:
            return ax
        new_axes: Axes = pyplot.subplots(figsize=(width, 3.6), layout="constrained")[1]
        new_axes.spines[["top", "right"]].set_visible(False)
        return new_axes

    if isinstance(subject, pl.DataFrame) and is_forecast_table(subject):
        first_key = subject["key"].first() if key is None else str(key)
        fan = _require_fan(subject, first_key, level)
        kind = "event" if None in fan["time"] else "date" if subject["time"].dtype.is_temporal() else "time"
        fan_axes = get_axes(9.0)
        _label_history_axes(
            fan_axes, kind, str(first_key or ""), _draw_fan(fan_axes, position_fan(fan, kind, 0), kind)
        )
        return fan_axes
    if isinstance(subject, pl.DataFrame):
        history_plot = _HistoryPlot(subject, key, estimate, level, forecast)
        return history_plot.draw(get_axes(9.0))
    if key is not None or estimate or forecast is not None:
        raise UsageError("key, estimate and forecast are for a table of records")
    if isinstance(subject, Comparison):
        if subject.metric_comparisons:
            raise UsageError("subject has several metrics; plot one item of its by_metric")
        probabilities = {str(arm.key): arm.prob_best for arm in subject if arm.prob_best is not None}
        labels = {name: f"{name}: P(best) = {probability:.4f}" for name, probability in probabilities.items()}
        chart = _require_drawable(build_posterior_chart(subject))
        comparison_axes = _draw_distribution_chart(get_axes(6.4), chart, subject.level, labels)
        direction = "higher" if subject.best == "high" else "lower"
        comparison_axes.set_xlabel(f"{subject.quantity} ({direction} is better)", parse_math=False)
        return comparison_axes
    chart = _require_drawable(build_chart(_to_labelled_distributions(subject), level))
    return _draw_distribution_chart(get_axes(6.4), chart, level, {})


def _to_labelled_distributions(subject: Any) -> dict[str, Distribution]:
    by_label = subject if isinstance(subject, Mapping) else {getattr(subject, "family", ""): subject}
    distributions = {str(label): getattr(item, "distribution", item) for label, item in by_label.items()}
    for item in distributions.values():
        if not isinstance(item, Distribution):
            raise UsageError(
                f"cannot plot a {type(item).__name__}: give the table that stream.replay returns, "
                "a distribution, a dict of distributions, or a comparison"
            )
    return distributions


def _require_drawable(chart: DistributionChart) -> DistributionChart:
    if chart.curves or chart.rows:
        return chart
    if chart.improper:
        raise Improper(f"{format_value(chart.improper[0])} is improper, so it has no density to draw")
    raise UsageError("there is nothing to plot")


def _escape_mathtext(text: str) -> str:
    """Matplotlib would read what lies between dollar signs as a formula."""
    return text.replace("$", r"\$")


def _draw_legend(ax: Axes, entries: list[tuple[Any, str]], **options: Any) -> None:
    ax.legend(
        [handle for handle, _ in entries],
        [_escape_mathtext(text) for _, text in entries],
        frameon=False,
        **options,
    )


def _draw_distribution_chart(
    ax: Axes, chart: DistributionChart, level: float, labels: Mapping[str, str]
) -> Axes:
    entries = [
        (_draw_curve(ax, curve), labels.get(curve.row.label, curve.row.label)) for curve in chart.curves
    ]
    entries += [(ax.plot([], [], linestyle="none")[0], f"{label} (improper)") for label in chart.improper]
    if chart.curves:
        ax.set_ylim(0.0, 1.08 * max(curve.top for curve in chart.curves))
        ax.set_ylabel("probability" if chart.curves[0].discrete else "density")
        ax.set_xlabel(f"the shaded part holds {100 * level:.6g}%")
        ax.margins(x=0.02)
        if chart.curves[0].discrete:
            ax.locator_params(axis="x", integer=True)
    else:
        low, mean, high = np.array([(row.low, row.mean, row.high) for row in chart.rows], float).T
        positions = range(len(chart.rows))
        ax.hlines(positions, low, high, linewidth=5, alpha=0.35)
        ax.plot(mean, positions, "o")
        ax.set_yticks(positions, [_escape_mathtext(row.label) for row in chart.rows])
        ax.set_ylim(len(positions) - 0.5, -0.5)
        omitted_note = f" ({chart.omitted_count:,} more not drawn)" if chart.omitted_count else ""
        ax.set_xlabel(
            ("probability" if np.isnan(low).all() else f"mean and {100 * level:.6g}% interval") + omitted_note
        )
    if entries:
        _draw_legend(ax, entries)
    return ax


def _draw_curve(ax: Axes, curve: DensityCurve) -> Any:
    x, y = np.array(curve.x), np.array(curve.y)
    style = {"marker": "o", "markersize": 4, "drawstyle": "steps-mid", "linewidth": 1} if curve.bars else {}
    (line,) = ax.plot(x, y, **style)  # type: ignore[arg-type]
    inside = (x >= curve.row.low) & (x <= curve.row.high)
    if curve.bars:
        ax.bar(x[inside], y[inside], width=1.0, color=line.get_color(), alpha=0.2)
    else:
        ax.fill_between(x[inside], y[inside], color=line.get_color(), alpha=0.2, linewidth=0)
    return line


def _describe_covariates(predictive: dict[str, Any]) -> str:
    """A band that comes from the record before is for that event's exposure or trials."""
    if predictive.get("family") == "negative-binomial":
        return " at the previous exposure"
    return " for the previous trials" if (predictive.get("params") or {}).get("trials", 1) != 1 else ""


def _require_fan(forecast: pl.DataFrame, key: Any, level: float) -> Fan:
    if (fan := read_fan(forecast, key, level)) is None:
        raise UsageError(
            "the forecast has no rows to draw" + ("" if key is None else f" for the key {format_value(key)}")
        )
    return fan


def _to_axis_values(x: pl.Series, kind: str) -> Any:
    return ((x * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us")) if kind == "date" else x).to_numpy()


def _draw_fan(ax: Axes, fan: Fan | None, kind: str) -> list[tuple[Any, str]]:
    if fan is None:
        return []
    x, (band,) = _to_axis_values(pl.Series(fan["x"], dtype=pl.Float64), kind), fan["bands"]
    area = ax.fill_between(x, band["low"], band["high"], color="C4", alpha=0.25, linewidth=0)
    ax.plot(x, fan["median"], color="C4")
    bottom, top = ax.get_ylim()
    ax.set_ylim(min(bottom, *band["low"]), max(top, *band["high"]))
    return [(area, f"{100 * band['level']:.6g}% forecast")]


def _label_history_axes(ax: Axes, kind: str, title: str, entries: list[tuple[Any, str]]) -> None:
    from matplotlib.dates import ConciseDateFormatter

    if kind == "date":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
    elif kind == "event":
        ax.locator_params(axis="x", integer=True)
    ax.set_xlabel("time (UTC)" if kind == "date" else kind)
    ax.set_title(_escape_mathtext(title), loc="left", fontsize="medium")
    _draw_legend(
        ax, entries, loc="lower right", bbox_to_anchor=(1, 1), ncols=4, fontsize="small", borderaxespad=0
    )


class _HistoryPlot:
    """One key of a table. It is checked before any figure is made, so that an error leaves no empty one."""

    def __init__(
        self, records: pl.DataFrame, key: Any, estimate: bool, level: float, forecast: pl.DataFrame | None
    ) -> None:
        keys = records["key"].n_unique() if "key" in records.columns else 1
        if key is not None:
            records = (
                records.filter(pl.col("key") == str(key)) if "key" in records.columns else records.clear()
            )
        history = build_history(records, level)
        if not (charted := history.get_charted_keys()):
            raise UsageError(
                "the table has no records" + ("" if key is None else f" of the key {format_value(key)}")
            )
        self.kind, self.points, self.marks = build_timeline(charted[0], history.dated)
        self.estimate, self.level, self.measure = estimate, level, history.measure
        self.band = ("estimate_low", "estimate_high") if estimate else ("low", "high")
        if all(
            self.points[name].is_null().all() for name in ("estimate" if estimate else "least", *self.band)
        ):
            required_fields = "posterior of one number" if estimate else "value, predictive or surprise"
            raise UsageError(f"the records hold no {required_fields} to draw")
        self.assumption = (
            _describe_covariates(charted[0].last.get("predictive") or {}) if history.borrows_bands else ""
        )
        fan = None if forecast is None else _require_fan(forecast, charted[0].key, level)
        self.fan = position_fan(fan, self.kind, charted[0].last.get("n", 0))
        others = f" (one of {keys:,} keys; choose with key=)" if key is None and keys > 1 else ""
        self.title = (charted[0].key or "") + others

    def _get_x_values(self, frame: pl.DataFrame) -> Any:
        return _to_axis_values(frame["x"], self.kind)

    def draw(self, ax: Axes) -> Axes:
        points, x = self.points, self._get_x_values(self.points)
        if self.estimate:
            entries: list[tuple[Any, str]] = [
                (ax.plot(x, points["estimate"], color="C0")[0], "posterior mean")
            ]
        elif points["count"].max() == 1:
            size = 5 if points.height < 200 else 2
            entries = [(ax.plot(x, points["least"], ".", color="0.2", markersize=size)[0], self.measure)]
        else:
            ranges = ax.vlines(x, points["least"], points["most"], color="0.65", linewidth=0.8, zorder=0)
            entries = [(ranges, f"least to greatest {self.measure}")]
        low, high = (points[name] for name in self.band)
        bottom, top = ax.get_ylim()
        band = ax.fill_between(x, low, high, color="C0", alpha=0.25, linewidth=0)
        meaning = "interval" if self.estimate else f"predicted{self.assumption}"
        entries.append((band, f"{100 * self.level:.6g}% {meaning}"))
        if low.count() and high.count():  # the first bands are vague, and would flatten the rest
            ends: Any = low.quantile(0.1), high.quantile(0.9)
            margin = 0.05 * (ends[1] - ends[0])
            ax.set_ylim(min(bottom, ends[0] - margin), max(top, ends[1] + margin))
        entries += _draw_fan(ax, self.fan, self.kind) + self._draw_marks(ax)
        _label_history_axes(ax, self.kind, self.title, entries)
        return ax

    def _draw_marks(self, ax: Axes) -> list[tuple[Any, str]]:
        entries: list[tuple[Any, str]] = []
        full_height: dict[str, Any] = {
            "ymin": 0,
            "ymax": 1,
            "transform": ax.get_xaxis_transform(),
            "linewidth": 1,
        }
        alerts, changes = (self.marks.filter(kind=kind).drop_nulls("x") for kind in ("alert", "changepoint"))
        if changes.height:
            lines = ax.vlines(self._get_x_values(changes), color="C1", linestyle="--", **full_height)
            entries.append((lines, "changepoint"))
        if alerts.height:
            x = self._get_x_values(alerts)
            handle: Any = ax.vlines(x, color="C3", alpha=0.3, **full_height)
            if not self.estimate:
                (handle,) = ax.plot(x, alerts["value"], "o", color="C3", markersize=5, zorder=4)
            entries.append((handle, "alert"))
            text_style: dict[str, Any] = {
                "color": "C3",
                "fontsize": "small",
                "rotation": 90,
                "ha": "right",
                "va": "top",
            }
            text_style["bbox"] = {"color": ax.get_facecolor(), "alpha": 0.75, "pad": 0.0}
            for position, reason in (
                zip(x, alerts["reason"], strict=True) if alerts.height <= MAX_LEGEND_ENTRIES else ()
            ):
                ax.text(
                    position,
                    0.98,
                    _escape_mathtext(reason or ""),
                    transform=ax.get_xaxis_transform(),
                    **text_style,
                )
        return entries
