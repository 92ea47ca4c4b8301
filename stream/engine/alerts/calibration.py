"""A running calibration check, based on the probability integral transform (PIT).

Under a calibrated model, the predictive CDF at each value is uniform. A discrete value covers an interval of
probabilities, and is distributed uniformly over it: the non-randomized PIT of Czado, Gneiting and Held (2009).
"""

from collections.abc import Container
from math import exp, sqrt

from stream.core.frozen import StateVector
from stream.core.schema import StateSchema

BIN_COUNT = 20

CALIBRATION_SCHEMA = StateSchema(bin_counts=BIN_COUNT, lower_tail_count=1, upper_tail_count=1)
LOWER_TAIL_COUNT, UPPER_TAIL_COUNT = CALIBRATION_SCHEMA.get_offsets("lower_tail_count", "upper_tail_count")
CALIBRATION_STATE_SIZE = CALIBRATION_SCHEMA.size

TAIL_PROBABILITY = 0.001
"""The probability of each extreme tail. These are counted separately because alerts depend on them."""

MIN_EVENT_COUNT = 50
"""The number of scored events below which there is no advice."""

MAX_TAIL_RATIO = 4.0
"""The tolerated ratio of observed to expected values in the extreme tails."""

MAX_PROBABILITY_ERROR = 0.1
"""The tolerated difference between an observed and an expected fraction of values."""

_COUNT_REMEDY = "auto, which allows for bursts and drift"
_RATE_REMEDY = "{forgetting} if the rate drifts, or changepoints if it jumps"
_DEFAULT_REMEDY = "auto, or {forgetting} if the level moves"
_REMEDIES = {
    "auto": "a season, if the data have a cycle, or a separate key for each source that is mixed in",
    "bernoulli": _RATE_REMEDY,
    "binomial": _RATE_REMEDY,
    "categorical": "{forgetting}, if the shares move",
    "multinomial": "{forgetting}, if the shares move",
    "multivariate-normal": "{forgetting}, or auto on each column",
    "regression": "other features, or {forgetting}",
    "poisson": _COUNT_REMEDY,
    "negative-binomial": _COUNT_REMEDY,
    "normal": "auto, or lognormal for skewed positive values, or {forgetting} if the level moves",
}


def update_calibration(state: StateVector, log_lower: float, log_upper: float, is_discrete: bool) -> None:
    """Count one value, given its log tail probabilities. NaN tails are skipped."""
    if log_upper != log_upper:
        return
    pit_high = exp(log_lower)
    # A censored value and a point mass at the start of the support also cover an interval.
    pit_low = 1.0 - exp(log_upper) if is_discrete or log_lower == 0.0 or log_upper == 0.0 else pit_high
    if pit_high - pit_low > 1e-9:
        _count_interval(state, pit_low, pit_high)
        return
    state[_get_bin_index(pit_high)] += 1.0
    if pit_high < TAIL_PROBABILITY:
        state[LOWER_TAIL_COUNT] += 1.0
    elif pit_high > 1.0 - TAIL_PROBABILITY:
        state[UPPER_TAIL_COUNT] += 1.0


def _get_bin_index(pit: float) -> int:
    return int(pit * BIN_COUNT) if pit < 1.0 else BIN_COUNT - 1


def _count_interval(state: StateVector, pit_low: float, pit_high: float) -> None:
    density = 1.0 / (pit_high - pit_low)
    first_bin, last_bin, bin_mass = int(pit_low * BIN_COUNT), _get_bin_index(pit_high), density / BIN_COUNT
    for index in range(first_bin + 1, last_bin):
        state[index] += bin_mass
    if first_bin == last_bin:
        state[first_bin] += 1.0
    else:
        state[first_bin] += bin_mass * (first_bin + 1 - pit_low * BIN_COUNT)
        state[last_bin] += bin_mass * (pit_high * BIN_COUNT - last_bin)
    if pit_low < TAIL_PROBABILITY:
        state[LOWER_TAIL_COUNT] += density * (min(pit_high, TAIL_PROBABILITY) - pit_low)
    if pit_high > 1.0 - TAIL_PROBABILITY:
        state[UPPER_TAIL_COUNT] += density * (pit_high - max(pit_low, 1.0 - TAIL_PROBABILITY))


def get_pit_histogram(state: StateVector) -> list[float]:
    """Return the fraction of values in each of BIN_COUNT equally probable bins, or zeros before any value."""
    counts = [float(count) for count in state[:BIN_COUNT]]
    total = sum(counts)
    return [count / total for count in counts] if total else counts


def get_calibration_advice(state: StateVector, model_name: str, options: Container[str] = ()) -> str | None:
    """Describe the model's miscalibration and a remedy, or return None if there is no evidence of any."""
    description = _describe_miscalibration(state)
    if description is None:
        return None
    option = "window" if "window" in options else "half-life" if "half_life" in options else None
    forgetting = f"a shorter {option}" if option else "a half-life"
    remedy = _REMEDIES.get(model_name, _DEFAULT_REMEDY).format(forgetting=forgetting)
    return f"The {model_name} model is miscalibrated on these data: {description}. Try {remedy}."


def _describe_miscalibration(state: StateVector) -> str | None:
    event_count = float(sum(state[:BIN_COUNT]))
    if event_count < MIN_EVENT_COUNT:
        return None
    fractions = get_pit_histogram(state)
    # Each test adds about five standard errors to its tolerance, so sampling error alone does not trigger it.
    sampling_error = 2.5 / sqrt(event_count)
    tolerance = MAX_PROBABILITY_ERROR + sampling_error
    outer_fraction = fractions[0] + fractions[-1]
    central_fraction = sum(fractions[BIN_COUNT // 4 : -BIN_COUNT // 4])
    upper_fraction = sum(fractions[BIN_COUNT // 2 :])
    tail_count = state[LOWER_TAIL_COUNT] + state[UPPER_TAIL_COUNT]
    expected_tail_count = 2.0 * TAIL_PROBABILITY * event_count
    if abs(upper_fraction - 0.5) > tolerance:
        return f"{upper_fraction:.0%} of values lie above the predicted median, where 50% should"
    if outer_fraction - 2.0 / BIN_COUNT > tolerance:
        return (
            f"they vary more than it expects, with {outer_fraction:.0%} of values outside its 90% intervals"
        )
    if tail_count > MAX_TAIL_RATIO * expected_tail_count + 5.0 * sqrt(expected_tail_count) + 3.0:
        return f"extreme values come {tail_count / expected_tail_count:.0f} times as often as it expects"
    if central_fraction - 0.5 > tolerance:
        return (
            f"they mostly vary less than it expects, with {central_fraction:.0%} of values "
            "inside its 50% intervals"
        )
    total_variation = sum(abs(fraction - 1.0 / BIN_COUNT) for fraction in fractions) / 2.0
    if total_variation > MAX_PROBABILITY_ERROR + 1.5 * sampling_error:
        return f"their distribution has another shape, with {total_variation:.0%} of values out of place"
    return None
