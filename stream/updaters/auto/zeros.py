"""The probability of exactly zero: the Bayesian average of a seasonal rate and a two-state Markov chain."""

from math import exp

from stream.core.frozen import StateVector
from stream.core.schema import StateSchema

SCHEMA = StateSchema(rate=1, rate_after_zero=1, rate_after_nonzero=1, markov_weight=1)
RATE, RATE_AFTER_ZERO, RATE_AFTER_NONZERO, MARKOV_WEIGHT = SCHEMA.get_offsets(
    "rate", "rate_after_zero", "rate_after_nonzero", "markov_weight"
)

RATE_WINDOW, MARKOV_WINDOW = 500.0, 50.0
MIN_RATE = 1e-6
MIN_SEASONAL_RATIO, MIN_MARKOV_RATIO = 0.02, 0.1
SWITCH_PROBABILITY = 0.002
MARKOV_HORIZON_STEPS = 3.0


def _get_candidates(
    state: StateVector, count: float, nonzero_factor: float, previous: float
) -> tuple[float, float]:
    """Return the seasonal and the Markov probability, each kept away from 0 and 1."""
    rate, maximum = state[RATE], 1.0 - 0.5 / (min(count, RATE_WINDOW) + 1.0)
    seasonal = 1.0 - (1.0 - rate) * nonzero_factor
    markov = state[RATE_AFTER_ZERO if previous == 0.0 else RATE_AFTER_NONZERO]
    return min(max(seasonal, MIN_SEASONAL_RATIO * rate), maximum), min(
        max(markov, MIN_MARKOV_RATIO * rate), maximum
    )


def predict_zero(
    state: StateVector, count: float, nonzero_factor: float, previous: float, steps: float
) -> float:
    """Return the probability of zero `steps` after the value `previous`.

    `nonzero_factor` is the relative probability of a nonzero value at that time of day and week.
    """
    if state[RATE] < MIN_RATE:
        return 0.0
    seasonal, markov = _get_candidates(state, count, nonzero_factor, previous)
    weight: float = state[MARKOV_WEIGHT] * exp(-max(steps - 1.0, 0.0) / MARKOV_HORIZON_STEPS)
    return seasonal + weight * (markov - seasonal)


def update_zeros(
    state: StateVector, count: float, nonzero_factor: float, previous: float, is_zero: bool
) -> None:
    """Learn from the observation that follows `count` others."""
    if state[RATE] >= MIN_RATE:
        seasonal, markov = _get_candidates(state, count, nonzero_factor, previous)
        joint = state[MARKOV_WEIGHT] * (markov if is_zero else 1.0 - markov)
        other_joint = (1.0 - state[MARKOV_WEIGHT]) * (seasonal if is_zero else 1.0 - seasonal)
        state[MARKOV_WEIGHT] = SWITCH_PROBABILITY + (1.0 - 2.0 * SWITCH_PROBABILITY) * joint / (
            joint + other_joint
        )
    outcome = 1.0 if is_zero else 0.0
    state[RATE] += (outcome - state[RATE]) / min(count + 1.0, RATE_WINDOW)
    offset = RATE_AFTER_ZERO if previous == 0.0 else RATE_AFTER_NONZERO
    state[offset] += (outcome - state[offset]) / min(count + 2.0, MARKOV_WINDOW)
