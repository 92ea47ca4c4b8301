"""Mixture weights by Herbster and Warmuth's fixed share, with a share that each component adapts."""

from math import exp

from stream.core.frozen import StateVector

MIN_LOG_SCORE = -1e100
"""The score of a component that is improper or excludes the value. If all have it, no weight changes."""


def update_weights(
    weights: StateVector,
    scores: StateVector,
    shares: StateVector,
    count: int,
    event_weight: float,
    share: float,
    adaptation_rate: float,
) -> None:
    """Apply Bayes' rule to the `count` weights, and redistribute the shares. The log `scores` are overwritten."""
    best, total, shared_weight = MIN_LOG_SCORE, 0.0, 0.0
    for index in range(count):
        best = max(best, scores[index])
    for index in range(count):
        score_deficit = event_weight * (best - scores[index])
        scores[index] = exp(-score_deficit) if score_deficit < 100.0 else 0.0
        total += weights[index] * scores[index]
    for index in range(count):
        scores[index] /= total
        # share * likelihood ratio is the posterior probability of a switch to this component.
        shares[index] = max(shares[index] * (1.0 + adaptation_rate * (scores[index] - 1.0)), share / count)
        shared_weight += shares[index]
    retained_weight = max(1.0 - shared_weight, 0.0)
    for index in range(count):
        weights[index] = weights[index] * scores[index] * retained_weight + shares[index]


def select_top_components(
    weights: StateVector, count: int, min_relative_weight: float
) -> tuple[int, int, int]:
    """The indices of the three heaviest components after the first. 0 replaces any below the minimum weight."""
    a = b = c = 0
    x = y = z = 0.0
    for index in range(1, count):
        weight = weights[index]
        if weight > x:
            a, b, c, x, y, z = index, a, b, weight, x, y
        elif weight > y:
            b, c, y, z = index, b, weight, y
        elif weight > z:
            c, z = index, weight
    min_weight = min_relative_weight * max(weights[0], x)
    return a if x >= min_weight else 0, b if y >= min_weight else 0, c if z >= min_weight else 0
