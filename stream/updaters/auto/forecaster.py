"""Forecasts of several steps from a state of `auto`."""

from collections.abc import Mapping, Sequence
from functools import cache
from math import isnan, nan
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stream.core.distribution import Distribution
from stream.core.forecast import Forecaster, Threshold
from stream.core.model_state import ModelState
from stream.updaters.auto import autoregression, clock, filters, history
from stream.updaters.auto.layout import AUTOREGRESSION, CLOCK, FILTERS, HISTORY
from stream.updaters.auto.prediction import (
    Target,
    combine_candidates,
    count_regression_steps,
    get_cached_moments,
    make_context,
    make_predictive,
    predict_candidates,
)

if TYPE_CHECKING:
    from stream.updaters.auto.model import Auto

PATH_COUNT = 4000
NORMAL_POOL_SIZE = 2**18


class AutoForecaster(Forecaster):
    """Each step is the predictive at its time. The filters supply the dependence between steps."""

    updater: Auto

    def __init__(self, model: Auto, state: ModelState) -> None:
        self._vector = state.vector
        self._clock = self._vector[CLOCK:]
        self._regression_path: list[float] = []
        latest_time = self._clock[clock.LATEST_TIME] if self._clock[clock.HAS_TIME] else nan
        interval = clock.get_step(self._clock) if self._clock[clock.GAP_COUNT] else nan
        super().__init__(model, state, latest_time, interval)

    def _get_clock_time(self, number: int, time: float) -> float:
        if isnan(time) or not self._clock[clock.HAS_TIME]:
            return float(self._clock[clock.LATEST_TIME] + number * clock.get_step(self._clock))
        return time

    def _predict_regression(self, target: Target) -> list[float]:
        """Return the autoregression's pair for `target`. One path serves all steps, and grows geometrically."""
        step_count = count_regression_steps(self._vector, target)
        if not 0 < step_count <= autoregression.MAX_HORIZON:
            return [0.0, 0.0]
        if len(self._regression_path) < 2 * step_count:
            length = min(2 * step_count, autoregression.MAX_HORIZON)
            self._regression_path = [0.0, 0.0] * length
            autoregression.predict_path(self._vector[AUTOREGRESSION:], length, 1, self._regression_path)
        return self._regression_path[2 * step_count - 2 : 2 * step_count]

    def predict_step(self, number: int, time: float, covariates: Mapping[str, Any]) -> Distribution:
        vector, moments = self._vector, get_cached_moments(self._vector)
        if vector[HISTORY + history.COUNT]:
            time = self._get_clock_time(number, time)
            event_offset = round((time - self._clock[clock.LATEST_TIME]) / clock.get_step(self._clock)) - 1.0
            target = self.updater.make_target(vector, time, max(event_offset, 0.0))
            candidates = predict_candidates(vector, target, *self._predict_regression(target))
            moments = combine_candidates(vector, target, candidates)[0]
        return make_predictive(vector, moments, self.updater.make_prediction_event(**covariates))

    def get_current_value(self, covariates: Mapping[str, Any]) -> float:
        event = self.updater.make_prediction_event(**covariates)
        units = make_context(self._vector, get_cached_moments(self._vector), event).units
        return units * self.updater.get_posterior(self._vector).mean

    def get_crossing_probabilities(
        self,
        predictives: Sequence[Distribution],
        times: Sequence[float],
        threshold: Threshold,
        covariates: Mapping[str, Any],
    ) -> NDArray[np.float64]:
        """Join the steps' own probabilities by the copula of the filters' errors, simulated with a fixed seed."""
        errors, previous_steps, first_variance = _ErrorPaths(self._vector[FILTERS:]), 0.0, 0.0
        has_crossed, probabilities = np.zeros(PATH_COUNT, dtype=bool), np.empty(len(times))
        # The probability of the steps that are too unlikely to cross on any path, taken as independent.
        excess = 0.0
        for index, (predictive, time) in enumerate(zip(predictives, times, strict=True)):
            steps = clock.count_steps(self._clock, self._get_clock_time(index + 1, time))
            variance = predictive.variance / predictive.params["spread"] ** 2
            first_variance = first_variance or variance
            values = errors.draw_errors(
                max(steps - previous_steps, 0.0), first_variance / variance if variance else 1.0
            )
            probability, previous_steps = threshold.get_probability(predictive), steps
            if count := round(probability * PATH_COUNT):
                has_crossed[np.argpartition(values, count - 1)[:count]] = True
            else:
                excess += probability * (1.0 - excess)
            probabilities[index] = max(1.0 - (1.0 - has_crossed.mean()) * (1.0 - excess), probability)
        return np.maximum.accumulate(probabilities)


@cache
def _get_normal_pool() -> NDArray[np.float64]:
    return np.random.default_rng(0).standard_normal(NORMAL_POOL_SIZE + PATH_COUNT)


class _ErrorPaths:
    """Simulated forecast errors. Each path follows one filter, drawn by weight, in units of its one-step sd."""

    def __init__(self, state: Any) -> None:
        self._rng = np.random.default_rng(0)
        weights = np.array(state[filters.WEIGHTS : filters.WEIGHTS + filters.FILTER_COUNT])
        indices = np.searchsorted(
            np.cumsum(weights) / weights.sum(), (np.arange(PATH_COUNT) + 0.5) / PATH_COUNT
        )
        rows = []
        for spec, offset in zip(filters.SPECS, filters.OFFSETS, strict=True):
            moments = filters.propagate_moments(state[offset:], spec, 0.0, 1.0)
            dynamics = (spec.kind == filters.TREND, spec.level_variance, spec.drift_variance, spec.decay_rate)
            rows.append((*dynamics, moments.level_variance, moments.covariance, moments.drift_variance))
        columns = np.array(rows)[indices].T
        self._is_trend, self._level_rate, self._drift_rate, self._decay_rate = columns[:4]
        level_variance, covariance, drift_variance = columns[4:]
        self._level = self._draw_normal(level_variance)
        coefficient = covariance / np.maximum(level_variance, 1e-300)
        self._drift = coefficient * self._level + self._draw_normal(drift_variance - coefficient * covariance)
        self._sd = np.sqrt(1.0 + self._level_rate + (1.0 - self._is_trend) * self._drift_rate)

    def _draw_normal(self, variance: NDArray[np.float64] | float) -> NDArray[np.float64]:
        """Scale a random slice of one pool of normal values, which costs far less than new ones."""
        start = self._rng.integers(NORMAL_POOL_SIZE)
        return np.sqrt(np.maximum(variance, 0.0)) * _get_normal_pool()[start : start + PATH_COUNT]

    def draw_errors(self, steps: float, max_noise_share: float) -> NDArray[np.float64]:
        """Advance every path by `steps`, and return the errors of the values then, up to a constant factor.

        At most `max_noise_share` of their variance is noise, since what calibration adds at long horizons persists.
        """
        loss = -np.expm1(-self._decay_rate * steps)
        self._level += self._is_trend * loss / self._decay_rate * self._drift + self._draw_normal(
            self._level_rate * steps
        )
        self._drift *= 1.0 - loss
        self._drift += self._draw_normal(self._drift_rate * loss * (2.0 - loss) / (2.0 * self._decay_rate))
        signal = (self._level + (1.0 - self._is_trend) * self._drift) / self._sd
        noise = self._draw_normal(1.0) / self._sd
        max_noise_variance = signal.var() * max_noise_share / max(1.0 - max_noise_share, 1e-9)
        return np.asarray(signal + noise * min(np.sqrt(max_noise_variance / noise.var()), 1.0))
