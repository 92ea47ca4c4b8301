"""The six statistics that `auto`'s alert policy charts, and the anomaly that each one signals."""

from math import copysign, inf, log, sqrt

from stream.core.frozen import Frozen, StateVector
from stream.core.schema import StateSchema
from stream.engine.alerts.episodes import MIN_CONSTANT_COUNT
from stream.engine.alerts.parameters import AdaptiveParameters
from stream.engine.alerts.reasons import DROP, SHIFT_DOWN, SHIFT_UP, SPIKE, SPREAD
from stream.engine.alerts.residuals import Residuals
from stream.engine.alerts.thresholds import (
    CHART_SCHEMA,
    CHART_SIZE,
    HIGHEST,
    LOWEST,
    MAX_SCORE,
    PEAK,
    SCALE,
    ChartContext,
    get_extreme,
)
from stream.updaters.wrapper import fill_zeros

VALUE_CHART, JUMP_CHART, SHORT_CHART, LONG_CHART, RATIO_CHART, SPREAD_CHART, CHART_COUNT = range(7)

CHARTS_SCHEMA: StateSchema = StateSchema(
    charts=CHART_SCHEMA.repeat(CHART_COUNT),
    short_mean=1,
    long_mean=1,
    in_control_long_scale=1,  # the long chart's scale from before its current excursion
    previous_residual=1,
    recent_change=1,  # two moving averages of the absolute difference between successive residuals
    typical_change=1,
    jump_holdoff=1,  # the events for which the model's forecast may still follow a past incident
)
SHORT_MEAN, LONG_MEAN, IN_CONTROL_LONG_SCALE, JUMP_HOLDOFF = CHARTS_SCHEMA.get_offsets(
    "short_mean", "long_mean", "in_control_long_scale", "jump_holdoff"
)
PREVIOUS_RESIDUAL, RECENT_CHANGE, TYPICAL_CHANGE = CHARTS_SCHEMA.get_offsets(
    "previous_residual", "recent_change", "typical_change"
)

CHANGE_PER_SD = 1.128
"""The mean absolute difference of two independent standard Gaussian values."""

MAX_CHANGE_RATIO = 4.0
"""Bounds a change, as a multiple of the typical one, so that one outlier is not a change of spread."""

SPREAD_WINDOW = 600.0
"""The number of events that the typical change averages over."""

MIN_JUMP_SCALE_RATIO = 1e-3
"""Bounds the jump chart's scale by the value chart's, since a noiseless series is forecast almost exactly."""

MAX_DROP_LOG_RATIO = -1.0
"""The ratio chart signals only a fall to below about a third of the baseline."""

MIN_NOISE_AGE = 60.0
"""The number of events from which the noise's spread and autocorrelation are taken as known."""

MAX_WHITE_NOISE_SD_RATIO = 1.5
MAX_WEAK_CORRELATION_SD_RATIO = 2.5
"""Below these values of `get_long_run_sd_ratio`, residuals count as independent, and as weakly autocorrelated."""

MAX_ISOLATED_SHORT_TOTAL, MAX_ISOLATED_LONG_TOTAL = 1.75, 3.0
"""The discounted counts in each moving average below which a count is isolated. Two in a row exceed the first."""

MIN_SHIFT_SD = 0.7
"""The smallest lasting shift that the recovery test allows for."""

RECOVERY_SD = 1.5
"""However large the incident, a value is evidence of recovery only within this distance, plus the long mean's sd."""


class Signal(Frozen):
    """A chart's reading, which is anomalous if `score` is above 1."""

    reason: int
    score: float
    residual: float


def get_chart(state: StateVector, index: int) -> StateVector:
    """Return the state from a chart's start. The value chart is first, so `state` itself serves as that."""
    return state[index * CHART_SIZE :]


def clip_residual(residual: float, limit: float) -> float:
    """Clip to the limit, unless that is 0."""
    return copysign(min(abs(residual), limit), residual) if limit > 0.0 else residual


def _get_mean_sd(span: float) -> float:
    """Return the sd of an exponentially weighted mean of independent values with unit variance."""
    return 1.0 / sqrt(2.0 * span - 1.0)


def _get_white_noise_scale(state: StateVector, span: float) -> float:
    """Return the sd that a moving average over `span` would have if the residuals were independent."""
    scale: float = state[TYPICAL_CHANGE] / CHANGE_PER_SD * _get_mean_sd(span)
    return scale


def initialize_charts(state: StateVector, parameters: AdaptiveParameters, sd: float, level: float) -> None:
    fill_zeros(state, 0, CHART_COUNT * CHART_SIZE)
    raise_scales(state, parameters, sd)
    get_chart(state, RATIO_CHART)[SCALE] = sd / level if level > sd else 1.0
    get_chart(state, SPREAD_CHART)[SCALE] = _get_mean_sd(parameters.long_span)
    state[RECENT_CHANGE] = state[TYPICAL_CHANGE] = CHANGE_PER_SD * sd


def raise_scales(state: StateVector, parameters: AdaptiveParameters, sd: float) -> None:
    """Make each scale at least that of independent values with standard deviation `sd`."""
    for index, span in enumerate((1.0, 1.0, parameters.short_span, parameters.long_span)):
        chart = get_chart(state, index)
        chart[SCALE] = max(chart[SCALE], sd * _get_mean_sd(span))


def update_value_charts(
    state: StateVector, context: ChartContext, residuals: Residuals, limit: float
) -> Signal:
    """Chart the event by itself: against the baseline, as a jump, and as a ratio. `limit` is the first's."""
    residual, error, age = residuals.from_baseline, residuals.from_forecast, context.age
    is_unscaled = limit == 0.0 and age < MIN_CONSTANT_COUNT
    score = context.observe_value(state, residual, inf if is_unscaled else 0.0)

    # A jump is the distance outside both the forecast and the recent mean, so the end of a burst is none.
    from_recent = residual - state[SHORT_MEAN]
    jump = copysign(min(abs(error), abs(from_recent)), error) if (error > 0.0) == (from_recent > 0.0) else 0.0
    # A new key learns whole any jump within its range of values, as in a sawtooth.
    uncensored_size = inf if is_unscaled else limit * min(context.parameters.level_window / age, 1.0)
    jump_chart = get_chart(state, JUMP_CHART)
    jump_chart[SCALE] = max(jump_chart[SCALE], MIN_JUMP_SCALE_RATIO * state[SCALE])
    jump_score = context.observe_value(jump_chart, jump, uncensored_size)
    tests_jump = context.is_learning and state[JUMP_HOLDOFF] == 0.0
    state[JUMP_HOLDOFF] = max(state[JUMP_HOLDOFF] - 1.0, 0.0)

    ratio_score = context.observe_value(get_chart(state, RATIO_CHART), residuals.log_ratio, 0.0)
    if limit > 0.0 and residuals.log_ratio < MAX_DROP_LOG_RATIO:
        score = max(score, ratio_score)
    if limit > 0.0 and tests_jump and jump_score > score:
        score, residual = jump_score, jump
    return Signal(SPIKE if residual > 0.0 else DROP, 0.0 if is_unscaled else score, residual)


def clear_long_extremes(state: StateVector) -> None:
    """Discard the long mean's extremes, which a cycle that was not yet in the baseline has set."""
    chart = get_chart(state, LONG_CHART)
    chart[LOWEST] = chart[HIGHEST] = chart[PEAK] = 0.0


def get_long_run_sd_ratio(state: StateVector, parameters: AdaptiveParameters, age: float) -> float:
    """Return the long mean's scale over that of independent residuals, or infinity while it is unknown."""
    white_scale = _get_white_noise_scale(state, parameters.long_span)
    is_known = age > MIN_NOISE_AGE and white_scale > 0.0 and state[IN_CONTROL_LONG_SCALE] > 0.0
    ratio: float = state[IN_CONTROL_LONG_SCALE] / white_scale if is_known else inf
    return ratio


def _get_white_noise_limit(state: StateVector, context: ChartContext) -> float:
    """Return an extreme limit for the short mean that does not depend on its scale, which a new key learns fast."""
    parameters, extreme = context.parameters, get_extreme(get_chart(state, SHORT_CHART), state[SHORT_MEAN])
    sd = _get_white_noise_scale(state, parameters.short_span)
    limit: float = max(parameters.extreme_ratio * context.min_extreme_sd * sd, 2.0 * extreme)
    return limit


def is_isolated_count(state: StateVector, parameters: AdaptiveParameters, residuals: Residuals) -> bool:
    """Whether the event is within one count of the baseline, and neither moving average holds several such.

    One count can be many standard deviations of a sparse series, but is the least by which it can vary.
    """
    short_total = abs(state[SHORT_MEAN]) * parameters.short_span
    long_total = abs(state[LONG_MEAN]) * parameters.long_span
    return residuals.is_within_one_count and bool(
        short_total < MAX_ISOLATED_SHORT_TOTAL and long_total < MAX_ISOLATED_LONG_TOTAL
    )


def update_shift_charts(state: StateVector, context: ChartContext, clipped: float) -> Signal:
    """Chart a short and a long moving average of the clipped residual."""
    parameters, long_chart = context.parameters, get_chart(state, LONG_CHART)
    state[SHORT_MEAN] += (clipped - state[SHORT_MEAN]) / parameters.short_span
    state[LONG_MEAN] += (clipped - state[LONG_MEAN]) / parameters.long_span
    short_mean, long_mean = state[SHORT_MEAN], state[LONG_MEAN]
    if abs(long_mean) < parameters.excess_sd * long_chart[SCALE]:
        state[IN_CONTROL_LONG_SCALE] = long_chart[SCALE]
    long_run_sd_ratio = get_long_run_sd_ratio(state, parameters, context.age)
    short_limit = (
        _get_white_noise_limit(state, context) if long_run_sd_ratio < MAX_WEAK_CORRELATION_SD_RATIO else inf
    )
    is_white_noise = long_run_sd_ratio < MAX_WHITE_NOISE_SD_RATIO
    short_score = context.observe_mean(get_chart(state, SHORT_CHART), short_mean, is_white_noise)
    short_score = max(short_score, abs(short_mean) / short_limit)
    long_score = context.observe_mean(long_chart, long_mean, is_white_noise)
    mean = short_mean if short_score > long_score else long_mean
    return Signal(SHIFT_UP if mean > 0.0 else SHIFT_DOWN, max(short_score, long_score), mean)


def update_spread_chart(state: StateVector, context: ChartContext, residual: float, limit: float) -> Signal:
    """Chart the ratio of recent to typical changes between successive residuals."""
    change, state[PREVIOUS_RESIDUAL] = abs(residual - state[PREVIOUS_RESIDUAL]), residual
    if context.is_learning:
        weight = 1.0 / min(context.age, SPREAD_WINDOW)
        state[TYPICAL_CHANGE] += weight * (clip_residual(change, limit) - state[TYPICAL_CHANGE])
        change = min(change, MAX_CHANGE_RATIO * state[TYPICAL_CHANGE])
    state[RECENT_CHANGE] += (change - state[RECENT_CHANGE]) / context.parameters.long_span
    typical = state[TYPICAL_CHANGE]
    excess = min(state[RECENT_CHANGE], MAX_SCORE * typical) / typical - 1.0 if typical > 0.0 else 0.0
    score = context.observe_value(get_chart(state, SPREAD_CHART), excess, 0.0)
    is_tested = context.is_learning and excess > 0.0 and context.age > MIN_NOISE_AGE
    return Signal(SPREAD, score if is_tested else 0.0, residual)


def score_level_recovery(state: StateVector, departure: float, episode_size: float) -> float:
    """Return the Gaussian log likelihood ratio of the baseline against an episode of that mean departure."""
    scale = state[SCALE]
    if scale == 0.0:
        return -inf if departure > 0.0 else inf
    sd = max(scale, state[RECENT_CHANGE] / CHANGE_PER_SD)
    size = max(episode_size, MIN_SHIFT_SD * sd)
    midpoint = min(0.5 * size, RECOVERY_SD * scale + get_chart(state, LONG_CHART)[SCALE])
    distance = min(size / sd, MAX_SCORE)
    evidence: float = 0.5 * distance * distance * (1.0 - departure / midpoint)
    return evidence


def score_spread_recovery(state: StateVector, residual: float) -> float:
    """Return the Gaussian log likelihood ratio of the typical change against twice that."""
    ratio = min(abs(residual - state[PREVIOUS_RESIDUAL]) / state[TYPICAL_CHANGE], MAX_SCORE)
    variance_ratio = 0.5 * CHANGE_PER_SD * CHANGE_PER_SD * ratio * ratio
    evidence: float = log(2.0) - 0.5 * (1.0 - 0.25) * variance_ratio
    return evidence


def resume_charts(
    state: StateVector, parameters: AdaptiveParameters, duration: float, is_accepted: bool
) -> None:
    """Clear the moving averages after an episode. An accepted one sets the noise, if that has grown."""
    if is_accepted:
        raise_scales(state, parameters, state[RECENT_CHANGE] / CHANGE_PER_SD)
        state[TYPICAL_CHANGE], state[PREVIOUS_RESIDUAL] = state[RECENT_CHANGE], 0.0
    state[SHORT_MEAN] = state[LONG_MEAN] = 0.0
    state[RECENT_CHANGE], state[JUMP_HOLDOFF] = state[TYPICAL_CHANGE], min(duration, parameters.long_span)
