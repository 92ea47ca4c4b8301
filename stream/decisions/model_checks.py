"""Checks that a named model fits the arms' data well enough for its posteriors to be trusted.

A misfit must be both statistically significant and large. Data that vary less than the model expects pass,
because the model's intervals are then merely wide.
"""

from collections.abc import Mapping, Sequence
from math import exp, expm1, log
from typing import Any

import numpy as np

from stream.core.distribution import Distribution
from stream.core.family import Family
from stream.core.values import format_value
from stream.decisions.arm_estimates import compute_binomial_deviance
from stream.decisions.quantile_sketch import QuantileSketch
from stream.decisions.sample_estimates import Dispersion, compute_dispersion
from stream.decisions.samples import ArmData, get_samples
from stream.distributions import Poisson

MAX_DISPERSION_RATIO = 1.2
DISPERSION_P_VALUE = 1e-4

MAX_OUTER_BIN_RATIO = 1.35
MIN_OUTER_BIN_DEVIANCE = 12.0
"""About the same two limits, for the share of values that lie outside their 90% predictive intervals."""

MIN_UNSAMPLED_COUNT_EVENTS = 25
"""The events that an arm of plain counts needs for a decision from its state alone, so that a misfit can show."""

TAIL_FRACTIONS = (0.001, 0.01, 0.03, 0.1, 0.25, 0.5, 0.75)
"""The observed fractions of values, in each direction, at which the model's tail probability is checked."""

MIN_TAIL_DEVIANCE = 25.0
"""Five standard errors."""

MAX_TAIL_RATIO = 4.0
MAX_TAIL_EXCESS = 0.1
"""A tail misfits if it holds this many times the expected fraction of the values, or this much more."""


def needs_sketch(family: Family[Any]) -> bool:
    """Whether `find_misfit` reads the distribution of the values, and not only their moments."""
    return not {"trials", "sd"} & set(family.traits.covariates)


def find_misfit(family: Family[Any], arms: Mapping[str, ArmData]) -> str | None:
    """Return a description of how the arms' samples contradict `family`, or None if they do not."""
    symptom = _describe_overdispersion(family, arms)
    for key, arm in arms.items():
        if symptom or not needs_sketch(family):
            break
        sample = arm.sample
        if sample and sample.sketch and sample.has_unit_denominators and not sample.is_censored:
            symptom = _describe_tail_excess(key, sample.sketch, family.predictive(arm.state))
    return symptom and f"the {family.name} model does not fit: {symptom}"


def find_calibration_misfit(name: str, pit_counts: Sequence[float]) -> str | None:
    """Return how the model `name` understates the data's variance, for a caller that has kept no samples.

    Args:
        name: The model's name.
        pit_counts: The number of values in each of the equally probable bins of their predictives.
    """
    total, outside, expected = sum(pit_counts), pit_counts[0] + pit_counts[-1], 2.0 / len(pit_counts)
    is_large = outside > MAX_OUTER_BIN_RATIO * expected * total
    if not (is_large and compute_binomial_deviance(outside, total, expected) > MIN_OUTER_BIN_DEVIANCE):
        return None
    return (
        f"the {name} model does not fit: {outside / total:.0%} of the values are outside its {1 - expected:.0%} "
        "predictive intervals"
    )


def _describe_overdispersion(family: Family[Any], arms: Mapping[str, ArmData]) -> str | None:
    samples = get_samples(arms)
    if family.name == "poisson" and not samples:
        dispersion = _compute_dispersion_from_likelihood(arms)
    elif family.name in ("binomial", "poisson"):
        dispersion = compute_dispersion(samples, family.name == "binomial")
    elif family.name == "normal-known-sd":  # its state holds the sum of squared z-scores
        counts = [max(sample.weight, arms[key].event_count) for key, sample in samples.items()]
        dispersion = Dispersion(sum(arms[key].state.squares for key in samples), sum(counts) - len(counts))
    else:
        return None
    if dispersion.ratio > MAX_DISPERSION_RATIO and dispersion.p_value < DISPERSION_P_VALUE:
        return f"the data are overdispersed, with {dispersion.ratio:,.1f} times the variance that it expects"
    return None


def _compute_dispersion_from_likelihood(arms: Mapping[str, ArmData]) -> Dispersion:
    """Approximate the Poisson deviance of plain counts from their states.

    It exceeds its expectation by twice the amount by which the log likelihood falls short of minus the entropy.
    Sparse counts have about one degree of freedom for each unit counted.
    """
    excess = degrees_of_freedom = 0.0
    for arm in arms.values():
        state = arm.state
        if state.exposure == arm.event_count and state.events > 0.0:
            rate = state.events / state.exposure
            log_likelihood = state.log_base + state.events * (log(rate) - 1.0)
            excess -= log_likelihood + arm.event_count * Poisson(rate).entropy
            degrees_of_freedom += min(state.events, arm.event_count - 1.0)
    return Dispersion(max(degrees_of_freedom + 2.0 * excess, 0.0), degrees_of_freedom)


def _describe_tail_excess(key: str, sketch: QuantileSketch, predictive: Distribution) -> str | None:
    if not predictive.proper:
        return None
    total, max_deviance, description = float(sketch.weights.sum()), MIN_TAIL_DEVIANCE, None
    lower_edges, upper_edges = sketch.get_bucket_edges()
    for side, direction, edges, weights in (
        (1, "above", lower_edges[::-1], sketch.weights[::-1]),
        (0, "below", upper_edges, sketch.weights),
    ):
        cumulative = np.cumsum(weights)
        for index in np.unique(np.searchsorted(cumulative, total * np.array(TAIL_FRACTIONS))).tolist():
            # A value may have been rounded, so the model is granted the whole gap up to the next distinct value.
            if index + 1 == len(edges):
                continue
            threshold = float(edges[index + 1])
            log_tails = predictive.log_tails(threshold)
            expected = -expm1(log_tails[1 - side]) if predictive.discrete else exp(log_tails[side])
            observed = float(cumulative[index]) / total
            is_large = observed > min(MAX_TAIL_RATIO * expected, expected + MAX_TAIL_EXCESS)
            deviance = (
                float(compute_binomial_deviance(observed * total, total, expected)) if is_large else 0.0
            )
            if deviance > max_deviance:
                max_deviance = deviance
                description = (
                    f"{100 * observed:.3g}% of the values of {format_value(key)} are {direction} {threshold:.4g}, "
                    f"where it expects {f'{100 * expected:.2g}' if expected >= 1e-5 else 'under 0.001'}%"
                )
    return description
