"""Finds a period that neither the calendar nor the `season` option names.

The difference function of a series is its mean squared change over each lag, and it dips at the multiples of a
period (de Cheveigne and Kawahara, 2002). That of a trend or of autocorrelated noise rises instead.
"""

from math import log, sqrt

from stream.distributions.numerics.vector_ops import allocate_scratch

MAX_LAG = 128
LAG_COUNT, MAX_PERIOD = MAX_LAG + 1, MAX_LAG // 2
MIN_EVIDENCE = 1.5
"""By how much a period's evidence must exceed that of the current period, if it has many dips."""

COMMON_PERIODS, COMMON_PERIOD_EVIDENCE = (7, 12, 24), 0.4
"""Days, months and hours are more probable a priori."""


def find_period(values: list[float], current_period: int) -> int:
    """Return the period of `values` if it clearly fits better than `current_period`, and otherwise 0."""
    differences = allocate_scratch(LAG_COUNT)
    for lag in range(1, MAX_LAG + 1):
        total = total_square = 0.0
        for index in range(lag, len(values)):
            change = values[index] - values[index - lag]
            total += change
            total_square += change * change
        count = len(values) - lag
        # Taking out the mean change removes a trend. The floor is above the rounding error of that.
        differences[lag] = max(total_square - total / count * total, 1e-9 * total_square) / count
    best_period, best_evidence = 0, 0.0
    current_evidence = max(_compute_evidence(differences, current_period), 0.0)
    for period in range(2, MAX_PERIOD + 1):
        evidence, dip_count = _compute_evidence(differences, period), MAX_LAG // period
        threshold = current_evidence + MIN_EVIDENCE * dip_count / (dip_count - 1)
        if evidence > max(best_evidence, threshold) and (current_period == 0 or current_period % period != 0):
            best_period, best_evidence = period, evidence
    return best_period


def _compute_evidence(differences: list[float], period: int) -> float:
    """Return the log depth of the dips at the multiples of `period`, times the square root of their number."""
    if not 0 < period <= MAX_LAG:
        return 0.0
    count, total, dip_total = MAX_LAG // period, 0.0, 0.0
    for lag in range(1, count * period + 1):
        total += differences[lag]
        dip_total += differences[lag] if lag % period == 0 else 0.0
    evidence = -sqrt(count) * log(period * dip_total / total + 1e-6) if total > 0.0 else 0.0
    return evidence + (COMMON_PERIOD_EVIDENCE if period in COMMON_PERIODS else 0.0)
