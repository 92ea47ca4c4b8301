from itertools import product
from math import inf, isnan, log

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from stream.distributions.gamma import Gamma
from stream.distributions.lomax import Lomax
from stream.distributions.mixture import Mixture, Weighted
from stream.distributions.normal import Normal
from stream.distributions.poisson import Poisson
from stream.distributions.student_t import StudentT

IMPROPER = StudentT(0.0, 0.0, 0.0)


def make_mixture(*pairs):
    return Mixture(tuple(Weighted(weight, distribution) for weight, distribution in pairs))


BIMODAL = make_mixture((0.3, Normal(-4.0, 0.5)), (0.0, IMPROPER), (0.7, StudentT(5.0, 3.0, 2.0)))


def density(x):
    return 0.3 * stats.norm.pdf(x, -4, 0.5) + 0.7 * stats.t.pdf(x, 5, 3, 2)


def integral(function):
    return sum(integrate.quad(function, *limits)[0] for limits in ((-inf, -4), (-4, 3), (3, inf)))


def test_mixture_summaries_match_quadrature():
    mean = integral(lambda x: x * density(x))
    assert BIMODAL.mean == pytest.approx(mean)
    assert BIMODAL.variance == pytest.approx(integral(lambda x: (x - mean) ** 2 * density(x)))
    assert BIMODAL.entropy == pytest.approx(integral(lambda x: -density(x) * log(density(x))), rel=1e-5)
    assert BIMODAL.log_density(1.0) == pytest.approx(log(density(1.0)))
    grid = np.linspace(-6, 6, 120_001)
    assert BIMODAL.mode == pytest.approx(grid[density(grid).argmax()], abs=1e-4)
    assert BIMODAL.params == {"components": 2, "top_weight": 0.7}


def test_mixture_sample_follows_distribution():
    assert stats.kstest(BIMODAL.sample(2000, 0), np.vectorize(BIMODAL.cdf)).pvalue > 0.01


def test_mixture_tails_do_not_underflow():
    far = make_mixture((0.25, Normal(0.0, 1.0)), (0.75, Normal(0.0, 0.1)))
    assert far.log_tails(900.0) == pytest.approx((0, log(0.25) + stats.norm.logsf(900)))


def test_mixture_is_improper_if_a_component_is():
    improper = make_mixture((0.5, Normal(0.0, 1.0)), (0.5, IMPROPER))
    assert not improper.proper
    assert all(
        map(
            isnan,
            (improper.mean, improper.sd, improper.log_density(0.0), *improper.interval(), improper.cdf(0)),
        )
    )


weights = st.floats(1e-6, 1 - 1e-6)
tails = st.floats(-12, -0.31).map(lambda exponent: 10**exponent)
scales = st.floats(-3, 6).map(lambda exponent: 10**exponent)


@given(weights, st.floats(-1e4, 1e4), scales, st.floats(0.3, 50), tails)
def test_continuous_quantile_inverts_tail(weight, loc, scale, df, tail):
    low, high = make_mixture((weight, Normal(1.0, 1.0)), (1 - weight, StudentT(df, loc, scale))).bounds(tail)
    below = weight * stats.norm.cdf(low, 1) + (1 - weight) * stats.t.cdf(low, df, loc, scale)
    above = weight * stats.norm.sf(high, 1) + (1 - weight) * stats.t.sf(high, df, loc, scale)
    assert (below, above) == pytest.approx((tail, tail), rel=1e-8, abs=0)


@given(weights, scales, scales, tails)
def test_discrete_quantile_is_smallest_count_that_reaches_p(weight, first, second, tail):
    low, high = make_mixture((weight, Poisson(first)), (1 - weight, Poisson(second))).bounds(tail)

    def make_mixtures(function, x):
        return weight * function(x, first) + (1 - weight) * function(x, second)

    assert low % 1 == high % 1 == 0
    assert make_mixtures(stats.poisson.cdf, low - 1) < tail * (1 + 1e-9)
    assert make_mixtures(stats.poisson.cdf, low) >= tail * (1 - 1e-9)
    assert make_mixtures(stats.poisson.sf, high - 1) > tail * (1 - 1e-9)
    assert make_mixtures(stats.poisson.sf, high) <= tail * (1 + 1e-9)


def test_quantile_at_0_and_1_is_support_bound():
    counts = make_mixture((0.5, Poisson(2.0)), (0.5, Poisson(50.0)))
    assert (counts.quantile(0.0), counts.quantile(1.0), BIMODAL.quantile(0.0)) == (0, inf, -inf)


SMOOTH = {
    "t": (lambda s: StudentT(3.5, s, s), lambda s: stats.t(3.5, s, s)),
    "gamma": (lambda s: Gamma(2.5, 1 / s), lambda s: stats.gamma(2.5, scale=s)),
    "lomax": (lambda s: Lomax(2.5, s), lambda s: stats.lomax(2.5, scale=s)),
}


@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.parametrize("unit", [1e-140, 1.0, 1e140])
def test_quantile_is_accurate_far_from_initial_guess(name, unit):
    ours, theirs = SMOOTH[name]
    for weight, ratio, tail in product([0.001, 0.03, 0.4], [1e-3, 0.7, 1.1, 3, 100], [0.3, 0.025, 1e-9]):
        low, high = make_mixture((1 - weight, ours(unit)), (weight, ours(ratio * unit))).bounds(tail)
        main, other = theirs(unit), theirs(ratio * unit)
        below = (1 - weight) * main.cdf(low) + weight * other.cdf(low)
        above = (1 - weight) * main.sf(high) + weight * other.sf(high)
        assert (below, above) == pytest.approx((tail, tail), rel=2e-12, abs=0)


def test_quantile_does_not_skip_narrow_component():
    spiked = make_mixture((0.98, Normal(0.0, 1.0)), (0.01, Normal(1.97, 1e-4)), (0.01, Normal(5.0, 1.0)))
    high = spiked.bounds(0.025)[1]
    assert 0.98 * stats.norm.sf(high) + 0.01 * stats.norm.sf(high, 5) == pytest.approx(0.025, rel=1e-12)


def test_repr_gives_mean_and_interval():
    alike = make_mixture((0.5, Normal(1.0, 1.0)), (0.5, Normal(1.0, 1.0)))
    assert repr(alike) == "<mixture of 2: mean 1, 95% from -0.959964 to 2.95996>"


def test_quantile_avoids_gap_between_modes():
    apart = make_mixture((0.5 + 1e-9, Normal(0.0, 1.0)), (0.5 - 1e-9, Normal(100.0, 1.0)))
    assert apart.quantile(0.5 + 2e-9) == pytest.approx(100 + stats.norm.ppf(2e-9), abs=1e-4)
