"""The residuals that the alert policy of `auto` charts, and the baseline that they are measured from."""

from math import asin, copysign, log, sqrt

from stream.core.event import Event, is_count
from stream.core.frozen import Frozen, StateVector
from stream.core.model import Expectation
from stream.core.schema import StateSchema
from stream.engine.alerts.parameters import AdaptiveParameters

INITIAL_VALUE_COUNT = 9
"""The number of values from which the first level and scale are estimated."""

BASELINE_SCHEMA = StateSchema(
    event_count=1,
    age=1,  # the number of events that the level and the charts' scales were learnt from
    first_time=1,
    level=1,
    mean_residual=1,
    mean_unit=1,
    mean_seasonal=1,
    cycle_gain=1,  # the mean reduction in the squared residual that the cycles give
)
"""The baseline is `level` plus the model's cycles less their mean, all per unit of trials or exposure."""

EVENT_COUNT, AGE, FIRST_TIME, LEVEL, MEAN_RESIDUAL, MEAN_UNIT = BASELINE_SCHEMA.get_offsets(
    "event_count", "age", "first_time", "level", "mean_residual", "mean_unit"
)
MEAN_SEASONAL, CYCLE_GAIN = BASELINE_SCHEMA.get_offsets("mean_seasonal", "cycle_gain")

RESTART_AGE = 24.0
"""The weight that earlier events keep once the baseline has been redefined."""

SMALLEST_FLOAT = 5e-324
"""Stands for 0 in `mean_seasonal`, where 0 means that the model has had no cycle."""

ROUNDING_ERROR = 1e-12
"""A difference below this fraction of the value is treated as 0."""

PEAK_TOLERANCE = 0.3
"""The share of its height by which a scheduled peak may vary."""

MIN_RATIO = 1e-3
"""The ratio to the baseline that stands for a value of 0."""


class Residuals(Frozen):
    """One event compared with the baseline and with the model's forecast."""

    expected: float
    """The baseline, in the value's units."""

    seasonal: float
    adjusted: float
    """The cycles' part of the baseline, and the value less that, per unit."""

    unit: float
    from_baseline: float
    from_forecast: float
    """Scaled so that their variance does not depend on the event's trials or exposure."""

    value_per_residual: float
    """Converts those two to the value's units."""

    log_ratio: float
    """Of the value to the baseline, or 0 if either is negative or the event has trials."""

    is_within_one_count: bool
    """Whether the value is a count that differs from the baseline by at most 1."""


def has_several_trials(event: Event) -> bool:
    """Whether the value is a count of successes. That of a single trial is charted as a plain 0 or 1."""
    return event.trials > 1.0


def add_initial_value(
    state: StateVector, values: StateVector, event: Event, expectation: Expectation
) -> float:
    """Insert into the sorted `values`. With the last, set the level and return the residuals' scale.

    The median and the trimmed spread are unaffected by one outlier.
    """
    index = int(state[EVENT_COUNT])
    adjusted = event.value / expectation.unit - expectation.seasonal
    if state[FIRST_TIME] == 0.0 and event.time == event.time:
        state[FIRST_TIME] = event.time
    while index > 0 and values[index - 1] > adjusted:
        values[index] = values[index - 1]
        index -= 1
    values[index] = adjusted
    state[EVENT_COUNT] = state[AGE] = state[EVENT_COUNT] + 1.0
    state[MEAN_UNIT] += (expectation.unit - state[MEAN_UNIT]) / state[EVENT_COUNT]
    if state[EVENT_COUNT] < INITIAL_VALUE_COUNT:
        return 0.0
    state[LEVEL] = level = values[INITIAL_VALUE_COUNT // 2]
    first = 1 if level - values[0] > values[INITIAL_VALUE_COUNT - 1] - level else 0
    variance = 0.0
    for index in range(first, first + INITIAL_VALUE_COUNT - 1):
        # The divisor makes up for the trimmed value, which would have added the most.
        variance += (values[index] - level) * (values[index] - level) / (INITIAL_VALUE_COUNT - 4)
    scale = sqrt(variance) * sqrt(state[MEAN_UNIT])
    if has_several_trials(event):
        return max(scale / sqrt(max(level * (1.0 - level), 1.0 / state[MEAN_UNIT])), 1.0)
    # Counts over small exposures may all be 0, but have at least Poisson noise.
    return scale if expectation.unit == 1.0 else max(scale, sqrt(abs(expectation.center) / expectation.unit))


def start_cycles(state: StateVector, event: Event, expectation: Expectation) -> None:
    """Take in the model's first cycle, but only as far as it moves the baseline towards the value."""
    seasonal = expectation.seasonal
    excess = copysign(1.0, seasonal) * (state[LEVEL] + seasonal - event.value / expectation.unit)
    state[MEAN_SEASONAL] = copysign(max(SMALLEST_FLOAT, min(excess, abs(seasonal))), seasonal)


def compute_residuals(
    state: StateVector,
    event: Event,
    expectation: Expectation,
    parameters: AdaptiveParameters,
    is_non_negative: bool,
    scale: float,
) -> Residuals:
    """Compare an event with the baseline and with the model's forecast. `scale` is the value chart's.

    Cycles that have not reduced the residuals so far count only where they clearly explain this value.
    """
    value, unit, seasonal = event.value, expectation.unit, expectation.seasonal - state[MEAN_SEASONAL]
    from_level = value / unit - state[LEVEL]
    margin = parameters.excess_sd * scale / sqrt(unit)
    if state[CYCLE_GAIN] <= 0.0 and abs(from_level) <= abs(from_level - seasonal) + margin:
        seasonal = 0.0
    expected = (state[LEVEL] + seasonal) * unit
    tolerance = ROUNDING_ERROR * max(abs(value), abs(expected))
    # A scheduled peak is what exceeds twice the level. It is noisier than the rest of its cycle.
    peak_height = max(seasonal - abs(state[LEVEL]), 0.0) * unit if is_non_negative else 0.0
    difference = _shrink(value - expected, max(tolerance, PEAK_TOLERANCE * peak_height))
    error = _shrink(value - expectation.center, tolerance)
    value_per_residual = sqrt(unit)
    from_baseline, from_forecast = difference / value_per_residual, error / value_per_residual
    if has_several_trials(event):
        # An event with more trials than the level has been estimated from may differ from it by more.
        uncertainty = sqrt(1.0 + unit / (state[MEAN_UNIT] * min(state[AGE], parameters.level_window)))
        transformed = _stabilize_variance(value, unit)
        from_baseline = (transformed - _stabilize_variance(expected, unit)) / uncertainty
        from_forecast = (transformed - _stabilize_variance(expectation.center, unit)) / uncertainty
        value_per_residual = abs(difference / from_baseline) if from_baseline != 0.0 else 1.0
    log_ratio = 0.0
    if value >= 0.0 and expected > 0.0 and difference != 0.0 and not event.trials > 0.0:
        offset = max(MIN_RATIO * expected, 1.0 if is_count(value) else 1e-300)
        log_ratio = log(value + offset) - log(expected + offset)
    adjusted = value / unit - seasonal
    is_within_one_count = unit == 1.0 and is_count(value) and abs(difference) <= 1.0
    return Residuals(
        expected,
        seasonal,
        adjusted,
        unit,
        from_baseline,
        from_forecast,
        value_per_residual,
        log_ratio,
        is_within_one_count,
    )


def _shrink(difference: float, tolerance: float) -> float:
    return copysign(max(abs(difference) - tolerance, 0.0), difference)


def _stabilize_variance(successes: float, trials: float) -> float:
    """Anscombe's arcsine transform, under which a binomial count has a variance of at most about 1."""
    proportion = (max(0.0, min(successes, trials)) + 0.375) / (trials + 0.75)
    return 2.0 * sqrt(trials + 0.5) * asin(sqrt(min(proportion, 1.0)))


def update_level(
    state: StateVector, residuals: Residuals, clipped: float, seasonal: float, window: float
) -> None:
    """Move the level by a clipped residual, weighted by the event's trials or exposure."""
    state[EVENT_COUNT] += 1.0
    state[AGE] += 1.0
    count, long_count = min(state[AGE], window), min(state[AGE], 10.0 * window)
    state[MEAN_UNIT] += (residuals.unit - state[MEAN_UNIT]) / count
    change = clipped * residuals.value_per_residual / state[MEAN_UNIT]
    from_level, cycles = change + residuals.seasonal, seasonal - state[MEAN_SEASONAL]
    state[CYCLE_GAIN] += (cycles * (2.0 * from_level - cycles) - state[CYCLE_GAIN]) / long_count
    state[LEVEL] += from_level / count
    state[MEAN_SEASONAL] += cycles / count
    state[MEAN_RESIDUAL] += (change - state[MEAN_RESIDUAL]) / long_count


def restart_level(state: StateVector, level: float) -> None:
    """Set the level, and let it and the charts' scales adapt quickly."""
    state[LEVEL], state[AGE] = level, min(state[AGE], RESTART_AGE)


def extrapolate_level(state: StateVector, window: float) -> None:
    """Continue any trend by one event. The level lags a trend by the mean residual."""
    state[LEVEL] += state[MEAN_RESIDUAL] / window
