"""Forecasts for every key of a file or table."""

from collections.abc import Iterator, Mapping
from typing import Any, Unpack

import polars as pl

from stream.core.errors import DataError, UsageError
from stream.core.forecast import build_forecast, require_scalar_values
from stream.core.forecast_options import HorizonKeywords
from stream.core.options import expand_options, get_options, parse_options, reject_unknown_options
from stream.engine.options import Settings
from stream.io.options import EventSource, SourceKeywords
from stream.io.pipeline import BadRowCollector, BadRowHandler, Pipeline, split_options
from stream.io.readers import InputOptions, read_batches
from stream.io.replay import prepare_source
from stream.updaters.factory import ModelLike


class SourceForecastKeywords(HorizonKeywords, SourceKeywords):
    """The options of `stream.get_forecast`."""


@expand_options
def get_forecast(
    source: EventSource, model: ModelLike = "auto", **options: Unpack[SourceForecastKeywords]
) -> pl.DataFrame:
    """Process every event of a file, an array or a table, and forecast each key's next values.

    Args:
        source: As for `replay`.
        model: A model's name, or a model object. Its values must be single numbers.

    Returns:
        A row for each key and future step: `key`, `step`, `time`, `mean`, `median`, `low`, `high` and, with
        `threshold`, `prob_crossed`. Each step has the trials, exposure or sd of the key's latest event.

    >>> get_forecast([3, 5, 4], "poisson", steps=2)["high"].to_list()
    [9.0, 9.0]
    """
    reject_unknown_options(options, get_options(SourceForecastKeywords))
    remaining: dict[str, Any] = dict(options)
    horizon_options = {name: remaining.pop(name, None) for name in get_options(HorizonKeywords)}
    bad_rows = BadRowCollector()
    on_bad = bad_rows if remaining.pop("skip_bad", False) else None
    source, model = prepare_source(source, model, remaining)
    input_options, settings = split_options(remaining)
    pipeline = make_forecast_pipeline(model, input_options, on_bad, settings)
    table = pl.concat(
        iterate_forecasts(source, input_options, pipeline, horizon_options), how="vertical_relaxed"
    )
    bad_rows.log_warning(pipeline.summary)
    return table


def make_forecast_pipeline(
    model: Any, input_options: InputOptions, on_bad: BadRowHandler, settings: Settings
) -> Pipeline:
    """Its records identify the accepted rows or, under `counter` and `bucket`, have the trials that the model saw."""
    fields = ("key", "trials") if settings.counter or settings.bucket else ("row",)
    return Pipeline.for_states(model, input_options, on_bad, settings.timezone, settings, fields)


def iterate_forecasts(
    source: Any, input_options: InputOptions, pipeline: Pipeline, options: Mapping[str, Any]
) -> Iterator[pl.DataFrame]:
    """Process `source`, and yield each key's forecast for the `HorizonKeywords` in `options`."""
    engine, parsed = pipeline.engine, parse_options(HorizonKeywords, options)
    require_scalar_values(pipeline.traits.takes)
    if ("steps" in parsed) == ("horizon" in parsed):
        raise UsageError("a forecast needs either steps, such as 48, or horizon, such as 7d")
    if "horizon" in parsed and "interval" not in parsed and input_options.time is None:
        raise UsageError("horizon needs event times: name the time column (--time), or give steps instead")
    covariates_by_key: dict[Any, dict[str, Any]] = {}
    is_preprocessed, has_dates = engine.settings.counter or engine.settings.bucket, False
    for batch in pipeline.require_ascending_times(read_batches(source, input_options, pipeline.traits)):
        records = pipeline.process_batch(batch)
        if records is not None:
            accepted = records if is_preprocessed else batch.events
            if pipeline.bad_count and not is_preprocessed:
                accepted = accepted.filter(pl.col("row").is_in(records["row"].implode()))
            covariates_by_key |= _get_latest_covariates(accepted)
            has_dates = batch.events.schema.get("time") == pl.Datetime
    engine.exclude_partial_buckets()
    covariates_by_key = _get_latest_covariates(pipeline.finish()) | covariates_by_key  # it may be partial
    pipeline.require_accepted_rows()
    if not engine.keys:
        raise DataError("there are no events to forecast from")
    forecasters = {key: engine.make_forecaster(key) for key in engine.keys}
    known_intervals = [one.interval for one in forecasters.values() if one.interval > 0.0]
    for key, forecaster in forecasters.items():
        forecaster.has_dates = has_dates
        if (
            not forecaster.interval > 0.0 and known_intervals
        ):  # a key with one event is sampled like the others
            forecaster.interval = known_intervals[0]
        key_options = {**options, "level": engine.settings.level, **covariates_by_key.get(key, {})}
        yield build_forecast(forecaster, key_options, key)


def _get_latest_covariates(rows: pl.DataFrame) -> dict[Any, dict[str, Any]]:
    """Return the covariates of each key's last event or record that has them."""
    names = [name for name in ("trials", "exposure", "sd", "features") if name in rows.columns]
    if not names:
        return {}
    key = pl.col("key").cast(pl.String) if "key" in rows.columns else pl.lit(None, pl.String)
    latest = rows.select(*names, key=key).drop_nulls(names).unique("key", keep="last")
    return {row.pop("key"): row for row in latest.iter_rows(named=True)}
