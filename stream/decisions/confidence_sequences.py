"""Anytime-valid comparison of one arm with the baseline.

A confidence sequence covers the true value at every sample size at once, so it may be read after every event.
This one is a profile likelihood interval whose critical value comes from a mixture martingale: Robbins' normal
mixture, or its Student t form where the variance is estimated. It is exact for normal data of equal variance,
and asymptotic otherwise.

References:
    Howard, Ramdas, McAuliffe and Sekhon (2021), "Time-uniform, nonparametric, nonasymptotic confidence sequences".
    Lindon, Ham, Tingley and Bojinov (2022), "Anytime-valid linear models and regression adjusted causal inference
    in randomized experiments".
"""

from collections.abc import Sequence
from math import inf, isfinite, log, log1p, sqrt
from typing import Literal

import numpy as np
lazy from scipy.optimize import brentq

from stream.core.frozen import Frozen, replace
from stream.decisions.arm_estimates import ArmEstimate, MeanEstimate
from stream.decisions.options import Direction, Margin
from stream.decisions.quantile_sketch import Array

type Decision = Literal["better", "worse", "equivalent", "inconclusive"]

EFFECT_SIZE_MIXTURE = ((0.02, 1.0), (0.7, 0.16), (0.28, 0.03))
"""The (weight, sd) of each normal component of the mixture over the effect, in standard deviations of the data.

The mixture affects only power. This one is nearly equally efficient for effects from 0.02 to 0.25.
"""

SPARSE_DENSITY = 0.2
"""Below this fraction of nonzero values, the mixture is scaled to cover the same range of relative lifts."""

MAX_CRITICAL_VALUE = 1e6

_ANGLES = np.linspace(0.0, 2.0 * np.pi, 256, endpoint=False)


class ConfidenceInterval(Frozen):
    """The current interval of a confidence sequence. An end that the data do not bound is infinite."""

    low: float
    high: float

    def __repr__(self) -> str:
        return f"ConfidenceInterval(low={self.low:.6g}, high={self.high:.6g})"


class ConfidenceRegion(Frozen):
    """Points on the boundary of a joint confidence region for the quantities of an arm and the baseline."""

    arm: Array
    baseline: Array

    @property
    @np.errstate(invalid="ignore", over="ignore")
    def difference(self) -> ConfidenceInterval:
        return _get_range(self.arm - self.baseline)

    @property
    @np.errstate(invalid="ignore", over="ignore")
    def lift(self) -> ConfidenceInterval | None:
        """None unless the baseline is positive throughout. For two means this is Fieller's interval."""
        return _get_range(self.arm / self.baseline - 1.0) if self.baseline.min() > 0.0 else None

    @np.errstate(invalid="ignore", over="ignore")
    def decide(self, best: Direction, margin: Margin | None) -> Decision:
        """Return the decision that holds at every point of the region."""
        if margin is None:
            low = high = self.baseline
        elif margin.is_relative:
            signed_size = np.copysign(margin.size, self.baseline)
            low, high = self.baseline * (1.0 - signed_size), self.baseline * (1.0 + signed_size)
        else:
            low, high = self.baseline - margin.size, self.baseline + margin.size
        if np.all(self.arm > high):
            return "better" if best == "high" else "worse"
        if np.all(self.arm < low):
            return "worse" if best == "high" else "better"
        if margin and np.all((low <= self.arm) & (self.arm <= high) & np.isfinite(self.arm)):
            return "equivalent"
        return "inconclusive"


def compute_confidence_region(
    arm: ArmEstimate, baseline: ArmEstimate, error_rate: float
) -> ConfidenceRegion | None:
    """Return the pairs of values whose squared z-scores add up to the squared critical value.

    Args:
        arm: The estimate for the arm.
        baseline: The estimate for the baseline.
        error_rate: The probability that the derived interval ever excludes the true difference.

    Returns:
        None if the samples are too small for any difference to be significant.
    """
    degrees_of_freedom = min(arm.degrees_of_freedom, baseline.degrees_of_freedom)
    if not (degrees_of_freedom > 0.0 and arm.sample_size > 0.0 and baseline.sample_size > 0.0):
        return None
    if isinstance(arm, MeanEstimate) and isinstance(baseline, MeanEstimate):
        if not isfinite(arm.variance + baseline.variance):
            return None
        arm, baseline = _apply_pooled_variance_floor(arm, baseline)
        degrees_of_freedom = _compute_degrees_of_freedom(arm, baseline)
    information = 1.0 / (1.0 / arm.sample_size + 1.0 / baseline.sample_size)
    information *= min(max(arm.density, baseline.density) / SPARSE_DENSITY, 1.0)
    critical_value = compute_critical_value(information, degrees_of_freedom, error_rate)
    if critical_value == inf:
        return None
    return ConfidenceRegion(
        arm.get_bounds(critical_value * np.cos(_ANGLES)),
        baseline.get_bounds(critical_value * np.sin(_ANGLES)),
    )


def compute_critical_value(
    information: float,
    degrees_of_freedom: float,
    error_rate: float,
    mixture: Sequence[tuple[float, float]] = EFFECT_SIZE_MIXTURE,
) -> float:
    """Return the t statistic at which the mixture martingale reaches 1 / `error_rate`, or infinity if none does.

    Args:
        information: The variance of one observation divided by that of the estimated difference.
        degrees_of_freedom: Those of the variance estimate. Infinity gives the normal mixture.
        error_rate: By Ville's inequality, the probability that the statistic ever exceeds the result.
        mixture: The (weight, sd) of each normal component of the mixture over the standardised effect.

    >>> round(compute_critical_value(1000.0, inf, 0.05), 2)
    3.18
    """

    def compute_log_excess(statistic: float) -> float:
        square, log_terms = statistic * statistic, []
        for weight, sd in mixture:
            shrinkage = 1.0 / (1.0 + information * sd * sd)
            if degrees_of_freedom == inf:
                exponent = 0.5 * square * (1.0 - shrinkage)
            else:
                scaled = square / degrees_of_freedom
                exponent = 0.5 * (degrees_of_freedom + 1.0) * (log1p(scaled) - log1p(shrinkage * scaled))
            log_terms.append(log(weight) + 0.5 * log(shrinkage) + exponent)
        return float(np.logaddexp.reduce(log_terms)) + log(error_rate)

    if not (degrees_of_freedom > 0.0 and compute_log_excess(MAX_CRITICAL_VALUE) > 0.0):
        return inf
    squared_root = brentq(
        lambda square: compute_log_excess(sqrt(square)), 0.0, MAX_CRITICAL_VALUE**2, maxiter=500
    )
    return sqrt(squared_root)


def _apply_pooled_variance_floor(
    arm: MeanEstimate, baseline: MeanEstimate
) -> tuple[MeanEstimate, MeanEstimate]:
    """Raise the smaller sample's variance until the difference has at least its pooled variance.

    A small sample of skewed data usually lacks the rare large values, and then understates its mean and its
    variance together. Without the floor, an uneven A/A test finds the smaller arm lower far too often.
    """
    smaller, larger = sorted((arm, baseline), key=lambda estimate: estimate.sample_size)
    pooled_variance = (
        smaller.degrees_of_freedom * smaller.variance + larger.degrees_of_freedom * larger.variance
    ) / (smaller.degrees_of_freedom + larger.degrees_of_freedom)
    floor = pooled_variance + (pooled_variance - larger.variance) * smaller.sample_size / larger.sample_size
    adjusted = replace(smaller, variance=max(smaller.variance, floor))
    return (adjusted, baseline) if smaller is arm else (arm, adjusted)


def _compute_degrees_of_freedom(arm: MeanEstimate, baseline: MeanEstimate) -> float:
    """The Welch-Satterthwaite value, limited by the nonzero values, since zeros say nothing about the scale."""
    total = arm.squared_error + baseline.squared_error
    fraction = arm.squared_error / total if total else 0.5
    welch = 1.0 / (fraction**2 / arm.degrees_of_freedom + (1.0 - fraction) ** 2 / baseline.degrees_of_freedom)
    return min(welch, arm.nonzero_count + baseline.nonzero_count - 1.0)


def _get_range(values: Array) -> ConfidenceInterval:
    """A value is NaN only where both quantities are unbounded, and then other values are infinite."""
    return ConfidenceInterval(float(np.nanmin(values)), float(np.nanmax(values)))
