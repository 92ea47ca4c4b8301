from math import inf, log

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

from stream.decisions.arm_estimates import MeanEstimate, ProportionEstimate, QuantileEstimate, RateEstimate
from stream.decisions.confidence_sequences import (
    EFFECT_SIZE_MIXTURE,
    ConfidenceRegion,
    compute_confidence_region,
    compute_critical_value,
)
from stream.decisions.options import parse_margin
from stream.decisions.quantile_sketch import MAX_BUCKET_COUNT, QuantileSketch


def test_critical_value_matches_published_normal_mixture_boundary():
    """Howard and others' confseq library gives 30.35209 at intrinsic time 100, for rho = 12.60056."""
    assert 10 * compute_critical_value(100, inf, 0.05, [(1.0, 12.60056**-0.5)]) == approx(30.35209, abs=1e-5)


@pytest.mark.parametrize(("information", "degrees_of_freedom"), [(5, 18), (50, 198), (400, 7)])
def test_critical_value_is_where_t_likelihood_ratio_reaches_threshold(information, degrees_of_freedom):
    statistic = compute_critical_value(information, degrees_of_freedom, 0.01)
    alternative = sum(
        weight * stats.t.pdf(statistic, degrees_of_freedom, scale=np.sqrt(1 + information * sd**2))
        for weight, sd in EFFECT_SIZE_MIXTURE
    )
    assert alternative / stats.t.pdf(statistic, degrees_of_freedom) == approx(100)


def test_critical_value_bounds_crossing_probability_of_random_walk():
    sizes = np.unique(np.geomspace(1, 1e7, 400).round())
    steps = np.random.default_rng(0).normal(size=(4000, len(sizes))) * np.sqrt(np.diff(sizes, prepend=0))
    z_scores = np.abs(steps.cumsum(axis=1)) / np.sqrt(sizes)
    boundary = [compute_critical_value(size, inf, 0.05) for size in sizes]
    assert 0.02 < np.mean((z_scores > boundary).any(axis=1)) <= 0.05


def test_region_of_means_gives_welch_and_fieller_intervals():
    arm, baseline = MeanEstimate(300, 12.0, 16.0, 300), MeanEstimate(500, 10.0, 4.0, 500)
    welch_df = (16 / 300 + 4 / 500) ** 2 / ((16 / 300) ** 2 / 299 + (4 / 500) ** 2 / 499)
    critical_value = compute_critical_value(300 * 500 / 800, welch_df, 0.05)
    region, radius = (
        compute_confidence_region(arm, baseline, 0.05),
        critical_value * np.sqrt(16 / 300 + 4 / 500),
    )
    assert (region.difference.low, region.difference.high) == approx((2 - radius, 2 + radius), rel=1e-4)
    ratios = 1 + np.array([region.lift.low, region.lift.high])
    assert (12 - 10 * ratios) / np.sqrt(16 / 300 + ratios**2 * 4 / 500) == approx(
        [critical_value, -critical_value], rel=1e-3
    )


@pytest.mark.parametrize(("successes", "trials"), [((330, 250), (1000, 900)), ((0, 30), (200, 100))])
def test_region_of_proportions_gives_profile_likelihood_interval(successes, trials):
    def compute_deviance(difference):
        def compute_cost(p):
            return -stats.binom.logpmf(successes, trials, [p + difference, p]).sum()

        bounds = (max(0, -difference), min(1, 1 - difference))
        constrained = optimize.minimize_scalar(compute_cost, bounds=bounds, options={"xatol": 1e-10}).fun
        return 2 * (constrained + stats.binom.logpmf(successes, trials, np.divide(successes, trials)).sum())

    interval = compute_confidence_region(
        *map(ProportionEstimate, trials, successes, strict=True), 0.05
    ).difference
    expected = compute_critical_value(np.prod(trials) / sum(trials), inf, 0.05) ** 2
    assert [compute_deviance(interval.low), compute_deviance(interval.high)] == approx(
        [expected] * 2, rel=2e-3
    )


@pytest.mark.parametrize("count", [1, 40, 1e9])
def test_rate_estimate_bounds_invert_likelihood_ratio(count):
    means = 5 * RateEstimate(count + 1, count, 5.0).get_bounds(np.array([-3.0, 3.0]))
    assert 2 * (count * np.log(count / means) - count + means) == approx([9, 9], rel=2e-3)


@pytest.mark.parametrize("probability", [0.5, 0.99])
def test_quantile_estimate_bounds_match_scipy_order_statistics(probability):
    values = np.arange(20_000.0)
    estimate = QuantileEstimate(len(values), probability, QuantileSketch.from_values(values))
    expected = stats.quantile_test(values, p=probability).confidence_interval(0.999)
    assert estimate.get_bounds(stats.norm.ppf([0.0005, 0.9995])) == approx(expected, abs=1)


def test_quantile_estimate_is_unbounded_until_tail_is_sampled():
    """With n values, the true p99 exceeds them all with probability 0.99^n."""
    threshold = int(4.5 / -log(0.99))
    for count, is_bounded in ((threshold - 5, False), (threshold + 5, True)):
        estimate = QuantileEstimate(count, 0.99, QuantileSketch.from_values(np.arange(float(count))))
        assert np.isfinite(estimate.get_bounds(np.array([3.0]))[0]) == is_bounded


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1e9, 1), (0, 1e-200)])
def test_quantile_sketch_brackets_order_statistics_in_any_order(offset, unit):
    values = offset + unit * np.random.default_rng(1).standard_t(2, 100_000)
    sketch, ranks = QuantileSketch.from_values(values), np.array([10, 1000, 50_000, 99_000])
    merged = QuantileSketch.from_values(values[70_000:]).merge(QuantileSketch.from_values(values[:70_000]))
    assert np.array_equal((merged.values, merged.weights), (sketch.values, sketch.weights))
    assert len(sketch.values) <= MAX_BUCKET_COUNT
    low, high, expected = (
        sketch.get_lower_bounds(ranks + 0.5),
        sketch.get_upper_bounds(ranks + 0.5),
        np.sort(values),
    )
    assert np.all((expected[ranks - 9] <= low) & (low <= expected[ranks]))
    assert np.all((expected[ranks] <= high) & (high <= expected[ranks + 20]))


@pytest.mark.parametrize(
    ("arm", "baseline", "margin", "expected"),
    [
        ((101, 104), 100, None, "better"),
        ((99, 104), 100, None, "inconclusive"),
        ((101, 104), 100, 5, "equivalent"),
        ((101, 106), 100, "5%", "inconclusive"),
        ((106, inf), 100, "5%", "better"),
        ((80, 94), 100, "5%", "worse"),
        ((-104, -96), -100, "5%", "equivalent"),
        ((-94, -90), -100, "5%", "better"),
    ],
)
def test_region_decides_against_margin(arm, baseline, margin, expected):
    region = ConfidenceRegion(np.array(arm, float), np.full(2, float(baseline)))
    margin = margin and parse_margin(margin, "margin")
    assert region.decide("high", margin) == expected
    assert region.decide("low", margin) == {"better": "worse", "worse": "better"}.get(expected, expected)
