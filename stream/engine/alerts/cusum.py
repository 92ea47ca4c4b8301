"""Page's cumulative sum test (CUSUM) on the tail probabilities of a predictive, for any family."""

from stream.core.frozen import StateVector
from stream.core.schema import StateSchema
from stream.engine.alerts.reasons import SHIFT_DOWN, SHIFT_UP, SPREAD

CUSUM_SCHEMA = StateSchema(cusum_up=1, cusum_down=1, cusum_spread=1)
CUSUM_UP, CUSUM_DOWN, CUSUM_SPREAD = CUSUM_SCHEMA.get_offsets(*CUSUM_SCHEMA.blocks)

SHIFT_ODDS_RATIO = 4.0
"""The alternative hypothesis. It suits shifts from about 1 sd, and error rates that have more than doubled."""


def get_likelihood_ratio(inclusive_tail: float, exclusive_tail: float, odds_ratio: float) -> float:
    """Return a value's likelihood ratio for a change that multiplies the odds of every tail by `odds_ratio`.

    The two tail probabilities include and exclude the value itself. The ratio has mean 1 under any predictive,
    discrete or not. It is at most `odds_ratio`, so one outlier cannot pass for a lasting change.
    """
    excess = odds_ratio - 1.0
    return odds_ratio / ((1.0 + excess * inclusive_tail) * (1.0 + excess * exclusive_tail))


def update_cusum(statistic: float, inclusive_tail: float, exclusive_tail: float, limit: float) -> float:
    """Return the statistic, a likelihood ratio in [1, limit], after one more value."""
    statistic *= get_likelihood_ratio(inclusive_tail, exclusive_tail, SHIFT_ODDS_RATIO)
    return 1.0 if statistic < 1.0 else limit if statistic > limit else statistic


def get_two_sided_tail(lower: float, upper: float) -> float:
    tail = lower if lower < upper else upper
    return 2.0 * tail if tail < 0.5 else 1.0


def update_cusums(state: StateVector, lower: float, upper: float, limit: float) -> float:
    """Update the tests for a shift up, a shift down and a wider spread. Returns the largest statistic."""
    tail = get_two_sided_tail(lower, upper)
    state[CUSUM_UP] = up = update_cusum(state[CUSUM_UP], upper, 1.0 - lower, limit)
    state[CUSUM_DOWN] = down = update_cusum(state[CUSUM_DOWN], lower, 1.0 - upper, limit)
    state[CUSUM_SPREAD] = spread = update_cusum(state[CUSUM_SPREAD], tail, tail, limit)
    shift = up if up > down else down
    return shift if shift > spread else spread


def classify_change(state: StateVector) -> int:
    """Return the reason. A shift also produces extreme values, so it is a change of spread only by a margin."""
    up, down = state[CUSUM_UP], state[CUSUM_DOWN]
    if max(up, down) < 0.1 * state[CUSUM_SPREAD]:
        return SPREAD
    return SHIFT_UP if up > down else SHIFT_DOWN
