"""The shape of the predictive: seven components, weighted by their one-step likelihood with a fixed share.

| Component | Distribution | Centre | Scale |
|---|---|---|---|
| HEAVY | t with 3 degrees of freedom | the forecast | the forecast's, recalibrated |
| LIGHT | t, and normal from 100 observations | the forecast | the forecast's, recalibrated |
| PERSISTENT | t | the previous value | the last few changes |
| ROBUST | t | a robust moving level | the last few errors |
| LOG_RATIO | log-normal | the forecast | its own |
| LOG_LEVEL | log-normal | an autoregression of the logarithm | its own |
| COUNT | negative binomial, or beta-binomial with trials | the forecast | a learnt overdispersion |

With trials, HEAVY is a more dispersed beta-binomial, and only COUNT is used besides.
"""

from math import exp, inf, log, log1p, nan, sqrt

from stream.core.frozen import StateVector
from stream.core.schema import StateSchema
from stream.distributions.mixture import Mixture, Weighted
from stream.distributions.numerics import log_or_minus_inf
from stream.distributions.numerics.vector_ops import allocate_scratch
from stream.updaters.auto.component import (
    BETA_BINOMIAL,
    LOG_NORMAL,
    NEGATIVE_BINOMIAL,
    STUDENT_T,
    NoiseComponent,
    make_improper_component,
)
from stream.updaters.auto.filters import LONG_HORIZON_STEPS
from stream.updaters.auto.moments import ForecastMoments, NoiseContext
from stream.updaters.auto.student import NORMAL_DF
from stream.updaters.fixed_share import MIN_LOG_SCORE, select_top_components, update_weights

HEAVY, LIGHT, PERSISTENT, ROBUST, LOG_RATIO, LOG_LEVEL, COUNT, COMPONENT_COUNT = range(8)

DEGREES_OF_FREEDOM = (3.0, 100.0, 3.0, 3.0, 500.0, 500.0)
VARIANCE_WINDOWS = (200.0, 200.0, 5.0, 10.0, 100.0, 100.0)
LOCATION_WINDOWS = (1.0, 1.0, 1.0, 8.0, 100.0, 200.0)
LONG_HORIZON_COMPONENTS = (HEAVY, LIGHT, HEAVY, HEAVY, LOG_RATIO, LOG_RATIO, COUNT)
"""The component that takes each one's weight as the horizon grows."""

SCHEMA = StateSchema(
    weights=COMPONENT_COUNT,
    shares=COMPONENT_COUNT,
    mean_weights=COMPONENT_COUNT,
    variances=COUNT,
    locations=COUNT - ROBUST,
    nonzero_count=1,
    log_autocovariance=1,
    log_lagged_variance=1,
    excess_variance=1,
    squared_means=1,
)
SHARES, MEAN_WEIGHTS, VARIANCES = SCHEMA.get_offsets("shares", "mean_weights", "variances")
LOCATIONS = SCHEMA.get_offsets("locations")[0] - ROBUST
NONZERO_COUNT, LOG_AUTOCOVARIANCE, LOG_LAGGED_VARIANCE = SCHEMA.get_offsets(
    "nonzero_count", "log_autocovariance", "log_lagged_variance"
)
EXCESS_VARIANCE, SQUARED_MEANS = SCHEMA.get_offsets("excess_variance", "squared_means")

SHARE, ADAPTATION_RATE, MIN_RELATIVE_WEIGHT = 0.005, 0.02, 0.01
MEAN_WEIGHT_WINDOW, DISPERSION_WINDOW, RATE_WINDOW = 200.0, 1000.0, 500.0
SHORT_HORIZON_STEPS = 10.0
PRIOR_COUNT = 10.0
INITIAL_HEAVY_VARIANCE = 0.6
MIN_COUNT, MIN_LOG_COUNT = 4.0, 10.0
MAX_LOG_VARIANCE = 9.0
"""A wider log-normal is left out, since its mean would dominate the mixture's."""

MAX_ERROR_SDS, MAX_ERROR_DISPERSIONS = 4.0, 6.0
"""Errors are winsorized at this many sd, and those of counts at this many variance-to-mean ratios more."""

MIN_SKEWED_WEIGHT = 0.3
"""With this much weight, the log-normal components decide what is an outlier."""

SMOOTHING_SHARE, COUNT_SIGNAL_SHARE = 0.02, 0.3
"""The shares of the mean's variance that round its floor at 0, and that a count's overdispersion is at least."""

DISPERSION_PRIOR_WEIGHT, HEAVY_INFLATION = 0.1, 4.0
MAX_COUNT_MEAN = 1e4
"""Above this mean the rounded components describe counts as well as the negative binomial, at less cost."""

MIN_SCORED_ROUNDING_WIDTH = 0.5
"""In the weights, a count that spans fewer standard units is scored by density, which errs by about 1%."""

MIN_HURDLE_PROBABILITY = 0.02
"""With a lower probability, a zero is an outlier, and no part of the forecast's mean."""


def initialize_noise(state: StateVector, value: float) -> None:
    """Set the state after the first `value`."""
    for index in range(COMPONENT_COUNT):
        state[index] = state[MEAN_WEIGHTS + index] = 1.0 / COMPONENT_COUNT
        state[SHARES + index] = SHARE / COMPONENT_COUNT
    state[VARIANCES + HEAVY], state[VARIANCES + LIGHT] = INITIAL_HEAVY_VARIANCE, 1.0
    state[LOCATIONS + ROBUST] = value


def _get_nonzero_share(moments: ForecastMoments) -> float:
    probability = moments.zero_probability
    return max(1.0 - probability, MIN_HURDLE_PROBABILITY) if probability > MIN_HURDLE_PROBABILITY else 1.0


def _get_positive_center(moments: ForecastMoments) -> float:
    """Return a smooth positive part of the point forecast."""
    center = moments.center
    smoothing_variance = SMOOTHING_SHARE * moments.one_step_variance * moments.signal_share
    return max(0.5 * (center + sqrt(center * center + smoothing_variance)), 1e-3 * sqrt(smoothing_variance))


def _get_location(state: StateVector, index: int, moments: ForecastMoments, context: NoiseContext) -> float:
    """Return the centre of a continuous component, which is a logarithm for the log-normal ones."""
    if index <= LIGHT:
        return moments.center / _get_nonzero_share(moments)
    if index == PERSISTENT:
        return context.previous
    location: float = state[LOCATIONS + index]
    if index == LOG_RATIO:
        return location + log_or_minus_inf(_get_positive_center(moments) / _get_nonzero_share(moments))
    if index == LOG_LEVEL and context.previous > 0.0 and state[LOG_LAGGED_VARIANCE] > 1e-30:
        coefficient = min(max(state[LOG_AUTOCOVARIANCE] / state[LOG_LAGGED_VARIANCE], 0.0), 1.0)
        location += coefficient * (log(context.previous) - location)
    return location


def _get_variance_unit(index: int, moments: ForecastMoments, context: NoiseContext) -> float:
    """Return the factor that turns a t component's stored variance into its squared scale at one step."""
    return context.variance_factor * (moments.one_step_variance if index <= LIGHT else 1.0)


def get_count_rate(moments: ForecastMoments, context: NoiseContext) -> float:
    """Return the expected count per unit. Jeffreys' half count keeps it away from the bounds."""
    margin = 0.5 / (min(context.count, RATE_WINDOW) * context.typical_units + 1.0)
    rate = max(_get_positive_center(moments), margin)
    return min(rate, 1.0 - max(margin, 1e-15)) if context.is_proportion else rate


def get_overdispersion(state: StateVector) -> float:
    """Return the variance of a count's rate from event to event, relative to the rate's square."""
    overdispersion: float = max(state[EXCESS_VARIANCE], 0.0) / (
        state[SQUARED_MEANS] + DISPERSION_PRIOR_WEIGHT
    )
    return overdispersion


def _make_count_component(
    state: StateVector, moments: ForecastMoments, context: NoiseContext, inflation: float
) -> NoiseComponent:
    rate, units = get_count_rate(moments, context), context.units
    complement = 1.0 - rate if context.is_proportion else 1.0
    unit_variance = rate * complement
    estimation_share = max(
        COUNT_SIGNAL_SHARE * moments.signal_share / (1.0 - min(moments.signal_share, 0.9)), 1e-3
    )
    # The variance of the rate, as a multiple of the variance of one unit's count.
    dispersion = max(get_overdispersion(state) * unit_variance, estimation_share / context.typical_units)
    dispersion += max(moments.variance - moments.one_step_variance, 0.0) / unit_variance
    dispersion += (inflation - 1.0) * (dispersion + 1.0 / context.typical_units)
    if context.is_proportion:
        total = max(1.0 / dispersion - 1.0, 1.0)
        return NoiseComponent(BETA_BINOMIAL, True, units, complement * total, rate * total)
    if rate * units > MAX_COUNT_MEAN or rate / dispersion < 1e-100:
        return make_improper_component(True)
    return NoiseComponent(NEGATIVE_BINOMIAL, True, 0.0, dispersion * units, rate / dispersion)


def make_component(
    state: StateVector, index: int, moments: ForecastMoments, context: NoiseContext
) -> NoiseComponent:
    """Return component `index` in the data's units. It is improper where it does not apply."""
    is_count, units = context.is_count, context.units
    if context.count > 0.0 and is_count and (index == COUNT or (context.is_proportion and index == HEAVY)):
        return _make_count_component(state, moments, context, 1.0 if index == COUNT else HEAVY_INFLATION)
    if (
        index == COUNT
        or context.is_proportion
        or context.count < MIN_COUNT
        or moments.one_step_variance <= 0.0
    ):
        return make_improper_component(is_count)
    location, variance = _get_location(state, index, moments, context), state[VARIANCES + index]
    nonzero_count = state[NONZERO_COUNT]
    if index >= LOG_RATIO:
        if not (context.is_positive and nonzero_count >= MIN_LOG_COUNT and 0.0 < variance < MAX_LOG_VARIANCE):
            return make_improper_component(is_count)
        variance *= context.variance_factor * (
            1.0 + 2.0 / (min(nonzero_count, VARIANCE_WINDOWS[index]) - 2.0)
        )
        growth = 0.0
        if moments.variance > moments.one_step_variance:
            squared_mean = exp(min(2.0 * location + variance, 700.0)) + 1e-300
            growth = min(
                log1p((moments.variance - moments.one_step_variance) / squared_mean), MAX_LOG_VARIANCE
            )
        return NoiseComponent(
            LOG_NORMAL, is_count, location + log(units) - 0.5 * growth, sqrt(variance + growth), 0.0
        )
    if index > LIGHT and nonzero_count < MIN_COUNT - 1.0:
        return make_improper_component(is_count)
    variance *= _get_variance_unit(index, moments, context) * (moments.variance / moments.one_step_variance)
    if index <= LIGHT:
        calibrated = moments.robust_variance if index == HEAVY else moments.variance
        variance += moments.long_horizon_share * (context.variance_factor * calibrated - variance)
    df = min(context.count - 1.0, DEGREES_OF_FREEDOM[index])
    df = NORMAL_DF if df == DEGREES_OF_FREEDOM[LIGHT] else df
    return NoiseComponent(
        STUDENT_T, is_count, units * location, units * sqrt(max(variance, context.min_variance)), df
    )


def build_mixture(
    state: StateVector, moments: ForecastMoments, context: NoiseContext
) -> tuple[Mixture, float]:
    """Return the mixture of HEAVY and the three heaviest other components, and the extra probability of zero."""
    recency, weights = (
        exp(-max(moments.steps - 1.0, 0.0) / SHORT_HORIZON_STEPS),
        allocate_scratch(COMPONENT_COUNT),
    )
    for index in range(COMPONENT_COUNT):
        if not context.is_seasonal_jump or moments.steps > LONG_HORIZON_STEPS:
            share = 0.0 if context.is_seasonal_jump else recency
            weights[index] += share * state[index]
            weights[LONG_HORIZON_COMPONENTS[index]] += (1.0 - share) * state[MEAN_WEIGHTS + index]
        elif LONG_HORIZON_COMPONENTS[index] == index:  # the others have centres that ignore the cycles
            weights[index] = state[MEAN_WEIGHTS + index]
    if context.is_proportion or (
        context.is_count and (context.count < MIN_COUNT or moments.one_step_variance <= 0.0)
    ):
        i, j, k = COUNT, HEAVY, HEAVY
    else:
        i, j, k = select_top_components(weights, COMPONENT_COUNT, MIN_RELATIVE_WEIGHT)
    first = second = third = fourth = make_component(state, HEAVY, moments, context)
    if i != HEAVY:
        second = make_component(state, i, moments, context)
    if j != HEAVY:
        third = make_component(state, j, moments, context)
    if k != HEAVY:
        fourth = make_component(state, k, moments, context)
    a = weights[HEAVY] if first.proper else 0.0
    b = weights[i] if i != HEAVY and second.proper else 0.0
    c = weights[j] if j != HEAVY and third.proper else 0.0
    d = weights[k] if k != HEAVY and fourth.proper else 0.0
    if a + b + c + d == 0.0:  # all are improper, and so is the mixture
        a = 1.0
    total, nonzero = a + b + c + d, 1.0 - moments.zero_probability
    a, b = a * _get_retention(first, nonzero), b * _get_retention(second, nonzero)
    c, d = c * _get_retention(third, nonzero), d * _get_retention(fourth, nonzero)
    retained = a + b + c + d
    parts = (
        Weighted(a / retained, first),
        Weighted(b / retained, second),
        Weighted(c / retained, third),
        Weighted(d / retained, fourth),
    )
    return Mixture(parts), 1.0 - retained / total


def _get_retention(component: NoiseComponent, nonzero_probability: float) -> float:
    """Return the share of a component's weight that the extra zero leaves. A count distribution has its own zeros."""
    return nonzero_probability if component.kind < NEGATIVE_BINOMIAL else 1.0


def get_skewed_limit(state: StateVector, moments: ForecastMoments, context: NoiseContext) -> float:
    """Return the largest ordinary value if the data are log-normal or mostly zero, and otherwise -inf."""
    ratio_weight, level_weight = state[MEAN_WEIGHTS + LOG_RATIO], state[MEAN_WEIGHTS + LOG_LEVEL]
    is_sparse = moments.zero_probability > 0.5 and state[NONZERO_COUNT] > 0.0 and not context.is_count
    if not (
        is_sparse
        or (ratio_weight + level_weight > MIN_SKEWED_WEIGHT and state[NONZERO_COUNT] >= MIN_LOG_COUNT)
    ):
        return -inf
    index = LOG_RATIO if ratio_weight > level_weight and not is_sparse else LOG_LEVEL
    variance = min(state[VARIANCES + index], MAX_LOG_VARIANCE)
    if state[NONZERO_COUNT] < MIN_LOG_COUNT:
        variance = 2.0
    return exp(min(_get_location(state, index, moments, context) + MAX_ERROR_SDS * sqrt(variance), 700.0))


def update_noise(
    state: StateVector,
    moments: ForecastMoments,
    context: NoiseContext,
    value: float,
    rate: float,
    weight: float,
) -> None:
    """Learn from an event's `value`, which is `rate` per unit."""
    is_zero, scores = value == 0.0 and moments.zero_probability > 0.0, allocate_scratch(COMPONENT_COUNT)
    for index in range(COMPONENT_COUNT):
        component = make_component(state, index, moments, context)
        retention, score = _get_retention(component, 1.0 - moments.zero_probability), nan
        if component.proper and is_zero:
            score = log_or_minus_inf(1.0 - retention + retention * exp(component.log_tails(0.0)[0]))
        elif component.proper:
            score = component.estimate_log_density(value, MIN_SCORED_ROUNDING_WIDTH)
            score += log(retention) if retention < 1.0 else 0.0
        scores[index] = min(score, -MIN_LOG_SCORE) if score > MIN_LOG_SCORE else MIN_LOG_SCORE
    update_weights(state, scores, state[SHARES:], COMPONENT_COUNT, weight, SHARE, ADAPTATION_RATE)
    gain = 1.0 / min(0.5 + 0.5 * context.count, MEAN_WEIGHT_WINDOW)
    for index in range(COMPONENT_COUNT):
        state[MEAN_WEIGHTS + index] += gain * (state[index] - state[MEAN_WEIGHTS + index])
    if context.is_count:
        _update_overdispersion(state, moments, context, value)
    if not (context.is_proportion or (is_zero and moments.zero_probability > MIN_HURDLE_PROBABILITY)):
        for index in range(COUNT if rate > 0.0 else LOG_RATIO):
            _update_component(state, index, moments, context, rate, weight)
        state[NONZERO_COUNT] += 1.0


def _update_overdispersion(
    state: StateVector, moments: ForecastMoments, context: NoiseContext, value: float
) -> None:
    """Update the moment estimate of the overdispersion, from a winsorized count."""
    rate = get_count_rate(moments, context)
    mean = min(rate * context.units, 1e100)
    variance = mean * (1.0 - rate) if context.is_proportion else mean
    dispersion = 1.0 + variance * get_overdispersion(state)
    # The tail falls by a factor e for each `dispersion` counts, so this limit is equally rare at any mean.
    error = min(
        abs(value - mean), MAX_ERROR_SDS * sqrt(variance * dispersion) + MAX_ERROR_DISPERSIONS * dispersion
    )
    discount = 1.0 - 1.0 / DISPERSION_WINDOW
    state[EXCESS_VARIANCE] = discount * state[EXCESS_VARIANCE] + (error * error - variance) / (1.0 + variance)
    state[SQUARED_MEANS] = discount * state[SQUARED_MEANS] + variance * variance / (1.0 + variance)


def _update_component(
    state: StateVector,
    index: int,
    moments: ForecastMoments,
    context: NoiseContext,
    rate: float,
    weight: float,
) -> None:
    """Update a continuous component's variance and location by one step of online EM, from a winsorized error."""
    is_log, count = index >= LOG_RATIO, state[NONZERO_COUNT]
    if index == LOG_LEVEL and state[VARIANCES + index] == 0.0 and state[LOCATIONS + index] == 0.0:
        state[LOCATIONS + index] = log(rate)
        return
    unit = context.variance_factor if is_log else _get_variance_unit(index, moments, context)
    location = _get_location(state, index, moments, context)
    if moments.one_step_variance <= 0.0 or location == -inf or (index <= LIGHT and context.count < MIN_COUNT):
        return
    error, df = (log(rate) if is_log else rate) - location, DEGREES_OF_FREEDOM[index]
    variance = max(state[VARIANCES + index], 1e-20 if is_log else context.min_variance / unit)
    precision = 1.0
    if index <= LIGHT or (count >= MIN_COUNT - 1.0 and state[VARIANCES + index] > 0.0):
        limit = MAX_ERROR_SDS * (1.0 + MIN_COUNT / max(count, MIN_COUNT)) * sqrt(variance * unit)
        error = min(max(error, -limit), limit)
        precision = (df + 1.0) / (df + error * error / unit / max(variance, 1e-300))
    prior_count = PRIOR_COUNT if index <= LIGHT else 0.0
    gain = min(weight / min(count + 1.0 + prior_count, VARIANCE_WINDOWS[index]), 1.0)
    state[VARIANCES + index] += gain * (precision * error * error / unit - state[VARIANCES + index])
    if index == LOG_LEVEL:
        error += location - state[LOCATIONS + index]
        if context.previous > 0.0:
            lagged, discount = (
                log(context.previous) - state[LOCATIONS + index],
                1.0 - 1.0 / LOCATION_WINDOWS[index],
            )
            state[LOG_AUTOCOVARIANCE] = discount * state[LOG_AUTOCOVARIANCE] + lagged * error
            state[LOG_LAGGED_VARIANCE] = discount * state[LOG_LAGGED_VARIANCE] + lagged * lagged
    if index >= ROBUST:
        prior_count = PRIOR_COUNT if index == LOG_RATIO else 1.0
        gain = min(weight / min(count + 1.0 + prior_count, LOCATION_WINDOWS[index]), 1.0)
        state[LOCATIONS + index] += gain * precision * error
