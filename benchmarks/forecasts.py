"""Rolling-origin accuracy and coverage of `auto`'s forecasts, beside three peers.

Usage: python -m benchmarks.forecasts DATA [--split tuning|validation] [--max-series N]
"""

import argparse
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from numpy.typing import NDArray
from scipy import stats
from statsmodels.tsa.exponential_smoothing.ets import ETSModel

import stream
from stream.core.distribution import Distribution
from stream.engine.engine import Engine
from stream.engine.options import Settings

type Array = NDArray[np.float64]

DECILES = np.arange(1, 10) / 10
PROBABILITIES = np.array([0.025, *DECILES, 0.975])
Z_SCORES = stats.norm.ppf(PROBABILITIES)


@dataclass(frozen=True)
class DataSet:
    """A file of series, and where its forecasts start."""

    name: str
    period: int
    horizon: int
    origin_count: int
    origin_spacing: int
    lags: tuple[int, ...]

    def get_origins(self, length: int) -> list[int]:
        return [length - self.horizon - index * self.origin_spacing for index in range(self.origin_count)][
            ::-1
        ]


HOURLY_LAGS = (1, 2, 23, 24, 25, 47, 48, 49, 167, 168, 169)
MONTHLY_LAGS = (1, 2, 12)
DATA_SETS = (
    DataSet("ETTh1", 24, 48, 40, 391, HOURLY_LAGS),
    DataSet("L2C", 24, 48, 30, 61, HOURLY_LAGS),
    DataSet("carparts", 12, 12, 2, 6, MONTHLY_LAGS),
    DataSet("hospital", 12, 12, 3, 12, MONTHLY_LAGS),
)


def read_series(
    directory: Path, name: str, split: str, max_series: int
) -> tuple[list[datetime], list[Array]]:
    """Return the times and the complete series of a split. The last third of the columns is for validation."""
    table = pl.read_csv(
        directory / "forecast" / f"{name}.csv", try_parse_dates=True, infer_schema_length=None
    )
    time, *columns = table.columns
    table = table.with_columns(pl.col(time).cast(pl.Datetime), pl.col(columns).cast(pl.Float64))
    if name == "L2C":
        columns = [column for column in columns if column.startswith(("activity", "Weekly"))]
        table = table.group_by_dynamic(time, every="1h").agg(pl.col(columns).sum())
    boundary = 2 * len(columns) // 3
    columns = columns[:boundary] if split == "tuning" else columns[boundary:]
    columns = [column for column in columns if table[column].null_count() == 0]
    stride = -(-len(columns) // max_series)
    return table[time].to_list(), [table[column].to_numpy() for column in columns[::stride]]


def get_normal_quantiles(means: Array, variances: Array, history: Array) -> Array:
    """Return a row of quantiles for each step, floored at 0 if `history` has no negative value."""
    quantiles = means[:, None] + np.sqrt(variances)[:, None] * Z_SCORES
    return np.asarray(np.maximum(quantiles, 0.0) if history.min() >= 0.0 else quantiles)


def forecast_seasonal_naive(history: Array, data_set: DataSet) -> Array:
    period, steps = data_set.period, np.arange(data_set.horizon)
    variance = np.mean((history[period:] - history[:-period])[-28 * period :] ** 2)
    return get_normal_quantiles(history[-period:][steps % period], variance * (1 + steps // period), history)


def forecast_ets(history: Array, data_set: DataSet) -> Array:
    """Forecast with the additive ETS model of lowest AICc, fitted to the last 28 cycles."""
    recent = pd.Series(history[-28 * data_set.period :])
    with warnings.catch_warnings(action="ignore"):
        fits = [
            ETSModel(
                recent,
                trend=trend,
                damped_trend=trend is not None,
                seasonal=seasonal,
                seasonal_periods=data_set.period,
                initialization_method="heuristic" if len(recent) > 200 else "estimated",
            ).fit(disp=False)
            for trend in (None, "add")
            for seasonal in (None, "add")
        ]
        best = min(fits, key=lambda fit: fit.aicc)
        prediction = best.get_prediction(start=len(recent), end=len(recent) + data_set.horizon - 1)
    return get_normal_quantiles(
        np.asarray(prediction.predicted_mean), np.asarray(prediction.var_pred_mean), history
    )


def forecast_lag_regression(history: Array, data_set: DataSet, discount: float = 0.999) -> Array:
    """Iterate a discounted least-squares regression on `data_set.lags`."""
    lags = np.array(data_set.lags)
    rows = np.arange(lags.max(), len(history))
    weights = discount ** (rows[-1] - rows)
    design = np.column_stack([np.ones(len(rows)), history[rows[:, None] - lags]])
    roots = np.sqrt(weights)
    coefficients = np.linalg.lstsq(design * roots[:, None], history[rows] * roots)[0]
    variance = weights @ (history[rows] - design @ coefficients) ** 2 / (weights.sum() - len(coefficients))
    path = np.concatenate([history[-lags.max() :], np.zeros(data_set.horizon)])
    response = np.zeros(len(path))
    for index in range(lags.max(), len(path)):
        path[index] = coefficients[0] + coefficients[1:] @ path[index - lags]
        response[index] = (index == lags.max()) + coefficients[1:] @ response[index - lags]
    return get_normal_quantiles(
        path[lags.max() :], variance * np.cumsum(response[lags.max() :] ** 2), history
    )


PEERS: dict[str, Callable[[Array, DataSet], Array]] = {
    "Seasonal naive": forecast_seasonal_naive,
    "ETS": forecast_ets,
    "Lag regression": forecast_lag_regression,
}


def get_pinball_loss(quantiles: Array, actual: Array) -> float:
    """Return the mean loss over origins, steps and deciles."""
    errors = actual[..., None] - quantiles[..., 1:-1]
    return float(np.maximum(DECILES * errors, (DECILES - 1.0) * errors).mean())


def get_randomized_coverage(predictive: Distribution, value: float) -> float:
    """Return the chance that the randomized probability integral transform of `value` is in the central 95%."""
    log_lower, log_upper = predictive.log_tails(value)
    start, end = -math.expm1(log_upper), math.exp(log_lower)
    if end - start < 1e-9:
        return float(PROBABILITIES[0] <= end <= PROBABILITIES[-1])
    return float(max(min(end, PROBABILITIES[-1]) - max(start, PROBABILITIES[0]), 0.0) / (end - start))


def forecast_auto(times: list[datetime], values: Array, data_set: DataSet) -> tuple[Array, float]:
    """Return the quantiles for each origin and the mean randomized coverage, from one pass over the series."""
    engine, start, quantiles = Engine(stream.model("auto"), Settings(fields=("n",))), 0, []
    coverages: list[float] = []
    events = pl.DataFrame({"time": pl.Series(times).dt.replace_time_zone("UTC"), "value": values})
    seconds = (events["time"].dt.epoch("us") / 1e6).to_list()
    for origin in data_set.get_origins(len(values)):
        engine.process_batch(events[start:origin])
        forecaster, start = engine.make_forecaster(None), origin
        predictives = [
            forecaster.predict_step(step + 1, seconds[origin + step], {}) for step in range(data_set.horizon)
        ]
        quantiles.append(
            [[predictive.quantile(p) for p in PROBABILITIES.tolist()] for predictive in predictives]
        )
        coverages += map(get_randomized_coverage, predictives, values[origin:].tolist(), strict=False)
    return np.array(quantiles), float(np.mean(coverages))


def score_data_set(directory: Path, data_set: DataSet, split: str, max_series: int) -> str:
    """Return the data set's row of the table."""
    times, series = read_series(directory, data_set.name, split, max_series)
    origins, horizon = data_set.get_origins(len(times)), data_set.horizon
    losses: dict[str, list[float]] = {name: [] for name in ("auto", *PEERS)}
    coverages, randomized_coverages = [], []
    for values in series:
        actual = np.array([values[origin : origin + horizon] for origin in origins])
        quantiles, randomized_coverage = forecast_auto(times, values, data_set)
        randomized_coverages.append(randomized_coverage)
        losses["auto"].append(get_pinball_loss(quantiles, actual))
        coverages.append(((quantiles[..., 0] <= actual) & (actual <= quantiles[..., -1])).mean(axis=0))
        for name, forecast in PEERS.items():
            losses[name].append(
                get_pinball_loss(
                    np.array([forecast(values[:origin], data_set) for origin in origins]), actual
                )
            )
    # A series that some method forecasts perfectly would decide a geometric mean by itself.
    table = np.array(list(losses.values()))
    table = table[:, (table > 0.0).all(axis=0)]
    means, coverage = stats.gmean(table, axis=1), np.mean(coverages, axis=0)
    cells = [
        data_set.name,
        str(table.shape[1]),
        *(f"{mean:.3g}" for mean in means),
        f"{means[0] / means[1:].min() - 1.0:+.1%}",
        f"{coverage[: horizon // 6].mean():.1%}",
        f"{coverage[-horizon // 3 :].mean():.1%}",
        f"{np.mean(randomized_coverages):.1%}",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "data", type=Path, help="The directory that holds forecast/ETTh1.csv and the other files."
    )
    parser.add_argument("--split", choices=("tuning", "validation"), default="validation")
    parser.add_argument(
        "--max-series", type=int, default=130, help="Take evenly spaced series of a larger set."
    )
    arguments = parser.parse_args()
    header = [
        "Data set",
        "Series",
        "auto",
        *PEERS,
        "auto against the best",
        "Coverage, near",
        "Coverage, far",
        "Coverage, randomized",
    ]
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for data_set in DATA_SETS:
        print(score_data_set(arguments.data, data_set, arguments.split, arguments.max_series), flush=True)


if __name__ == "__main__":
    main()
