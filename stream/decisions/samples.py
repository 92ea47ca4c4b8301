"""Model-free summaries of an arm's events: centred moments and a quantile sketch."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stream.core.frozen import Frozen
from stream.decisions.quantile_sketch import Array, QuantileSketch

VALUE, DENOMINATOR = 0, 1
COVARIATES = slice(2, None)
"""The indexes of `SampleSummary.means` and `SampleSummary.products`."""


class EventColumns(Frozen):
    """Accepted events of one arm. A column is None if the events do not have it.

    Attributes:
        covariates: One row for each event and one column for each covariate. NaN is a missing value.
    """

    value: Array
    weight: Array | None = None
    trials: Array | None = None
    exposure: Array | None = None
    censored: Array | None = None
    covariates: Array | None = None


class SampleSummary(Frozen):
    """Weighted moments of (value, denominator, covariates...), where the denominator is trials, exposure or 1.

    The covariates have 0 for a missing value, and are followed by an indicator of that for each (Zhao and Ding,
    "To adjust or not to adjust? Estimating the average treatment effect in randomized experiments with missing
    covariates").

    Attributes:
        weight: The total weight. A weight counts as that many repeated events.
        means: The weighted mean of each variable.
        products: The weighted sums of products of deviations from `means`.
        nonzero_weight: The total weight of the events whose value is not zero.
        is_binomial: Whether every value is a count of successes: out of `trials`, or else 0 or 1.
        has_exposure: Whether any event had an exposure.
        is_censored: Whether any value was censored, so that the moments do not describe the data.
        sketch: The distribution of the values, if it was requested.
    """

    weight: float
    means: Array
    products: Array
    nonzero_weight: float
    is_binomial: bool
    has_exposure: bool
    is_censored: bool
    sketch: QuantileSketch | None

    @property
    def total_denominator(self) -> float:
        return self.weight * float(self.means[DENOMINATOR])

    @property
    def ratio(self) -> float:
        """The mean value per unit of the denominator. Requires a positive `total_denominator`."""
        return float(self.means[VALUE]) / float(self.means[DENOMINATOR])

    @property
    def has_unit_denominators(self) -> bool:
        return bool(self.means[DENOMINATOR] == 1.0 and self.products[DENOMINATOR, DENOMINATOR] == 0.0)

    @np.errstate(over="ignore", invalid="ignore")
    def get_residual_products(self) -> Array:
        """Return the sums of products of (value - ratio * denominator, covariates...)."""
        transform = np.delete(np.eye(len(self.means)), DENOMINATOR, axis=0)
        transform[VALUE, DENOMINATOR] = -self.ratio
        return transform @ self.products @ transform.T

    @np.errstate(over="ignore", invalid="ignore")
    def merge(self, other: SampleSummary) -> SampleSummary:
        """Return the summary of both samples, by the pairwise update of Chan, Golub and LeVeque."""
        weight, shift = self.weight + other.weight, other.means - self.means
        fraction = other.weight / weight
        return SampleSummary(
            weight,
            self.means + fraction * shift,
            self.products + other.products + self.weight * fraction * np.outer(shift, shift),
            self.nonzero_weight + other.nonzero_weight,
            self.is_binomial and other.is_binomial,
            self.has_exposure or other.has_exposure,
            self.is_censored or other.is_censored,
            self.sketch and other.sketch and self.sketch.merge(other.sketch),
        )


class ArmData(Frozen):
    """What is known about one arm.

    Attributes:
        event_count: The number of accepted events.
        state: The model's state, or None without a model.
        sample: The summary of the events, or None if there are none or only the state was kept.
    """

    event_count: int = 0
    state: Any = None
    sample: SampleSummary | None = None


def get_samples(arms: Mapping[str, ArmData]) -> dict[str, SampleSummary]:
    """Return the sample of each arm that has one with a positive total of trials or exposure."""
    return {key: arm.sample for key, arm in arms.items() if arm.sample and arm.sample.total_denominator > 0.0}


@np.errstate(over="ignore", invalid="ignore")  # an overflowed variance gives an unbounded interval
def add_events(
    summary: SampleSummary | None, events: EventColumns, keep_sketch: bool
) -> SampleSummary | None:
    """Return `summary` with `events` added. None stands for a sample with no weight."""
    values, weights = events.value, events.weight
    weight = float(len(values) if weights is None else weights.sum())
    if weight == 0.0:
        return summary
    denominators = events.exposure if events.trials is None else events.trials
    covariates = np.empty((0, len(values))) if events.covariates is None else events.covariates.T
    is_missing = np.isnan(covariates)
    covariates = np.concatenate([np.where(is_missing, 0.0, covariates), is_missing])
    deviations = np.stack(
        [values, np.ones(len(values)) if denominators is None else denominators, *covariates]
    )
    # Measuring from one of the events gives a constant column its exact mean and a variance of exactly zero.
    origin = deviations[:, 0 if weights is None else weights.argmax()].copy()
    deviations -= origin[:, None]
    offsets = (deviations.sum(axis=1) if weights is None else deviations @ weights) / weight
    deviations -= offsets[:, None]
    is_nonzero = values != 0.0
    is_flag = denominators is None and np.count_nonzero(is_nonzero) == np.count_nonzero(values == 1.0)
    cleared_bit_count = summary.sketch.cleared_bit_count if summary and summary.sketch else 0
    added = SampleSummary(
        weight,
        origin + offsets,
        np.einsum("in,jn->ij", deviations, deviations if weights is None else deviations * weights),
        float(np.count_nonzero(is_nonzero) if weights is None else weights @ is_nonzero),
        bool(is_flag or events.trials is not None),
        events.exposure is not None,
        events.censored is not None and bool(events.censored.any()),
        QuantileSketch.from_values(values, weights, cleared_bit_count) if keep_sketch else None,
    )
    return summary.merge(added) if summary else added
