"""From the state to the forecast for one time: its moments, and then its distribution."""

from math import exp, inf, log, sqrt

from stream.core.calendar import SECONDS_PER_DAY
from stream.core.event import Event, is_count
from stream.core.frozen import Frozen, StateVector, unpack_fields
from stream.distributions.numerics.vector_ops import allocate_scratch
from stream.updaters.auto import (
    autoregression,
    clock,
    cycles,
    factors,
    filters,
    history,
    noise,
    stacking,
    zeros,
)
from stream.updaters.auto.distributions import BoundedPredictive, ExpectedValuePosterior, match_moments
from stream.updaters.auto.filters import LONG_HORIZON_STEPS
from stream.updaters.auto.layout import (
    AUTOREGRESSION,
    CLOCK,
    CYCLES,
    ESTIMATE,
    FILTERS,
    HAS_FULL_STATE,
    HISTORY,
    MOMENTS,
    NOISE,
    NONZERO_FACTOR,
    POSTERIOR_WEIGHTS,
    SPREAD_FACTOR,
    STACKING,
    ZEROS,
    Estimate,
)
from stream.updaters.auto.moments import ForecastMoments, NoiseContext

MIN_SPREAD = 0.1
WEIGHT_EXPONENT = 8.0
"""The filters and the autoregression are weighted by their one-step precisions to this power."""

LONG_HORIZON_LOG_ODDS = 1.0
"""Where they tie at one step, the autoregression is the better beyond it."""

MAX_DISAGREEMENT_SDS, DOMINANT_WEIGHT = 8.0, 0.9
MAX_SHORT_AVERAGE_SDS, EXPLOSIVE_VARIANCE_RATIO = 2.0, 1e4
SEASONAL_JUMP_SDS = 4.0
SMALL_COUNT, MIN_POSTERIOR_DF = 1.0, 3.0
MIN_UNITS, MAX_UNITS = 1e-20, 1e20


class Target(Frozen):
    """A time, and its position on the axis of the cycles."""

    time: float
    position: float
    axis: cycles.CycleAxis
    clock_change: float
    """The steps by which the local clock has been put forward since the latest update."""

    @property
    def day_length(self) -> float:
        """The distance on the axis that the factors treat as a day."""
        return SECONDS_PER_DAY if self.axis.is_time else self.axis.season


class Candidates(Frozen):
    """The forecasts that stacking combines."""

    means: stacking.Candidates
    """The blend of the filters and the autoregression, the short average, the autoregression, and two filters."""

    variance: float
    one_step_variance: float
    average: filters.FilterAverage
    seasonal: float
    seasonal_variance: float
    spread: float


def get_factor(state: StateVector, offset: int, target: Target) -> float:
    """Return the time-of-week factor whose block is at `offset`."""
    if not target.axis.has_full_state or target.axis.step == 0.0:
        return 1.0
    return factors.read_factor(state[offset:], target.position / target.day_length)


def _get_regression_weight(error_variance: float, filter_variance: float, is_long: bool) -> float:
    """Return the autoregression's weight against the filters, from their one-step variances."""
    log_odds = WEIGHT_EXPONENT * max(log(filter_variance) - log(error_variance), -10.0)
    return 1.0 / (1.0 + exp(-log_odds - (LONG_HORIZON_LOG_ODDS if is_long else 0.0)))


def predict_candidates(state: StateVector, target: Target, forecast: float, growth: float) -> Candidates:
    """Return the candidates for `target`, given the autoregression's pair for it. `growth` is 0 if there is none."""
    steps, bank = clock.count_steps(state[CLOCK:], target.time), state[FILTERS:]
    seasonal, seasonal_variance = cycles.read_cycles(state[CYCLES:], target.axis, target.position)
    spread = max(get_factor(state, SPREAD_FACTOR, target), MIN_SPREAD)
    min_variance = history.get_min_variance(state[HISTORY:])
    average = filters.average_filters(bank, bank[filters.WEIGHTS :], steps, seasonal, spread, min_variance)
    mean = regression_mean = short_mean = average.mean
    variance = one_step_variance = average.signal_variance + average.noise_variance
    is_long = steps > LONG_HORIZON_STEPS
    if is_long:
        next_average = filters.average_filters(
            bank, bank[filters.WEIGHTS :], 1.0, seasonal, spread, min_variance
        )
        one_step_variance = next_average.signal_variance + next_average.noise_variance
    if min_variance == 0.0:
        variance = one_step_variance = 0.0
    elif growth > 0.0:
        regression = state[AUTOREGRESSION:]
        error_variance = max(regression[autoregression.ERROR_VARIANCE] * spread * spread, min_variance)
        if error_variance * growth < EXPLOSIVE_VARIANCE_RATIO * variance and abs(forecast) < 1e110:
            is_adjusted = regression[autoregression.TRANSFORM] == autoregression.ADJUSTED
            filter_forecast = mean - (seasonal if is_adjusted else 0.0)
            # Its forecast fades into the filters' before its horizon ends, so that the path has no jump.
            taper = min(max(2.0 - 2.0 * steps / autoregression.MAX_HORIZON, 0.0), 1.0)
            difference = taper * (forecast - filter_forecast)
            if is_long:
                step_count = count_regression_steps(state, target)
                short_mean += taper * (
                    autoregression.get_short_average(regression, step_count) - filter_forecast
                )
            weight = _get_regression_weight(error_variance, one_step_variance, is_long)
            if weight < DOMINANT_WEIGHT and abs(difference) > MAX_DISAGREEMENT_SDS * sqrt(variance):
                weight = 0.0  # its lags hold something that the filters have not found to recur
            mean, regression_mean = mean + weight * difference, mean + difference
            one_step_variance = (1.0 - weight) * one_step_variance + weight * error_variance
            variance = (1.0 - taper * weight) * variance + taper * weight * error_variance * growth
    means = (mean, mean, mean, mean, mean)
    lower = history.get_lower_bound(state[HISTORY:])
    if is_long:
        radius = MAX_SHORT_AVERAGE_SDS * sqrt(variance)  # it lags behind a step of the level
        means = (
            max(mean, lower),
            max(min(short_mean, mean + radius), mean - radius, lower),
            max(regression_mean, lower),
            max(filters.predict_filter_mean(bank, filters.SLOW_LEVEL_INDEX, steps, seasonal, spread), lower),
            max(
                filters.predict_filter_mean(bank, filters.SLOW_DEVIATION_INDEX, steps, seasonal, spread),
                lower,
            ),
        )
    return Candidates(
        means,
        variance,
        min(one_step_variance, variance),
        average,
        seasonal,
        seasonal_variance,
        spread,
    )


def predict_moments(state: StateVector, target: Target) -> tuple[ForecastMoments, Estimate]:
    """Return the forecast for `target`, and the estimate of the expected value then. It needs one observation."""
    pair, step_count = allocate_scratch(2), count_regression_steps(state, target)
    if step_count > 0:
        autoregression.predict_path(state[AUTOREGRESSION:], step_count, step_count, pair)
    return combine_candidates(state, target, predict_candidates(state, target, pair[0], pair[1]))


def count_regression_steps(state: StateVector, target: Target) -> int:
    """Return the autoregression's horizon for `target`, on the local clock, or 0 if the key has no autoregression."""
    steps = clock.count_steps(state[CLOCK:], target.time) + target.clock_change
    return int(steps + 0.5) if target.axis.has_full_state else 0


def combine_candidates(
    state: StateVector, target: Target, candidates: Candidates
) -> tuple[ForecastMoments, Estimate]:
    """Return what `predict_moments` does, given the `candidates` for `target`."""
    steps, past = clock.count_steps(state[CLOCK:], target.time), state[HISTORY:]
    average, variance = candidates.average, candidates.variance
    stacked = stacking.StackedForecast(candidates.means[0], 1.0, 1.0, 0.0)
    if target.axis.has_full_state and steps > LONG_HORIZON_STEPS:
        stacked = stacking.stack_forecasts(state[STACKING:], candidates.means, steps)
    calibrated_variance = variance * (1.0 + stacked.share * (stacked.variance_ratio - 1.0))
    zero_probability = 0.0
    if past[history.HAS_NEGATIVE] == 0.0 and state[ZEROS + zeros.RATE] > 0.0:
        factor = get_factor(state, NONZERO_FACTOR, target)
        zero_probability = zeros.predict_zero(
            state[ZEROS:], past[history.COUNT], factor, past[history.PREVIOUS], steps
        )
    moments = ForecastMoments(
        target.time,
        steps,
        candidates.seasonal,
        candidates.seasonal_variance,
        candidates.spread,
        stacked.mean,
        calibrated_variance,
        min(candidates.one_step_variance, calibrated_variance),
        average.signal_variance + average.noise_variance,
        average.signal_share,
        variance * stacked.robust_ratio,
        stacked.share,
        zero_probability,
    )
    signal_variance = average.signal_variance * (1.0 + stacked.share * (stacked.variance_ratio - 1.0))
    return moments, make_estimate(average, stacked.mean, signal_variance + candidates.seasonal_variance)


def get_posterior_weights(state: StateVector) -> StateVector:
    """Return the filters' weights for the posterior. A new key uses those for predictions."""
    has_own = state[HAS_FULL_STATE] != 0.0 and state[POSTERIOR_WEIGHTS] != 0.0
    return state[POSTERIOR_WEIGHTS if has_own else FILTERS + filters.WEIGHTS :]


def make_estimate(average: filters.FilterAverage, mean: float, variance: float) -> Estimate:
    return Estimate(
        mean, variance, average.noise_variance, average.slope, average.deviation, average.seasonal
    )


def get_noise_factor(
    state: StateVector, center: float, units: float, typical_units: float, is_count: bool
) -> float:
    """Return the noise variance per unit for `units`, relative to that for `typical_units`."""
    if units == typical_units or units == 0.0:
        return 1.0
    floor = 0.0  # overdispersion is the part of the noise that more units do not average out
    if is_count and center > 0.0:
        complement = max(1.0 - center, 0.0) if state[HISTORY + history.HAS_TRIALS] != 0.0 else 1.0
        floor = noise.get_overdispersion(state[NOISE:]) * center * complement
    return min(max((1.0 / units + floor) / (1.0 / typical_units + floor), 1e-6), 1e6)


def make_context(state: StateVector, moments: ForecastMoments, event: Event) -> NoiseContext:
    """Return the context of `event`. Where a key has had trials and the event has none, it gets a typical number."""
    past, value = state[HISTORY:], event.value
    typical_units = max(past[history.TYPICAL_UNITS], MIN_UNITS)
    if event.trials == event.trials:
        units, is_proportion = event.trials, True
    elif past[history.HAS_TRIALS] != 0.0 and (value != value or is_count(value)):
        units, is_proportion = max((typical_units + 0.5) // 1.0, value if value == value else 1.0), True
    else:
        is_proportion = False
        units = min(max(event.exposure, MIN_UNITS), MAX_UNITS) if event.exposure == event.exposure else 1.0
    # The first value that is not a count has no mass, so it is scored by density, like those after it.
    is_count_data = is_proportion or (
        past[history.HAS_FRACTION] == 0.0 and (value != value or is_count(value))
    )
    noise_factor = get_noise_factor(state, moments.center, units, typical_units, is_count_data)
    return NoiseContext(
        units,
        typical_units,
        noise_factor,
        1.0 + (1.0 - moments.signal_share) * (noise_factor - 1.0),
        is_count_data,
        is_proportion,
        past[history.HAS_NEGATIVE] == 0.0 and history.get_upper_bound(past) == inf,
        past[history.COUNT],
        past[history.PREVIOUS],
        history.get_min_variance(past),
        abs(moments.seasonal - past[history.PREVIOUS_SEASONAL])
        > SEASONAL_JUMP_SDS * sqrt(moments.one_step_variance),
    )


def make_predictive(state: StateVector, moments: ForecastMoments, event: Event) -> BoundedPredictive:
    past, context = state[HISTORY:], make_context(state, moments, event)
    mixture, zero_weight = noise.build_mixture(state[NOISE:], moments, context)
    return BoundedPredictive(
        mixture,
        zero_weight,
        0.0 if context.is_proportion else history.get_lower_bound(past),
        history.get_upper_bound(past) if context.units == 1.0 and not context.is_proportion else inf,
        max(past[history.RESOLUTION] * context.units, 1e-300),
        moments.center * context.units,
        moments.seasonal * context.units,
        moments.spread,
    )


def make_posterior(state: StateVector) -> ExpectedValuePosterior:
    past, estimate = state[HISTORY:], unpack_fields(Estimate, state[ESTIMATE:])
    count, mean, has_trials = past[history.COUNT], estimate.mean, past[history.HAS_TRIALS] != 0.0
    lower, upper = history.get_lower_bound(past), 1.0 if has_trials else history.get_upper_bound(past)
    is_identified = count >= noise.MIN_COUNT and past[history.RESOLUTION] > 0.0
    variance, noise_variance = estimate.variance if is_identified else 0.0, estimate.noise_variance
    if count > 0.0 and past[history.HAS_FRACTION] == 0.0:
        # Few or equal counts understate the variance, so Jeffreys' posterior for their rate is a floor.
        units = min(count, noise.RATE_WINDOW) * past[history.TYPICAL_UNITS]
        margin = 0.5 / (units + 1.0 if has_trials else units)
        rate = min(max(mean, margin), 1.0 - margin) if has_trials else max(mean, margin)
        count_variance = rate * (1.0 - rate if has_trials else 1.0) / units
        if not is_identified or has_trials or rate * past[history.TYPICAL_UNITS] < SMALL_COUNT:
            mean, variance = rate, max(variance, count_variance)
    df = max(min(count - 1.0, filters.VARIANCE_WINDOW), MIN_POSTERIOR_DF)
    kind, first, second = match_moments(mean, variance, df, lower, upper)
    level = estimate.mean - estimate.deviation - estimate.seasonal
    return ExpectedValuePosterior(
        kind,
        first,
        second,
        df,
        lower,
        upper,
        level,
        estimate.slope,
        estimate.deviation,
        estimate.seasonal,
        sqrt(noise_variance),
        clock.get_step(state[CLOCK:]),
    )


def get_cached_moments(state: StateVector) -> ForecastMoments:
    return unpack_fields(ForecastMoments, state[MOMENTS:])
