"""Forecasts for several future steps, as a table."""

from calendar import monthrange
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from math import exp, isnan, nan
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream.core.calendar import SECONDS_PER_DAY, SECONDS_PER_WEEK
from stream.core.distribution import Distribution, get_tail_probability
from stream.core.errors import UsageError
from stream.core.event import COVARIATE_NAMES, Key
from stream.core.forecast_options import MAX_STEPS, ForecastKeywords
from stream.core.options import get_options, parse_options, reject_unknown_options
from stream.core.timestamps import EPOCH, MIN_UNIX_SECONDS, get_timezone

SECONDS_PER_MONTH = 365.2425 / 12.0 * SECONDS_PER_DAY
TIME_DTYPE = pl.Datetime("us", "UTC")
SUMMARY_NAMES = ("mean", "median", "low", "high")

MIN_PATH_COUNT, MAX_PATH_COUNT, SIMULATED_EVENT_COUNT = 8, 200, 5000


class Threshold:
    """A threshold, and the side from which the values approach it."""

    def __init__(self, value: float, is_upward: bool) -> None:
        self.value, self.is_upward = value, is_upward

    def get_probability(self, predictive: Distribution) -> float:
        """Return the probability of a value beyond the threshold, or on it where it is the end of the support."""
        log_lower, log_upper = predictive.log_tails(self.value)
        log_near, log_far = (log_lower, log_upper) if self.is_upward else (log_upper, log_lower)
        if predictive.quantile(1.0 if self.is_upward else 0.0) == self.value:
            return exp(log_far)
        return exp(log_far) if exp(log_near) + exp(log_far) < 1.0 + 1e-12 else 1.0 - exp(log_near)


class Forecaster:
    """Forecasts from one state of an updater. A model with dynamics of its own overrides the methods.

    Args:
        updater: Any `Updater` of single numbers.
        state: Its state.
        latest_time: The time of the latest event in seconds, or NaN if the state does not hold it.
        interval: The typical gap between events in seconds, or NaN likewise.
    """

    def __init__(self, updater: Any, state: Any, latest_time: float = nan, interval: float = nan) -> None:
        self.updater, self.state = updater, state
        self.latest_time, self.interval = latest_time, interval
        self.timezone: str = updater.traits.timezone if hasattr(updater, "traits") else "UTC"
        """The zone whose calendar days and months the steps follow."""

        self.has_dates = False
        """Whether the events are known to have dates. Otherwise a time near 1970 is taken as plain seconds."""

        self.exposure_per_second = nan
        """Under `counter`, the exposure that elapsed time gives, if the model has one."""

    def predict_step(self, number: int, time: float, covariates: Mapping[str, Any]) -> Distribution:
        """Return the predictive for step `number`, from 1, whose `time` may be NaN."""
        predictive: Distribution = self.updater.predictive(
            self.state, **covariates, **_get_time_keyword(time)
        )
        return predictive

    def get_current_value(self, covariates: Mapping[str, Any]) -> float:
        """Return the value whose side of a threshold decides the direction of crossing."""
        return float(self.updater.predictive(self.state, **covariates).median)

    def get_crossing_probabilities(
        self,
        predictives: Sequence[Distribution],
        times: Sequence[float],
        threshold: Threshold,
        covariates: Mapping[str, Any],
    ) -> NDArray[np.float64]:
        """Return for each step the probability that a value up to it has crossed `threshold`.

        This is the simulator of Geweke, Hajivassiliou and Keane: each path draws values that do not cross, updates
        the model with them, and is weighted by their probability. The draws are stratified, with a fixed seed.
        """
        path_count = min(max(SIMULATED_EVENT_COUNT // len(times), MIN_PATH_COUNT), MAX_PATH_COUNT)
        states, survivals, rng = [self.state] * path_count, np.ones(path_count), np.random.default_rng(0)
        probabilities = np.empty(len(times))
        for index, time in enumerate(times):
            details = {**covariates, **_get_time_keyword(self.latest_time if isnan(time) else time)}
            uniforms = (rng.permutation(path_count) + rng.random(path_count)) / path_count
            for path in np.flatnonzero(survivals > 1e-9).tolist():
                predictive = self.updater.predictive(states[path], **details) if index else predictives[0]
                if not predictive.proper:  # such as a window that the step has emptied
                    predictive = predictives[index]
                survival = 1.0 - threshold.get_probability(predictive)
                survivals[path] *= survival
                if survival > 1e-9:
                    p = min(max(survival * float(uniforms[path]), 1e-15), 1.0 - 1e-15)
                    value = predictive.quantile(p if threshold.is_upward else 1.0 - p)
                    if abs(value) < 1e100:
                        states[path] = self.updater.update(states[path], value, **details)
            probabilities[index] = 1.0 - survivals.mean()
        return probabilities


def _get_time_keyword(time: float) -> dict[str, float | datetime]:
    """A time before 1967 is passed as a date, since `parse_timestamp` rejects it as a number."""
    if isnan(time):
        return {}
    return {"time": time if time > -MIN_UNIX_SECONDS else EPOCH + timedelta(seconds=time)}


def build_forecast(
    forecaster: Forecaster, options: Mapping[str, Any], key: Key = None, max_steps: int = MAX_STEPS
) -> pl.DataFrame:
    """Return a row for each future step, given `ForecastKeywords`. A summary of an improper predictive is null.

    Raises:
        UsageError: An option is invalid, or the model's values are not single numbers.
    """
    reject_unknown_options(options, get_options(ForecastKeywords))
    parsed = parse_options(ForecastKeywords, options)
    covariates = {name: parsed[name] for name in COVARIATE_NAMES if name in parsed}
    tail, traits = (
        get_tail_probability(parsed.get("level", 0.95)),
        getattr(forecaster.updater, "traits", None),
    )
    require_scalar_values(getattr(traits or forecaster.updater, "takes", "number"))
    for name in traits.required_covariates if traits else ():
        if name not in covariates and name not in forecaster.updater.options:
            raise UsageError(f"a forecast under this model needs the {name} of the future steps")

    if traits and 0.0 < parsed.get("threshold", 0.0) < 1.0:
        _require_single_trial(forecaster.updater, covariates, parsed["threshold"])

    interval = parsed.get("interval", forecaster.interval)
    if "interval" not in parsed or (interval % SECONDS_PER_DAY == 0.0 and interval % SECONDS_PER_WEEK):
        interval = _round_interval(
            interval
        )  # an interval that is given is exact, unless it is months in days
    if "exposure" not in covariates and (exposure := forecaster.exposure_per_second * interval) > 0.0:
        covariates["exposure"] = exposure
    count = _count_steps(parsed, interval)
    if count > max_steps:
        raise UsageError(
            f"the forecast has {count:,} steps, and the limit is {max_steps:,}; give a longer interval"
        )
    time_column = _build_time_column(forecaster, interval, count)
    seconds = time_column.dt.epoch("us") / 1e6 if time_column.dtype == TIME_DTYPE else time_column
    times = seconds.fill_null(nan).to_list()
    predictives = [forecaster.predict_step(index + 1, time, covariates) for index, time in enumerate(times)]
    summaries = np.array(
        [(one.mean, one.quantile(0.5), *one.bounds(tail)) for one in predictives], dtype=np.float64
    )
    columns = dict(zip(SUMMARY_NAMES, summaries.T, strict=True))
    if "threshold" in parsed:
        columns["prob_crossed"] = np.full(count, nan)
        if all(predictive.proper for predictive in predictives):
            threshold = Threshold(
                parsed["threshold"], not forecaster.get_current_value(covariates) > parsed["threshold"]
            )
            columns["prob_crossed"] = forecaster.get_crossing_probabilities(
                predictives, times, threshold, covariates
            )
    return pl.DataFrame(
        [
            pl.Series("key", [key] * count, dtype=pl.String),
            pl.int_range(1, count + 1, eager=True).alias("step"),
            time_column.alias("time"),
            *(
                pl.Series(name, np.where(np.isfinite(x), x, nan), nan_to_null=True)
                for name, x in columns.items()
            ),
        ]
    )


def require_scalar_values(value_kind: str) -> None:
    if value_kind in ("vector", "label"):
        raise UsageError(f"a forecast needs a model of single numbers, and this one takes a {value_kind}")


def _require_single_trial(model: Any, covariates: Mapping[str, Any], threshold: float) -> None:
    """Reject a `threshold` in (0, 1) for a count of successes, since it was meant as a proportion."""
    trials = model.make_prediction_event(**covariates).trials
    if (trials := model.options.get("trials", 1.0) if isnan(trials) else trials) > 1.0:
        raise UsageError(
            f"threshold is a number of successes, not a proportion, got {threshold:g}; "
            f"multiply it by the {trials:g} trials of each step"
        )


def _round_interval(interval: float) -> float:
    """Round an interval to whole months or days if it is within their variation."""
    for unit, tolerance in ((SECONDS_PER_MONTH, 2.6 * SECONDS_PER_DAY), (SECONDS_PER_DAY, 3600.0)):
        count = 0 if isnan(interval) else round(interval / unit)
        if count and abs(interval - count * unit) <= tolerance and interval != 28.0 * SECONDS_PER_DAY:
            return count * unit
    return interval


def _count_steps(options: Mapping[str, Any], interval: float) -> int:
    if ("steps" in options) == ("horizon" in options):
        raise UsageError("a forecast needs either steps, such as 48, or horizon, such as 7d")
    if "steps" in options:
        return int(options["steps"])
    if isnan(interval):
        raise UsageError(
            "horizon needs the time between steps, which is known once a key has two event times; "
            "give interval, or steps instead"
        )
    return max(int(min(options["horizon"] / interval + 0.05, 1e18)), 1)


def _build_time_column(forecaster: Forecaster, interval: float, count: int) -> pl.Series:
    """Return the times of the steps, of the type that records have. Days and months follow the local calendar."""
    latest_time, numbers = forecaster.latest_time, range(1, count + 1)
    if isnan(latest_time) or isnan(interval):
        return pl.Series([None] * count, dtype=TIME_DTYPE)
    if abs(latest_time) < MIN_UNIX_SECONDS and not forecaster.has_dates:
        return pl.Series([latest_time + interval * number for number in numbers], dtype=pl.Float64)
    origin = EPOCH + timedelta(seconds=latest_time)
    if origin.year + count * interval / (12.0 * SECONDS_PER_MONTH) >= 5000:
        raise UsageError(f"{count:,} steps of {interval:g}s end after the year 5000")
    local_origin, months = origin.astimezone(get_timezone(forecaster.timezone)), interval / SECONDS_PER_MONTH
    if abs(months - round(months)) < 1e-9 < months:
        times = [_add_months(local_origin, number * round(months)) for number in numbers]
    else:  # arithmetic on a datetime with a zone follows its wall clock
        start = local_origin if interval % SECONDS_PER_DAY == 0.0 else origin
        times = [start + timedelta(seconds=number * interval) for number in numbers]
    return pl.Series([time.astimezone(UTC) for time in times], dtype=TIME_DTYPE)


def _add_months(time: datetime, count: int) -> datetime:
    """Return the same day `count` months later. The last day of a month stays the last."""
    year, month_index = divmod(12 * time.year + time.month - 1 + count, 12)
    last_day = monthrange(year, month_index + 1)[1]
    is_month_end = time.day == monthrange(time.year, time.month)[1]
    return time.replace(
        year=year, month=month_index + 1, day=last_day if is_month_end else min(time.day, last_day)
    )
