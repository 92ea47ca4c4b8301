"""The probability that each of several independent quantities is the best, and the expected loss of each."""

from collections.abc import Sequence
from math import inf, isnan, nan
from typing import Any

import numpy as np

from stream.core.distribution import Distribution
from stream.distributions.axis import ReparameterizedDistribution, select_axis, select_knots
from stream.distributions.numerics.quadrature import integrate_in_log_space

RELATIVE_TOLERANCE = 1e-6


def compute_best_arm_probabilities(
    posteriors: Sequence[Distribution], higher_is_better: bool
) -> tuple[list[float], list[float]]:
    """Return each arm's probability of being best and its expected loss: NaN if the tolerance was not reached.

    With F the probability of being worse than x, arm i is best with probability integral(f_i prod_j F_j),
    and loses integral(F_i (1 - prod_j F_j)), where j runs over the other arms. Losses differ as the means do, so
    only the smallest is integrated.
    """
    axis = select_axis(posteriors)
    curves = [ReparameterizedDistribution(posterior, axis) for posterior in posteriors]
    means = [curve.mean_offset if higher_is_better else -curve.mean_offset for curve in curves]
    has_loss = not any(map(isnan, means)) and max(means) > -inf and means.count(inf) < 2
    leader = int(np.argmax(np.nan_to_num(means, nan=-inf)))
    # Arms that lie entirely on the worse side of the leader's support contribute nothing, and are omitted.
    start, end = (curves[leader].start, inf) if higher_is_better else (-inf, curves[leader].end)
    competitors = [
        i for i, curve in enumerate(curves) if i != leader and start < curve.end and curve.start < end
    ]
    included = [leader, *competitors]

    def log_integrands(positions: list[float]) -> Any:
        lower, upper, density = np.stack([curves[i].evaluate(positions) for i in included], axis=1)
        worse, better = (lower, upper) if higher_is_better else (upper, lower)
        log_preceding_worse = _compute_exclusive_cumsum(worse)
        log_wins = density + log_preceding_worse + _compute_exclusive_cumsum(worse[::-1])[::-1]
        # 1 - prod F is summed by the first competitor that is better, which has no cancellation.
        log_outperformed = np.logaddexp.reduce(better[1:] + log_preceding_worse[1:], initial=-inf)
        loss = log_outperformed + [
            axis.log_jacobian(position) if has_loss else -inf for position in positions
        ]
        return np.vstack([log_wins, loss])

    log_values, errors = integrate_in_log_space(
        log_integrands, select_knots([curves[i] for i in included], start, end)
    )
    integrals = np.where(errors < RELATIVE_TOLERANCE, np.exp(log_values), nan)
    total = integrals[:-1].sum()
    if not abs(total - 1.0) < RELATIVE_TOLERANCE:
        return [nan] * len(curves), [nan] * len(curves)
    probabilities = np.zeros(len(curves))
    probabilities[included] = integrals[:-1] / total
    leader_loss = float(integrals[-1]) if has_loss else inf
    shortfalls = [means[leader] - mean if has_loss and i != leader else 0.0 for i, mean in enumerate(means)]
    return probabilities.tolist(), [leader_loss + gap for gap in shortfalls]


def _compute_exclusive_cumsum(rows: Any) -> Any:
    """Return, for each row, the sum of the preceding rows. Subtracting from a total would fail at -inf."""
    return np.vstack([np.zeros_like(rows[0]), np.cumsum(rows[:-1], axis=0)])
