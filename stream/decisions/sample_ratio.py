"""The sample-ratio check: whether the arms received their intended shares of traffic."""

from collections.abc import Mapping
from math import fsum, inf, log
from numbers import Real
from typing import Any

import numpy as np

from stream.core.errors import UsageError
from stream.core.frozen import Frozen
from stream.core.values import format_value
from stream.decisions.options import normalize_shares
from stream.decisions.samples import DENOMINATOR, ArmData, get_samples
from stream.distributions.numerics import exp_or_inf, log_gamma_ratio

MISMATCH_P_VALUE = 0.01
"""An upper bound on the probability that a correct split is ever reported as a mismatch."""

CONCENTRATIONS = (10.0, 1e3, 1e5)
"""The Dirichlet alternatives. They deviate from an even split by about 15, 1.5 and 0.15 percentage points."""


class SampleRatio(Frozen):
    """The result of the sample-ratio check.

    Attributes:
        observed: Each arm's fraction of the traffic.
        expected: Each arm's intended fraction.
        p_value: The reciprocal of an e-value, so it is valid however often it is read.
    """

    observed: dict[Any, float]
    expected: dict[Any, float]
    p_value: float

    @property
    def mismatch(self) -> bool:
        return self.p_value <= MISMATCH_P_VALUE

    def __repr__(self) -> str:
        shares = format_value({key: round(share, 4) for key, share in self.observed.items()})
        outcome = "mismatch" if self.mismatch else "as intended"
        return f"<SampleRatio: {outcome}, p_value {self.p_value:.3g}, observed {shares}>"


def check_sample_ratio(counts: Mapping[Any, float], shares: Mapping[Any, float] | None = None) -> SampleRatio:
    """Test the number of units in each arm with a Dirichlet-multinomial Bayes factor.

    Args:
        counts: The number of independently assigned units, by arm.
        shares: The intended split, in any units. By default it is even.

    >>> check_sample_ratio({"a": 5030, "b": 4970}).mismatch, check_sample_ratio({"a": 5300, "b": 4700}).mismatch
    (False, True)
    """
    expected = normalize_shares(dict.fromkeys(counts, 1.0) if shares is None else shares)
    for key, count in counts.items():
        if key not in expected:
            raise UsageError(describe_unplanned_arm(key, expected))
        if not (isinstance(count, Real) and 0.0 <= float(count) < inf):
            raise UsageError(
                f"the count of {format_value(key)} must be a non-negative number, got {format_value(count)}"
            )
    total = fsum(counts.values())
    log_null = fsum(count * log(expected[key]) for key, count in counts.items())
    log_alternatives = [
        fsum(log_gamma_ratio(concentration * expected[key], float(count)) for key, count in counts.items())
        - log_gamma_ratio(concentration, total)
        for concentration in CONCENTRATIONS
    ]
    log_e_value = float(np.logaddexp.reduce(log_alternatives)) - log(len(CONCENTRATIONS)) - log_null
    observed = {key: float(counts.get(key, 0.0)) / (total or inf) for key in expected}
    return SampleRatio(observed, expected, min(1.0, exp_or_inf(-log_e_value)))


def describe_unplanned_arm(key: Any, shares: Mapping[Any, float]) -> str:
    return f"the arm {format_value(key)} is not in shares, which has {format_value(list(shares))}"


def count_assigned_units(arms: Mapping[str, ArmData]) -> dict[str, float]:
    """Return each arm's total of trials or exposure, or else of events, scaled to count independent units.

    Exposure has arbitrary units. If the arms have equally many rows, the rows are totals for a period, and a unit
    of exposure is taken as a unit of assignment. Otherwise each row was assigned as a whole. In both cases the
    totals are divided by their variance-to-mean ratio.
    """
    samples, dispersion = get_samples(arms), 1.0
    if any(sample.has_exposure for sample in samples.values()):
        row_counts = [arm.event_count for arm in arms.values()]
        squares = fsum(sample.products[DENOMINATOR, DENOMINATOR] for sample in samples.values())
        total = fsum(sample.total_denominator for sample in samples.values())
        if max(row_counts) - min(row_counts) <= 1:
            dispersion = max(squares / total, 1.0)
        else:
            squares += fsum(
                sample.total_denominator * sample.means[DENOMINATOR] for sample in samples.values()
            )
            dispersion = squares / total or 1.0
    return {
        key: round(samples[key].total_denominator / dispersion, 6) if key in samples else 0.0 for key in arms
    }
