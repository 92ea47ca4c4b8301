"""Level, trend and autocorrelation: dynamic linear models, averaged by their recent likelihood.

Each filter has a level, one more state (a damped slope, or an autoregressive deviation), and an unknown noise
variance with a discounted conjugate posterior (West and Harrison, Bayesian Forecasting and Dynamic Models, 1997).
The weights follow dynamic model averaging (Raftery, Karny and Ettler, 2010). State variances are in units of the
noise variance, and evolve in continuous time, so a gap or a horizon of any length has a closed form.
"""

from math import exp, expm1, log, log1p, sqrt

from stream.core.frozen import Frozen, StateVector
from stream.core.schema import StateSchema
from stream.distributions.numerics.vector_ops import allocate_scratch

STATIC, MOVING, TREND, AUTOREGRESSIVE = range(4)


class FilterSpec(Frozen):
    """The fixed parameters of one filter. Variances are per step, relative to the noise variance."""

    kind: int
    level_variance: float
    drift_variance: float
    """The innovation variance of the second state: a slope under TREND, and otherwise a deviation."""

    decay_rate: float
    """The second state shrinks by the factor exp(-decay_rate) per step."""

    seasonal_loading: float
    """1 if the filter describes the seasonally adjusted values, and 0 if it describes the values."""

    log_prior: float
    step_loss: float
    """The share of the second state that decays in one step."""


def _make_spec(
    kind: int, level_variance: float, drift_variance: float, decay_rate: float, loading: float, prior: float
) -> FilterSpec:
    return FilterSpec(
        kind, level_variance, drift_variance, decay_rate, loading, log(prior), -expm1(-decay_rate)
    )


SPECS = (
    _make_spec(STATIC, 4e-6, 0.0, 1.0, 1.0, 2.0),
    _make_spec(MOVING, 3e-3, 0.0, 1.0, 1.0, 1.0),
    _make_spec(AUTOREGRESSIVE, 0.3, 50.0, 0.3, 1.0, 0.5),
    _make_spec(AUTOREGRESSIVE, 3e-3, 0.5, 0.1, 1.0, 0.5),
    _make_spec(MOVING, 0.05, 0.0, 1.0, 1.0, 3.0),
    _make_spec(MOVING, 0.5, 0.0, 1.0, 1.0, 1.0),
    _make_spec(MOVING, 100.0, 0.0, 1.0, 0.0, 0.5),
    _make_spec(TREND, 0.0, 1e-10, 1e-9, 0.0, 1.0),
    _make_spec(TREND, 0.02, 2e-4, 0.02, 1.0, 1.0),
)
FILTER_COUNT = len(SPECS)
SLOW_LEVEL_INDEX, SLOW_DEVIATION_INDEX = 1, 3
"""The filters that are candidates of their own at long horizons."""

_LEVEL_BLOCKS = {"noise_variance": 1, "level": 1, "level_variance": 1}
LEVEL_SCHEMA = StateSchema(**_LEVEL_BLOCKS)
DRIFT_SCHEMA = StateSchema(**_LEVEL_BLOCKS, drift=1, covariance=1, drift_variance=1)
NOISE_VARIANCE, LEVEL, LEVEL_VARIANCE = DRIFT_SCHEMA.get_offsets(*_LEVEL_BLOCKS)
DRIFT, COVARIANCE, DRIFT_VARIANCE = DRIFT_SCHEMA.get_offsets("drift", "covariance", "drift_variance")
_FILTER_BLOCKS = {
    f"filter_{index}": DRIFT_SCHEMA if spec.drift_variance else LEVEL_SCHEMA
    for index, spec in enumerate(SPECS)
}
SCHEMA = StateSchema(**_FILTER_BLOCKS, weights=FILTER_COUNT, count=1)
OFFSETS = SCHEMA.get_offsets(*_FILTER_BLOCKS)
WEIGHTS, COUNT = SCHEMA.get_offsets("weights", "count")

LONG_HORIZON_STEPS = 1.5
VARIANCE_WINDOW = 100.0
SQUARING_COUNT = 5
MAX_DEGREES_OF_FREEDOM = 2.0**SQUARING_COUNT - 1.0
DISCOUNT_INTERVAL = 8
"""The weights are discounted once in this many observations."""

WEIGHT_DISCOUNT, MIN_WEIGHT = 0.89, 1e-9
POSTERIOR_DISCOUNT, MIN_POSTERIOR_WEIGHT = 0.975, 2e-4
RESTART_COUNT, RESTART_LEVEL_VARIANCE, RESTART_SLOPE_VARIANCE = 4.0, 0.5, 0.02
NEGLIGIBLE_WEIGHT = 1e-6
MAX_PRIOR_SLOPE_VARIANCE = 1.0
MAX_VARIANCE = 1e220
MIN_VARIANCE = 1e-250
"""A smaller variance counts as zero, so that no ratio of variances overflows."""


class FilterMoments(Frozen):
    """The mean and covariance of one filter's two states."""

    level: float
    drift: float
    level_variance: float
    covariance: float
    drift_variance: float


class FilterAverage(Frozen):
    """The weighted average of the filters at one time, in the data's units."""

    mean: float
    signal_variance: float
    """The variance of `mean`, within and between filters."""

    noise_variance: float
    signal_share: float
    """The expected share of the predictive variance that is not noise."""

    slope: float
    deviation: float
    seasonal: float


def initialize_filters(state: StateVector, value: float) -> None:
    """Set the posterior after one `value`, under a flat prior on the level and a stationary one on the drift."""
    for index in range(FILTER_COUNT):
        spec, block = SPECS[index], state[OFFSETS[index] :]
        variance = spec.drift_variance / (2.0 * spec.decay_rate)
        if spec.kind == TREND:
            _write_moments(
                block, spec, FilterMoments(value, 0.0, 1.0, 0.0, min(variance, MAX_PRIOR_SLOPE_VARIANCE))
            )
        else:
            _write_moments(block, spec, FilterMoments(value, 0.0, 1.0 + variance, -variance, variance))
        state[WEIGHTS + index] = exp(spec.log_prior)


def _write_moments(block: StateVector, spec: FilterSpec, moments: FilterMoments) -> None:
    block[LEVEL], block[LEVEL_VARIANCE] = moments.level, moments.level_variance
    if spec.drift_variance > 0.0:
        block[DRIFT], block[COVARIANCE] = moments.drift, moments.covariance
        block[DRIFT_VARIANCE] = moments.drift_variance


def propagate_moments(block: StateVector, spec: FilterSpec, steps: float, spread: float) -> FilterMoments:
    """Return a filter's moments `steps` later. `spread` is the relative noise sd at that time."""
    level = block[LEVEL]
    level_variance = block[LEVEL_VARIANCE] + spec.level_variance * (
        steps + min(steps, 1.0) * (spread * spread - 1.0)
    )
    if spec.drift_variance == 0.0:
        return FilterMoments(level, 0.0, level_variance, 0.0, 0.0)
    drift, covariance, drift_variance = block[DRIFT], block[COVARIANCE], block[DRIFT_VARIANCE]
    if steps > 0.0:
        loss = spec.step_loss if steps == 1.0 else -expm1(-spec.decay_rate * steps)
        retention = 1.0 - loss
        if spec.kind == TREND:
            # `decay_integral` is the integral of the decay. The innovation's term is exact at both ends of `loss`.
            decay_integral = loss / spec.decay_rate
            innovation = spec.drift_variance * decay_integral * decay_integral
            level += decay_integral * drift
            level_variance += decay_integral * (2.0 * covariance + decay_integral * drift_variance)
            level_variance += innovation * steps / (3.0 - 2.0 * loss)
            covariance = retention * (covariance + decay_integral * drift_variance) + 0.5 * innovation
        else:
            covariance *= retention
        drift *= retention
        drift_variance *= retention * retention
        drift_variance += spec.drift_variance * loss * (1.0 + retention) / (2.0 * spec.decay_rate)
    return FilterMoments(level, drift, level_variance, covariance, drift_variance)


def predict_filter_mean(
    state: StateVector, index: int, steps: float, seasonal: float, spread: float
) -> float:
    """Return the forecast of filter `index` alone."""
    spec = SPECS[index]
    moments = propagate_moments(state[OFFSETS[index] :], spec, steps, spread)
    return (
        moments.level
        + (0.0 if spec.kind == TREND else spread) * moments.drift
        + spec.seasonal_loading * seasonal
    )


def average_filters(
    state: StateVector,
    weights: StateVector,
    steps: float,
    seasonal: float,
    spread: float,
    min_variance: float,
) -> FilterAverage:
    """Return the averaged forecast `steps` after the latest update. With 0 steps it is the filtered estimate.

    At long horizons the filters' sds are averaged, not their variances. Otherwise an improbable random walk would
    widen every quantile, where in the exact mixture it reaches only the far tails.
    """
    total = mean = signal = noise = share = slope = deviation = seasonal_weight = 0.0
    sd_total = variance_total = 0.0
    for index in range(FILTER_COUNT):
        weight = weights[index]
        if weight > NEGLIGIBLE_WEIGHT:
            spec, block = SPECS[index], state[OFFSETS[index] :]
            moments = propagate_moments(block, spec, steps, spread)
            loading = 0.0 if spec.kind == TREND else spread
            offset = moments.level + loading * moments.drift + spec.seasonal_loading * seasonal - mean
            variance = moments.level_variance + loading * (
                2.0 * moments.covariance + loading * moments.drift_variance
            )
            variance, scale = max(variance, 0.0), max(block[NOISE_VARIANCE], min_variance)
            fraction = weight / (total + weight)
            signal += weight * scale * variance + total * fraction * offset * offset
            mean += fraction * offset
            total += weight
            noise += weight * scale
            share += weight * variance / (variance + spread * spread)
            slope += weight * moments.drift if spec.kind == TREND else 0.0
            deviation += weight * loading * moments.drift
            seasonal_weight += weight * spec.seasonal_loading
            if steps > LONG_HORIZON_STEPS:
                variance_total += weight * scale * (variance + spread * spread)
                sd_total += weight * sqrt(scale * (variance + spread * spread))
    unit = 1.0 / total
    signal = max(signal - max(variance_total - sd_total * unit * sd_total, 0.0), 0.0)
    return FilterAverage(
        mean,
        signal * unit,
        noise * unit * spread * spread,
        share * unit,
        slope * unit,
        deviation * unit,
        seasonal * seasonal_weight * unit,
    )


class FilterInput(Frozen):
    """One observation, with its conditions."""

    value: float
    weight: float
    steps: float
    seasonal: float
    spread: float
    noise_variance: float
    """The variance of this observation's noise, relative to a typical one's."""

    min_variance: float
    likelihood_power: float
    """Below 1 during a volatile period, whose errors would otherwise decide the weights."""

    is_level_shift: bool


def update_filters(state: StateVector, posterior_weights: StateVector, observation: FilterInput) -> None:
    """Apply the Kalman update to each filter, and Bayes' rule with forgetting to both sets of weights.

    The weights in `state` forget quickly, which predicts best. `posterior_weights` forget slowly, so that the
    posterior of a constant level narrows. A new key has none: its vector is empty.
    """
    state[COUNT] += 1.0
    weights, likelihoods, maximum = state[WEIGHTS:], allocate_scratch(FILTER_COUNT), -1e308
    for index in range(FILTER_COUNT):
        likelihoods[index] = _update_filter(state[OFFSETS[index] :], SPECS[index], observation, state[COUNT])
        maximum = max(maximum, likelihoods[index])
    for index in range(FILTER_COUNT):
        likelihoods[index] = exp(max(likelihoods[index] - maximum, -100.0))
    is_discounted = int(state[COUNT]) % DISCOUNT_INTERVAL == 0
    if len(posterior_weights):
        if posterior_weights[0] == 0.0:
            for index in range(FILTER_COUNT):
                posterior_weights[index] = weights[index]
        _update_weights(
            posterior_weights, likelihoods, POSTERIOR_DISCOUNT if is_discounted else 1.0, MIN_POSTERIOR_WEIGHT
        )
    _update_weights(weights, likelihoods, WEIGHT_DISCOUNT if is_discounted else 1.0, MIN_WEIGHT)


def _update_weights(
    weights: StateVector, likelihoods: list[float], discount: float, min_weight: float
) -> None:
    """Update weights that are relative to the largest. A `discount` below 1 first moves them towards the prior."""
    maximum = 0.0
    for index in range(FILTER_COUNT):
        if discount < 1.0:
            weights[index] = exp(discount * log(weights[index]) + (1.0 - discount) * SPECS[index].log_prior)
        weights[index] *= likelihoods[index]
        maximum = max(maximum, weights[index])
    for index in range(FILTER_COUNT):
        # The floor lets a filter recover, but not one so far off that it would dominate the variance.
        likelihood = max(likelihoods[index], 1e-9)
        weights[index] = max(weights[index] / maximum, min_weight * likelihood * likelihood * likelihood)


def _get_error_variance(state: StateVector, index: int) -> float:
    """Return about the variance of a filter's one-step errors."""
    block = state[OFFSETS[index] :]
    moments = propagate_moments(block, SPECS[index], 1.0, 1.0)
    drift_variance = 0.0 if SPECS[index].kind == TREND else 2.0 * moments.covariance + moments.drift_variance
    variance: float = block[NOISE_VARIANCE] * (1.0 + moments.level_variance + drift_variance)
    return min(max(variance, MIN_VARIANCE), MAX_VARIANCE)


def discount_variances(state: StateVector) -> None:
    """Give the noise variances so far the weight of a few observations."""
    state[COUNT] = min(state[COUNT], RESTART_COUNT)


def widen_filters(state: StateVector) -> None:
    """Discount what the filters learnt before a seasonal profile existed, since they took the cycle for noise."""
    discount_variances(state)
    min_variance = MAX_VARIANCE
    for index in range(FILTER_COUNT):
        min_variance = min(min_variance, _get_error_variance(state, index))
    for index in range(FILTER_COUNT):
        spec, block = SPECS[index], state[OFFSETS[index] :]
        state[WEIGHTS + index] = exp(spec.log_prior) * max(
            min_variance / _get_error_variance(state, index), 1e-30
        )
        block[LEVEL_VARIANCE] += spec.seasonal_loading * RESTART_LEVEL_VARIANCE
        if spec.kind == TREND:
            block[DRIFT_VARIANCE] += spec.seasonal_loading * RESTART_SLOPE_VARIANCE


def rescale_filters(state: StateVector, factor: float) -> None:
    """Multiply the typical noise variance by `factor`, and leave the absolute state variances as they are."""
    for index in range(FILTER_COUNT):
        block = state[OFFSETS[index] :]
        block[NOISE_VARIANCE] = min(block[NOISE_VARIANCE] * factor, MAX_VARIANCE)
        block[LEVEL_VARIANCE] /= factor
        if SPECS[index].drift_variance > 0.0:
            block[COVARIANCE] /= factor
            block[DRIFT_VARIANCE] /= factor


def rescale_slopes(state: StateVector, factor: float) -> None:
    """Express the slopes per step of `factor` times the previous length."""
    for index in range(FILTER_COUNT):
        if SPECS[index].kind == TREND:
            block = state[OFFSETS[index] :]
            block[DRIFT] *= factor
            block[COVARIANCE] *= factor
            block[DRIFT_VARIANCE] *= factor * factor


def _update_filter(block: StateVector, spec: FilterSpec, observation: FilterInput, count: float) -> float:
    """Update one filter from its observation number `count`, and return the tempered log likelihood."""
    prior = propagate_moments(block, spec, observation.steps, observation.spread)
    loading = 0.0 if spec.kind == TREND else observation.spread
    error = observation.value - (
        prior.level + loading * prior.drift + spec.seasonal_loading * observation.seasonal
    )
    if observation.is_level_shift:  # an intervention: the level restarts from this observation
        _write_moments(block, spec, prior)
        block[LEVEL] += error
        block[LEVEL_VARIANCE] += observation.noise_variance
        return 0.0
    level_term = prior.level_variance + loading * prior.covariance
    drift_term = prior.covariance + loading * prior.drift_variance
    signal_variance = max(level_term + loading * drift_term, 0.0)
    precision = observation.weight / (observation.weight * signal_variance + observation.noise_variance)
    posterior = FilterMoments(
        prior.level + level_term * precision * error,
        prior.drift + drift_term * precision * error,
        max(prior.level_variance - level_term * level_term * precision, 0.0),
        prior.covariance - level_term * drift_term * precision,
        max(prior.drift_variance - drift_term * drift_term * precision, 0.0),
    )
    _write_moments(block, spec, posterior)

    variance = signal_variance + observation.noise_variance
    square, scale = error * error / variance, max(block[NOISE_VARIANCE], observation.min_variance)
    # Weights that grow linearly with `count` soon discount the errors from before a cycle was known.
    gain = min(observation.weight / min(0.5 * (count + 1.0), VARIANCE_WINDOW), 1.0)
    block[NOISE_VARIANCE] += gain * (square - block[NOISE_VARIANCE])
    if count < 2.0 or observation.min_variance < MIN_VARIANCE:
        return 0.0
    df = min(count - 1.0, MAX_DEGREES_OF_FREEDOM)
    excess = min(square / scale / df, 1e300)
    if df == MAX_DEGREES_OF_FREEDOM and excess < 1.0:  # squaring costs less than a second logarithm
        base = 1.0 + excess
        for _ in range(SQUARING_COUNT):
            base *= base
        deviance = log(variance * scale * base)
    else:
        deviance = log(variance * scale) + (df + 1.0) * log1p(excess)
    power = observation.likelihood_power * min(observation.weight, 1.0)
    return -0.5 * power * deviance


def get_leading_kind(state: StateVector, weights: StateVector) -> int:
    """Return the kind of the filter with the largest weight. A slope within 3 sd of 0 is no trend."""
    leader = 0
    for index in range(1, FILTER_COUNT):
        if weights[index] > weights[leader]:
            leader = index
    spec, block = SPECS[leader], state[OFFSETS[leader] :]
    if (
        spec.kind == TREND
        and block[DRIFT] * block[DRIFT] <= 9.0 * block[DRIFT_VARIANCE] * block[NOISE_VARIANCE]
    ):
        return STATIC if spec.level_variance == 0.0 else MOVING
    return spec.kind
