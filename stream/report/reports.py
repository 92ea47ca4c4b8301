"""HTML reports of a running job, a table of records or a comparison."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from stream.core.distribution import get_tail_probability
from stream.core.errors import UsageError
from stream.core.updater import Updater
from stream.decisions.results import Comparison
from stream.engine.engine import Engine
from stream.engine.updater_adapter import to_in_place_model
from stream.io.atomic import atomic_write
from stream.io.readers import InputOptions
from stream.report.comparison import build_comparison_view
from stream.report.history import DownsampledHistory
from stream.report.page import render_page
from stream.report.views import (
    KeyDistributions,
    build_key_view,
    describe_fit,
    describe_model,
    get_covariate_names,
)
from stream.updaters.factory import model as build_model


def get_required_fields(model: Any) -> tuple[str, ...]:
    """The fields that a report reads, whichever ones the user chose to publish."""
    fields: tuple[str, ...] = (
        "key",
        "time",
        "value",
        "n",
        "surprise",
        "alert",
        "reason",
        "resolved",
        "changepoint",
    )
    if to_in_place_model(model).traits.takes in ("number", "flag"):
        fields += ("posterior.mean", "posterior.low", "posterior.high", "forecast")
    return (*fields, "predictive") if get_covariate_names(model) else fields


class Report:
    """Collects the records of a run, in bounded memory. `columns` names the components of vectors."""

    def __init__(self, engine: Engine, *, title: str = "Report", columns: InputOptions | None = None) -> None:
        self._engine, self._title = engine, "Standard input" if title == "-" else title
        self._names = (
            (columns.get_column_names("features") or columns.get_column_names("value")) if columns else ()
        )
        self._history = DownsampledHistory(engine.settings.level)

    @classmethod
    @contextmanager
    def write_on_success(
        cls, path: str | os.PathLike[str], engine: Engine, **options: Any
    ) -> Iterator[Report]:
        """A report that is written if the block ends without an error. An unwritable `path` fails on entry."""
        report = cls(engine, **options)
        with atomic_write(Path(path), durable=False) as file:
            yield report
            file.write(report.html().encode())

    def add(self, records: pl.DataFrame) -> None:
        """The next records, with at least the fields from `get_required_fields`."""
        self._history.add(records)

    def collect_records(self, tables: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Yield each table after adding it to the report."""
        for records in tables:
            self.add(records)
            yield records

    def html(self) -> str:
        engine, history = self._engine, self._history
        views = [
            build_key_view(
                key_history,
                history,
                KeyDistributions.from_engine(engine, key_history.key),
                engine.model,
                self._names,
            )
            for key_history in history.get_charted_keys()
        ]
        fit = describe_fit(engine)
        return _render_report(
            self._title,
            engine.model,
            history,
            views,
            max(engine.counts.keys, len(views)),
            fit,
        )

    def write(self, path: str | os.PathLike[str]) -> None:
        _write_atomically(path, self.html())


def html(
    subject: pl.DataFrame | Comparison,
    *,
    model: Updater[Any] | str | None = None,
    level: float = 0.95,
    title: str | None = None,
    forecast: pl.DataFrame | None = None,
) -> str:
    """Render a self-contained HTML report.

    Args:
        subject: A table of records from `stream.replay`, or a `Comparison`.
        model: The model that produced `subject`, or its name. With it, the report shows the prior.
        level: The probability inside the records' intervals.
        title: The page's heading.
        forecast: A result of `get_forecast` at the same level, which is drawn after each key's values.

    >>> import stream
    >>> html(stream.replay([3, 5, 4], "poisson"), title="Counts")[:15]
    '<!doctype html>'
    """
    model = build_model(model) if isinstance(model, str) else model
    if isinstance(subject, Comparison):
        title = title or "Comparison"
        data = {"title": title, "model": describe_model(model), **build_comparison_view(subject)}
        return render_page("comparison", title, data)
    history = build_history(subject, level)
    distributions = KeyDistributions(None if model is None else model.posterior(model.initial()))
    views = [
        build_key_view(key_history, history, distributions, model, forecast=forecast)
        for key_history in history.get_charted_keys()
    ]
    key_count = subject["key"].n_unique() if "key" in subject.columns else len(views)
    return _render_report(title or "Report", model, history, views, key_count, {})


def write(
    subject: pl.DataFrame | Comparison,
    path: str | os.PathLike[str],
    *,
    model: Updater[Any] | str | None = None,
    level: float = 0.95,
    title: str | None = None,
    forecast: pl.DataFrame | None = None,
) -> None:
    """Write the report that `html` renders to `path`, atomically. The other parameters are those of `html`."""
    _write_atomically(path, html(subject, model=model, level=level, title=title, forecast=forecast))


def build_history(records: Any, level: float) -> DownsampledHistory:
    """Validate a user's table of records, and downsample it."""
    get_tail_probability(level)
    if not isinstance(records, pl.DataFrame):
        raise UsageError(
            f"subject must be a table that stream.replay returns, got a {type(records).__name__}"
        )
    if not {"posterior", "predictive", "surprise"} & set(records.columns):
        raise UsageError(
            "the table has no posterior, predictive or surprise: pass it through stream.replay first"
        )
    if "n" not in records.columns:
        row_numbers = pl.int_range(1, pl.len() + 1)
        records = records.with_columns(n=row_numbers.over("key") if "key" in records.columns else row_numbers)
    history = DownsampledHistory(level)
    history.add(records)
    return history


def _render_report(
    title: str,
    model: Any,
    history: DownsampledHistory,
    views: list[dict[str, Any]],
    key_count: int,
    fit: dict[str, Any],
) -> str:
    totals = {"events": history.events, "keys": key_count, "alerts": history.alerts}
    return render_page(
        "report", title, {"title": title, "model": describe_model(model), "views": views, **totals, **fit}
    )


def _write_atomically(path: str | os.PathLike[str], text: str) -> None:
    with atomic_write(Path(path), durable=False) as file:
        file.write(text.encode())
