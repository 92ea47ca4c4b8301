"""How one observation updates each part of the state."""

from math import sqrt

from stream.core.event import Event
from stream.core.frozen import StateVector, pack_fields
from stream.distributions.numerics.vector_ops import allocate_scratch
from stream.updaters.auto import (
    autoregression,
    clock,
    cycles,
    factors,
    filters,
    history,
    noise,
    periodicity,
    profile,
    slots,
    zeros,
)
from stream.updaters.auto.autoregression import LONG_SIZE
from stream.updaters.auto.layout import (
    AUTOREGRESSION,
    CLOCK,
    COMPACT_SIZE,
    CYCLES,
    ESTIMATE,
    EVENT_COUNT,
    FILTERS,
    FOUND_PERIOD,
    FULL_SIZE,
    HISTORY,
    NOISE,
    NONZERO_FACTOR,
    POSTERIOR_WEIGHTS,
    SPREAD_FACTOR,
    STACKING,
    ZEROS,
)
from stream.updaters.auto.moments import ForecastMoments, NoiseContext
from stream.updaters.auto.prediction import (
    MIN_SPREAD,
    Target,
    get_factor,
    get_noise_factor,
    get_posterior_weights,
    make_context,
    make_estimate,
)

MAX_RATE = 1e100
"""Values are learnt as at most this large, so that no sum of squares overflows."""

MIN_WEIGHT, MAX_WEIGHT = 1e-20, 1e6
OUTLIER_SDS = 4.5
COUNT_OUTLIER_MARGIN = 4.0
"""A count must also be this many above the limit, since the tail of a small count is much longer than its sd."""

MAX_SPREAD_SDS, MEAN_ABSOLUTE_Z = 4.0, 0.8
MIN_SPREAD_COUNT = 3.0
"""The absolute errors of smaller counts say little about their sd."""

SEASONAL_DECAY = 0.2
"""The share of the seasonal effect that an imprecise observation is assumed to refute, so that none sustains itself."""

VOLATILITY_WINDOW = 5.0
EARLY_SEARCH_COUNT = 6
"""After this many searches for a period, they become rare."""


def learn_event(state: StateVector, moments: ForecastMoments, target: Target, event: Event) -> float:
    """Update the state from `event`, whose forecast was `moments`. Return its value per unit, as learnt."""
    past, context = state[HISTORY:], make_context(state, moments, event)
    rate = min(max(event.value / context.units, -MAX_RATE), MAX_RATE)
    weight = min(max(event.weight, MIN_WEIGHT), MAX_WEIGHT)
    is_early = state[EVENT_COUNT] == history.FIRST_VALUE_COUNT and context.count == history.FIRST_VALUE_COUNT
    if is_early and history.has_early_outlier(past, rate, 1.0 / context.units if context.is_count else 0.0):
        for offset in range(HISTORY, COMPACT_SIZE):
            state[offset] = 0.0
    past[history.HAS_TRIALS] = 1.0 if context.is_proportion else 0.0
    winsorized_rate, outcome, seasonal = rate, history.INLIER, moments.seasonal
    if past[history.COUNT] == 0.0:
        filters.initialize_filters(state[FILTERS:], rate)
        noise.initialize_noise(state[NOISE:], rate)
        past[history.INLIER_RUN], seasonal = 1.0, 0.0
    else:
        winsorized_rate = _winsorize_rate(state, moments, context, rate)
        outcome = history.classify_value(past, rate, moments.center, winsorized_rate)
        noise.update_noise(state[NOISE:], moments, context, event.value, rate, weight)
        if outcome == history.LEVEL_SHIFT:
            winsorized_rate = state[NOISE + noise.LOCATIONS + noise.ROBUST] = rate
        elif outcome == history.DISCARDED:
            winsorized_rate = moments.center
        _update_mean_models(state, moments, context, target, rate, winsorized_rate, weight, outcome)

    count, previous = past[history.COUNT], past[history.PREVIOUS]
    zeros.update_zeros(state[ZEROS:], count, get_factor(state, NONZERO_FACTOR, target), previous, rate == 0.0)
    if target.axis.has_full_state and target.axis.step > 0.0:
        days, events_per_day = target.position / target.day_length, target.day_length / target.axis.step
        factors.update_factor(state[NONZERO_FACTOR:], days, events_per_day, 0.0 if rate == 0.0 else 1.0)
    history.record_value(past, event.value, rate, context.units, outcome == history.DISCARDED)
    past[history.PREVIOUS_SEASONAL] = seasonal
    if count > 0.0 and past[history.TYPICAL_UNITS] != context.typical_units:
        factor = get_noise_factor(
            state, moments.center, past[history.TYPICAL_UNITS], context.typical_units, context.is_count
        )
        filters.rescale_filters(state[FILTERS:], factor)

    min_variance = history.get_min_variance(past)
    average = filters.average_filters(
        state[FILTERS:],
        get_posterior_weights(state),
        0.0,
        seasonal,
        max(moments.spread, MIN_SPREAD),
        min_variance,
    )
    # The filters' update has absorbed the share `signal_share` of the error in the seasonal effect.
    retention = 1.0 - moments.signal_share
    variance = average.signal_variance + retention * retention * moments.seasonal_variance
    pack_fields(state[ESTIMATE:], make_estimate(average, average.mean, variance))
    return winsorized_rate


def _winsorize_rate(
    state: StateVector, moments: ForecastMoments, context: NoiseContext, rate: float
) -> float:
    """Return `rate`, limited to the plausible range around the forecast and around the previous inlier."""
    past, center = state[HISTORY:], moments.center
    if context.count < noise.MIN_COUNT or (
        rate == 0.0 and moments.zero_probability > noise.MIN_HURDLE_PROBABILITY
    ):
        return rate
    variance = max(moments.variance, moments.filter_variance) * context.variance_factor
    # The range is wider while the scale is uncertain.
    radius = OUTLIER_SDS * (1.0 + noise.MIN_COUNT / context.count) * sqrt(variance)
    if context.is_count:
        radius += COUNT_OUTLIER_MARGIN / context.units
    continuation = center
    if past[history.INLIER_RUN] > 0.0 and context.noise_factor == 1.0:
        continuation = context.previous + moments.seasonal - past[history.PREVIOUS_SEASONAL]
    low, high = min(center, continuation) - radius, max(center, continuation) + radius
    if rate > high:
        return min(rate, max(high, noise.get_skewed_limit(state[NOISE:], moments, context)))
    return max(rate, low)


def _update_mean_models(
    state: StateVector,
    moments: ForecastMoments,
    context: NoiseContext,
    target: Target,
    rate: float,
    winsorized_rate: float,
    weight: float,
    outcome: int,
) -> None:
    past, axis, spread = state[HISTORY:], target.axis, moments.spread
    is_ordinary = outcome <= history.WINSORIZED and moments.variance > 0.0
    z = (
        abs(winsorized_rate - moments.center) / sqrt(moments.variance * context.variance_factor)
        if is_ordinary
        else 1.0
    )
    z = min(z, 100.0)
    likelihood_power = 1.0 / sqrt(max(past[history.VOLATILITY], 1.0))
    past[history.VOLATILITY] += (z * z - past[history.VOLATILITY]) / VOLATILITY_WINDOW
    observation = filters.FilterInput(
        winsorized_rate,
        0.0 if outcome == history.DISCARDED else weight,
        moments.steps,
        moments.seasonal,
        spread,
        spread * spread * context.noise_factor,
        context.min_variance,
        likelihood_power,
        outcome == history.LEVEL_SHIFT,
    )
    filters.update_filters(
        state[FILTERS:], state[POSTERIOR_WEIGHTS:] if axis.has_full_state else state[:0], observation
    )

    # The other parts treat all observations alike, so an imprecise one is first shrunk towards its forecast.
    trust = min(weight, 1.0) / max(context.noise_factor, 1.0)
    if trust < 1.0:
        anchor = moments.center - SEASONAL_DECAY * moments.seasonal
        rate, winsorized_rate = anchor + trust * (rate - anchor), anchor + trust * (winsorized_rate - anchor)
    # Among zeros, the smallest change so far may be a whole spike, which is no sign of coarse rounding.
    resolution = past[history.RESOLUTION]
    min_sd = 0.5 * (
        min(resolution, 1.0) if context.is_count else resolution * (1.0 - state[ZEROS + zeros.RATE])
    )
    if context.count == 1.0:  # the first observation came before the step was known
        first_position = target.position - axis.step
        cycles.update_cycles(
            state[CYCLES:], axis, first_position, context.previous, context.previous, 1.0, min_sd
        )
    previous_cycle_count = state[CYCLES + slots.CYCLE_COUNT]
    cycles.update_cycles(state[CYCLES:], axis, target.position, rate, winsorized_rate, weight, min_sd)
    cycle_count = state[CYCLES + slots.CYCLE_COUNT]
    if previous_cycle_count == 0.0 < cycle_count:
        filters.widen_filters(state[FILTERS:])
    elif previous_cycle_count == 1.0 < cycle_count and profile.get_explained_variance(state[CYCLES:]) > 1.0:
        # The profile was shrunk during its second cycle, so the errors there were partly the cycle itself.
        filters.discount_variances(state[FILTERS:])
    if axis.has_full_state:
        if is_ordinary and axis.step > 0.0:
            days, events_per_day = target.position / target.day_length, target.day_length / axis.step
            is_small_count = (
                context.is_count
                and moments.center * context.units < MIN_SPREAD_COUNT
                and context.units != 1.0
            )
            error_size = MEAN_ABSOLUTE_Z if is_small_count else min(z, MAX_SPREAD_SDS) * spread
            factors.update_factor(state[SPREAD_FACTOR:], days, events_per_day, error_size)
        if moments.steps + target.clock_change >= 0.5 and clock.is_regular(state[CLOCK:]):
            _update_autoregression(state, moments, target, rate, winsorized_rate, likelihood_power)


def _update_autoregression(
    state: StateVector,
    moments: ForecastMoments,
    target: Target,
    rate: float,
    winsorized_rate: float,
    weight: float,
) -> None:
    regression, axis = state[AUTOREGRESSION:], target.axis
    cycle_steps = int(min(state[CYCLES + slots.PERIOD] / axis.step + 0.5, 1e9)) if axis.step > 0.0 else 0
    period = int(state[FOUND_PERIOD])
    if cycle_steps <= autoregression.MAX_SHORT_PERIOD or cycle_steps == period:
        period = period or cycle_steps
        transform = autoregression.RAW if state[HISTORY + history.HAS_NEGATIVE] else autoregression.ROOTED
    elif period > 0 and cycles.get_leading_period(state[CYCLES:], axis) == 0.0:
        transform = autoregression.RAW  # the profiles hold only an alias of that period
    else:
        transform = autoregression.ADJUSTED
    seasonal = moments.seasonal if transform == autoregression.ADJUSTED else 0.0
    rate, winsorized_rate = rate - seasonal, winsorized_rate - seasonal
    autoregression.configure_regression(regression, period, transform)
    autoregression.skip_steps(regression, int(moments.steps + target.clock_change + 0.5) - 1)
    if rate != winsorized_rate:
        rate = autoregression.clip_to_history(regression, rate, winsorized_rate)
    reference_variance = moments.filter_variance / (moments.spread * moments.spread)
    autoregression.update_autoregression(regression, rate, weight, moments.spread, reference_variance)


def search_period(state: StateVector) -> None:
    """Look for a period in the autoregression's history, if a search is due. Without times, it starts the cycles."""
    regression, count = state[AUTOREGRESSION:], int(state[AUTOREGRESSION + autoregression.VALUE_COUNT])
    interval = LONG_SIZE * (1 if count < EARLY_SEARCH_COUNT * LONG_SIZE else 16)
    if count == 0 or count % interval != 0 or not clock.is_regular(state[CLOCK:]):
        return
    values = allocate_scratch(LONG_SIZE)
    autoregression.write_history(regression, values)
    period = periodicity.find_period(values, int(regression[autoregression.PERIOD]))
    if period == 0 or period == state[FOUND_PERIOD]:
        return
    state[FOUND_PERIOD] = float(period)
    if state[CLOCK + clock.HAS_TIME] == 0.0:
        axis, start = cycles.CycleAxis(1.0, float(period), False, True), state[EVENT_COUNT] - len(values)
        for index in range(len(values)):
            cycles.update_cycles(state[CYCLES:], axis, start + index, values[index], values[index], 1.0, 0.0)
        filters.widen_filters(state[FILTERS:])
        for offset in range(STACKING, FULL_SIZE):
            state[offset] = 0.0
