"""Numbers by label in tables of records, where each cell is a list of (label, value) pairs.

The row loop of a model of labels is interpreted. It therefore only stores each row's distribution, and the
statistics are computed afterwards, for the labels of all rows at once.
"""

from itertools import chain
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream.distributions.categorical import Categorical, Indicators, LabelDirichlet
from stream.distributions.dirichlet import Dirichlet
from stream.distributions.numerics.vector_ops import view_vector
from stream.engine.jit.background import CompilationTarget
from stream.engine.jit.policy import JitPolicy
from stream.engine.records.columns import SummaryColumns
from stream.engine.records.output_block import OutputBlock

LABEL_VALUES_DTYPE = pl.List(pl.Struct({"label": pl.String, "value": pl.Float64}))
STATISTIC_NAMES = ("mean", "sd", "low", "high", "median")

DEFERRED_TYPES = {"posterior": LabelDirichlet, "predictive": Categorical}

SECONDS_PER_LABEL_INTERVAL = 2e-5
"""The approximate cost in Python."""


def has_labels(dtype: Any) -> bool:
    """Return whether a column of this type holds numbers by label."""
    if isinstance(dtype, pl.Struct):
        return any(has_labels(field.dtype) for field in dtype.fields)
    return bool(dtype == LABEL_VALUES_DTYPE)


class DeferredSummaryColumns(SummaryColumns):
    """Stores the distribution itself, in the column `mean`."""

    def write_summary(self, output: Any, row: int, distribution: Any, tail: float) -> None:
        output[self.mean, row] = distribution


class LabelEntries:
    """The labels and values of many dicts, concatenated."""

    def __init__(self, dicts: list[dict[str, float]]) -> None:
        self.sizes = np.fromiter(map(len, dicts), np.int64, len(dicts))
        self.labels = pl.Series(list(chain.from_iterable(dicts)), dtype=pl.String)
        self.values = np.fromiter(chain.from_iterable(map(dict.values, dicts)), float, len(self.labels))

    def group_by_dict(self, **columns: NDArray[np.float64]) -> pl.DataFrame:
        """Convert columns with one number per entry to columns with one list of pairs per dict."""
        pairs = {
            name: pl.DataFrame({"label": self.labels, "value": numbers}, nan_to_null=True).to_struct()
            for name, numbers in columns.items()
        }
        row = pl.Series(np.repeat(np.arange(len(self.sizes)), self.sizes)).set_sorted()
        lists = pl.DataFrame({"row": row, **pairs}).group_by("row", maintain_order=True).all().drop("row")
        if self.sizes.all():
            return lists
        indices = np.where(self.sizes > 0, np.cumsum(self.sizes > 0) - 1, lists.height)
        empty_row = pl.DataFrame({name: pl.Series([[]], dtype=LABEL_VALUES_DTYPE) for name in columns})
        return lists.vstack(empty_row)[indices]


def build_label_column(column: int, block: OutputBlock) -> pl.Series:
    """Convert a column of dicts. A row that was not written is null."""
    is_written = np.array([isinstance(cell, dict) for cell in block[column]], bool)
    entries = LabelEntries(block[column, is_written].tolist())
    lists = entries.group_by_dict(pairs=np.where(np.isfinite(entries.values), entries.values, np.nan))[
        "pairs"
    ]
    return lists.gather(pl.Series(np.cumsum(is_written) - 1).set(pl.Series(~is_written), None))


class LabelSummarizer:
    """Computes the parameters and the selected statistics of the distributions in one block."""

    def __init__(self, tail: float, jit: JitPolicy) -> None:
        self._tail, self._jit = tail, jit
        self._cache: tuple[list[LabelDirichlet], LabelEntries] | None = None

    def summarize(self, distributions: list[Any], field_name: str, parts: set[str]) -> dict[str, pl.Series]:
        """Return a series for each parameter, and for each statistic in `parts`."""
        if field_name == "posterior":
            return self._summarize_posteriors(distributions, parts)
        return self._summarize_predictives(distributions, parts)

    def _get_entries(self, dirichlets: list[LabelDirichlet]) -> LabelEntries:
        """Cached, because a row's posterior and predictive nearly always have the same concentrations."""
        if self._cache is None or self._cache[0] != dirichlets:
            self._cache = dirichlets, LabelEntries([dirichlet.outcomes for dirichlet in dirichlets])
        return self._cache[1]

    def _summarize_posteriors(
        self, posteriors: list[LabelDirichlet], parts: set[str]
    ) -> dict[str, pl.Series]:
        entries = self._get_entries(posteriors)
        columns = self._compute_statistics(entries, parts) if parts.intersection(STATISTIC_NAMES) else {}
        series = entries.group_by_dict(alpha=entries.values, **columns).to_dict()
        unseen = pl.Series([posterior.unseen for posterior in posteriors], dtype=pl.Float64)
        seen_count = pl.lit(pl.Series(entries.sizes) - (unseen > 0.0))
        return series | {"alpha": series["alpha"].list.head(seen_count), "unseen": unseen}

    def _compute_statistics(self, entries: LabelEntries, parts: set[str]) -> dict[str, NDArray[np.float64]]:
        statistics = np.empty((len(STATISTIC_NAMES), len(entries.values)))
        needs_bounds, needs_median = bool(parts & {"low", "high"}), "median" in parts
        arguments = entries.values, entries.sizes, self._tail, needs_bounds, needs_median, statistics
        pending_seconds = (
            len(entries.values) * SECONDS_PER_LABEL_INTERVAL * (0.1 + needs_bounds + needs_median)
        )
        if len(entries.sizes) and (compiled := self._jit.get_compiled_function(pending_seconds)):
            compiled.bind(arguments)()
        else:
            _summarize_dirichlets(*arguments)
            self._jit.add_interpreted_time(pending_seconds)
        return {name: row for name, row in zip(STATISTIC_NAMES, statistics, strict=True) if name in parts}

    def _summarize_predictives(self, predictives: list[Categorical], parts: set[str]) -> dict[str, pl.Series]:
        entries = self._get_entries([predictive.dirichlet for predictive in predictives])
        totals = np.repeat([predictive.dirichlet.total for predictive in predictives], entries.sizes)
        indicators = Indicators(entries.values / totals)
        levels = {"low": self._tail, "high": 1.0 - self._tail, "median": 0.5}
        quantiles = {name: indicators.quantile(level) for name, level in levels.items() if name in parts}
        series = entries.group_by_dict(mean=indicators.mean, sd=indicators.sd, **quantiles).to_dict()
        return series | {"probabilities": series["mean"]}


def _summarize_dirichlets(
    alpha: Any, sizes: Any, tail: float, needs_bounds: bool, needs_median: bool, statistics: Any
) -> None:
    """Fill one row of `statistics` per STATISTIC_NAMES, for Dirichlets whose concentrations are concatenated."""
    start = 0
    for size in sizes:
        dirichlet = Dirichlet(view_vector(alpha[start : start + size]))
        mean = dirichlet.mean
        for index, marginal in enumerate(dirichlet.components):
            entry = start + index
            statistics[0, entry], statistics[1, entry] = mean[index], marginal.sd
            if needs_bounds:
                statistics[2, entry], statistics[3, entry] = marginal.bounds(tail)
            if needs_median:
                statistics[4, entry] = marginal.quantile(0.5)
        start += size


def _make_example_arguments() -> tuple[Any, ...]:
    return np.zeros(0), np.zeros(0, np.int64), 0.0, True, True, np.zeros((0, 0))


LABEL_SUMMARY_TARGET = CompilationTarget("categorical", _summarize_dirichlets, _make_example_arguments, ())
