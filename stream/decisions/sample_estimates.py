"""From the arms' sample summaries to estimates that need no model, with regression adjustment."""

from collections.abc import Mapping
from math import inf

import numpy as np
from scipy.special import chdtrc

from stream.core.frozen import Frozen
from stream.decisions.arm_estimates import ArmEstimate, MeanEstimate, ProportionEstimate, RateEstimate
from stream.decisions.quantile_sketch import Array
from stream.decisions.samples import COVARIATES, DENOMINATOR, VALUE, SampleSummary

OVERDISPERSION_P_VALUE = 0.05
"""Below this p-value, aggregated counts are analysed by their observed variance instead of their likelihood."""

MIN_RESIDUAL_FRACTION = 1e-12
"""A floor on the residual variance, as a fraction of the unadjusted one, so that rounding is not evidence."""


class Dispersion(Frozen):
    """Pearson's chi-squared statistic for the scatter of events around their arms' means."""

    statistic: float
    degrees_of_freedom: float

    @property
    def ratio(self) -> float:
        """The observed variance divided by the expected one."""
        return self.statistic / self.degrees_of_freedom if self.degrees_of_freedom > 0.0 else 1.0

    @property
    def p_value(self) -> float:
        return (
            float(chdtrc(self.degrees_of_freedom, self.statistic)) if self.degrees_of_freedom > 0.0 else 1.0
        )


def compute_dispersion(samples: Mapping[str, SampleSummary], is_binomial: bool) -> Dispersion:
    """Test the samples against binomial variance, or else against Poisson variance."""
    statistic = degrees_of_freedom = 0.0
    for sample in samples.values():
        unit_variance = sample.ratio * (1.0 - sample.ratio if is_binomial else 1.0)
        total = sample.total_denominator
        # The denominators' sum of squares, divided by their total.
        typical = float(sample.means[DENOMINATOR] + sample.products[DENOMINATOR, DENOMINATOR] / total)
        if unit_variance > 0.0 and total > typical and not (is_binomial and sample.has_unit_denominators):
            statistic += float(sample.get_residual_products()[VALUE, VALUE]) / (unit_variance * typical)
            degrees_of_freedom += total / typical - 1.0
    return Dispersion(max(statistic, 0.0), degrees_of_freedom)


@np.errstate(over="ignore", invalid="ignore")
def estimate_means(samples: Mapping[str, SampleSummary], is_poisson: bool) -> dict[str, ArmEstimate]:
    """Estimate each arm's mean value per event, per trial or per unit of exposure.

    Covariates are removed by analysis of covariance (also known as CUPED): one regression slope is fitted within
    the arms, and each arm's mean is moved to the overall mean of the covariates.

    Args:
        samples: The summaries by arm. Each must have a positive `total_denominator`.
        is_poisson: Whether values with an exposure are known to be Poisson counts.
    """
    is_binomial = all(sample.is_binomial for sample in samples.values())
    are_counts = is_binomial or (is_poisson and any(sample.has_exposure for sample in samples.values()))
    use_likelihood = are_counts and compute_dispersion(samples, is_binomial).p_value >= OVERDISPERSION_P_VALUE
    products = {key: sample.get_residual_products() for key, sample in samples.items()}
    pooled_products = np.sum(list(products.values()), axis=0)
    weights = [sample.weight for sample in samples.values()]
    slopes, inflation = _fit_slopes(pooled_products, sum(weights) - len(weights))
    covariate_means = np.average([sample.means[COVARIATES] for sample in samples.values()], 0, weights)

    def sum_squares(matrix: Array) -> float:
        contrast = np.append(1.0, -slopes)
        return inflation * max(float(contrast @ matrix @ contrast), MIN_RESIDUAL_FRACTION * matrix[0, 0], 0.0)

    pooled_squares = float(pooled_products[VALUE, VALUE])
    variance_fraction = sum_squares(pooled_products) / pooled_squares if pooled_squares > 0.0 else 1.0
    estimates: dict[str, ArmEstimate] = {}
    for key, sample in samples.items():
        denominator = float(sample.means[DENOMINATOR])
        mean = sample.ratio - float(slopes @ (sample.means[COVARIATES] - covariate_means)) / denominator
        size = sample.total_denominator / variance_fraction
        if use_likelihood:
            count = round(max(mean, 0.0) * size, 9)  # an integer, unless it is weighted or adjusted
            estimates[key] = (
                ProportionEstimate(size, min(count, size))
                if is_binomial
                else RateEstimate(count + 1.0, count, size)
            )
        else:
            variance = sum_squares(products[key]) / (sample.weight - 1.0) if sample.weight > 1.0 else inf
            if variance == 0.0:  # a constant arm, such as one without errors, says nothing about the scale
                variance = sum_squares(pooled_products) / max(sum(weights) - len(weights), 1.0)
            variance = variance / denominator / denominator
            estimates[key] = MeanEstimate(sample.weight, mean, variance, sample.nonzero_weight)
    return estimates


def _fit_slopes(products: Array, degrees_of_freedom: float) -> tuple[Array, float]:
    """Return the least-squares slopes, and the factor by which estimating them inflates the variance."""
    count = int(np.count_nonzero(products.diagonal()[1:]))  # a constant covariate has no slope
    if count == 0 or degrees_of_freedom <= 2.0 * count + 1.0 or not np.isfinite(products).all():
        return np.zeros(len(products) - 1), 1.0
    scales = np.sqrt(products.diagonal()[1:])
    scales[scales == 0.0] = 1.0
    correlations = products[1:, 1:] / np.outer(scales, scales)
    slopes = np.linalg.lstsq(correlations, products[1:, 0] / scales, rcond=1e-10)[0] / scales
    residual = degrees_of_freedom - count
    return slopes, degrees_of_freedom / residual * (1.0 + count / (residual - 1.0))
