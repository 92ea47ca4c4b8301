from fractions import Fraction
from itertools import accumulate
from math import comb, exp, inf, isnan, log, nan, prod, sqrt

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from stream.core.errors import Improper
from stream.distributions.beta_binomial import BetaBinomial
from stream.distributions.beta_negative_binomial import BetaNegativeBinomial
from stream.distributions.binomial import Binomial
from stream.distributions.negative_binomial import NegativeBinomial
from stream.distributions.poisson import Poisson
from tests.distributions.discrete_reference import log_mass, mp, split, sum_from

ORDINARY = [
    Poisson(3.7),
    Binomial(40.0, 0.93),
    NegativeBinomial(2.5, 4.2),
    BetaBinomial(1.0, 2.0, 3.0),
    BetaBinomial(30.0, 0.7, 0.5),
    BetaBinomial(300.0, 20.5, 30.5),
    BetaNegativeBinomial(3.0, 14.5, 40.5),
]
EXTREME = [
    Poisson(1e-9),
    Poisson(1e12),
    Binomial(1e12, 0.3),
    Binomial(1e12, 1.0 - 1e-11),
    NegativeBinomial(3e9 + 0.5, 1e-9),  # a billion events
    NegativeBinomial(1e21, 1e-9),
    NegativeBinomial(0.5, 1e9),
    NegativeBinomial(1e-12, 1e3),  # a vague prior, before any count
    BetaBinomial(10.0, 3e9 + 0.5, 7e9 + 0.5),
    BetaBinomial(1e6, 3e14, 7e14),
    BetaBinomial(1e12, 3.5, 200.5),
    BetaBinomial(1e12, 3e11 + 0.5, 7e11 + 0.5),
    BetaBinomial(1e9, 0.5, 0.1),
    BetaBinomial(1e4, 60.0, 0.1),
    BetaBinomial(1e3, 1e-15, 50.0),
    BetaNegativeBinomial(1.0, 1e9, 1e12),
    BetaNegativeBinomial(1e9, 1e12, 1e12),
    BetaNegativeBinomial(2.5, 0.5, 0.5),
    BetaNegativeBinomial(0.05, 0.41, 0.59),
    BetaNegativeBinomial(0.5, 0.5, 1.0),
]


def approx_relative(value):
    return pytest.approx(float(value), rel=1e-10, abs=1e-17)


def powers(least, most):
    return st.floats(least, most).map(lambda power: 10.0**power)


shapes = st.one_of(powers(-3, 1), powers(0, 3), powers(2, 12), st.integers(1, 50).map(float))
trials = st.one_of(powers(0, 3), powers(2, 12)).map(lambda n: n // 1.0)
any_counts = st.one_of(
    st.builds(Poisson, shapes),
    st.builds(Binomial, trials, st.one_of(powers(-12, -0.01), powers(-12, -0.01).map(lambda q: 1.0 - q))),
    st.builds(NegativeBinomial, shapes, powers(-9, 3)),
    st.builds(BetaBinomial, trials, shapes, shapes),
    st.builds(BetaNegativeBinomial, shapes, shapes, shapes),
)


def check_against_reference(counts, k):
    below, mass, above = split(counts, k)
    log_lower, log_upper = counts.log_tails(k)
    assert counts.log_density(k) == approx_relative(mp.log(mass))
    assert log_lower == approx_relative(
        0 if k == counts.max_count else mp.log1p(-above) if above < 0.5 else mp.log(below + mass)
    )
    assert log_upper == approx_relative(
        0 if k == 0 else mp.log1p(-below) if below < 0.5 else mp.log(above + mass)
    )


def test_reference_agrees_with_closed_forms():
    below = mp.gammainc(100_400, 100_000, regularized=True)
    assert sum_from(Poisson(1e5), 100_400, 1) == approx_relative(1 - below)
    assert sum_from(BetaBinomial(1e6, 0.5, 0.25), 0, 1) == approx_relative(1)


@pytest.mark.parametrize("counts", ORDINARY + EXTREME, ids=repr)
def test_mass_and_tails_match_reference_out_to_900_sd(counts):
    centre, sd = counts.median, sqrt(counts.cumulants()[1])
    points = {min(max(centre + z * sd, 0.0), counts.max_count) // 1.0 for z in (-900, -3, 0.1, 4, 900)}
    for k in points | {1.0}:
        check_against_reference(counts, k)


@settings(max_examples=40, deadline=None)
@given(any_counts, st.floats(0.002, 0.998))
def test_mass_and_tails_match_reference_at_random_counts(counts, p):
    check_against_reference(counts, min(counts.quantile(p), 1e12))


@pytest.mark.parametrize("counts", [c for c in ORDINARY + EXTREME if c.max_count == inf], ids=repr)
def test_surprise_increases_with_distance(counts):
    start, sd = counts.quantile(0.9), max(sqrt(counts.cumulants()[1]), 1.0)
    surprises = [counts.surprise((start + z * sd) // 1.0) for z in (9, 900, 1e6, 1e30)]
    assert 0.0 < surprises[0] < surprises[1] < surprises[2] < surprises[3] < inf


@pytest.mark.parametrize("counts", ORDINARY, ids=repr)
def test_log_tails_between_and_outside_counts(counts):
    scipy_distribution = counts.to_scipy()
    for x in (-inf, -0.5, 0.5, counts.median - 0.25, counts.quantile(0.9) + 0.5, counts.max_count + 1.0, inf):
        assert counts.log_density(x) == -inf
        assert np.exp(counts.log_tails(x)) == pytest.approx(
            [scipy_distribution.cdf(x // 1 if abs(x) < inf else x), scipy_distribution.sf(x)]
        )
    assert np.isnan([counts.log_density(nan), *counts.log_tails(nan)]).all()


@settings(max_examples=1500, deadline=None)
@given(any_counts, st.one_of(st.just(0.025), st.floats(0.001, 0.5), powers(-200, -1)))
@example(Binomial(48575.0, 0.9999999999176798), 1.67e-5)
@example(BetaNegativeBinomial(7073185.5, 0.49, 1.9e11), 0.025)
def test_bounds_are_the_first_counts_to_reach_their_tails(counts, tail):
    low, high = counts.bounds(tail)
    goal = log(tail)
    slack = 3e-12 - 1e-14 * goal
    if low < inf:
        assert counts.log_tails(low * (1 + 1e-14) // 1.0)[0] >= goal - slack
    assert counts.log_tails(min(low * (1 - 1e-14), low - 1.0, 1e305))[0] < goal + slack
    if high < inf:
        assert counts.log_tails(high * (1 + 1e-14) // 1.0 + 1.0)[1] <= goal + slack
    assert counts.log_tails(min(high * (1 - 1e-14), high, 1e305) // 1.0)[1] > goal - slack


@pytest.mark.parametrize("n", [1, 2, 9, 39, 199])
@pytest.mark.parametrize(("alpha", "beta"), [(1, 1), (0.5, 0.5), (2, 1), (40, 40), (300, 2.5)])
def test_quantile_matches_exact_fractions_including_ties(n, alpha, beta):
    def rising(x, count):
        return prod(Fraction(x) + step for step in range(count))

    weights = [comb(n, k) * rising(alpha, k) * rising(beta, n - k) for k in range(n + 1)]
    whole = sum(weights)
    cdf = [part / whole for part in accumulate(weights)]
    counts = BetaBinomial(float(n), float(alpha), float(beta))
    for p in (Fraction(step, 40) for step in range(1, 40)):
        assert counts.quantile(float(p)) == next(k for k in range(n + 1) if cdf[k] >= p)


@pytest.mark.parametrize("counts", [*ORDINARY, Poisson(1e12), NegativeBinomial(1.5, 1e6)], ids=repr)
def test_quantile_inverts_cdf(counts):
    for k in {counts.quantile(p) for p in (1e-9, 0.01, 0.3, 0.5, 0.8, 0.9999)} - {counts.max_count}:
        assert counts.quantile(counts.cdf(k)) == k
        assert counts.quantile(counts.cdf(k) + 0.01 * exp(counts.log_density(k + 1))) == k + 1
    assert counts.bounds(0.0) == (0.0, counts.max_count)
    assert isnan(counts.quantile(float("nan")))


def test_quantile_handles_very_large_counts():
    # With size = beta = 1, P(X >= k) = Gamma(1 + alpha) k! / Gamma(k + 1 + alpha).
    expected = (mp.gamma(1.01) / 0.025) ** 100
    assert BetaNegativeBinomial(1.0, 0.01, 1.0).bounds(0.025)[1] == pytest.approx(float(expected), rel=1e-9)
    assert BetaNegativeBinomial(1.0, 0.001, 1.0).quantile(0.975) == inf


@pytest.mark.parametrize("counts", ORDINARY, ids=repr)
def test_summaries_match_direct_sums(counts):
    k = np.arange(min(counts.max_count, 600.0) + 1.0)
    mass = np.array([float(mp.exp(log_mass(counts, each))) for each in k])
    mean = mass @ k
    second, third, fourth = (mass @ (k - mean) ** power for power in (2, 3, 4))
    assert (counts.mean, counts.variance) == pytest.approx((mean, second), rel=1e-8)
    assert counts.cumulants() == pytest.approx(
        (mean, second, third / second, fourth / second - 3 * second), 1e-5
    )
    assert counts.mode == k[mass.argmax()]
    assert counts.to_scipy().pmf(k[:40]) == pytest.approx(mass[:40])


@pytest.mark.parametrize(
    "counts",
    [
        *ORDINARY,
        Poisson(1e-9),
        NegativeBinomial(0.5, 1e9),
        BetaBinomial(1e12, 0.5, 0.1),
        BetaBinomial(1e12, 1e11, 2.5),
        BetaNegativeBinomial(2.5, 0.8, 30.0),
    ],
    ids=repr,
)
def test_entropy(counts):
    def term(log_p):
        return -log_p * mp.exp(log_p)

    centre = counts.median
    assert counts.entropy == approx_relative(
        sum_from(counts, centre, -1, term) + sum_from(counts, centre + 1, 1, term)
    )


def test_entropy_at_the_limits():
    assert Poisson(1e12).entropy == approx_relative(mp.log(2 * mp.pi * mp.e * 1e12) / 2)
    assert BetaBinomial(1e12, 1.0, 1.0).entropy == approx_relative(log(1e12 + 1))
    # Half of this one lies past the largest float. Its log is nearly exponential, with mean 1 / alpha.
    assert BetaNegativeBinomial(1.0, 0.001, 1.0).entropy == pytest.approx(1000 + 1 + log(1000), abs=1.0)


@pytest.mark.parametrize(
    "counts", [*ORDINARY, Poisson(1e20), BetaNegativeBinomial(2.0, 0.002, 3.0)], ids=repr
)
def test_sample_follows_cdf(counts):
    sample = counts.sample(20_000, rng=1)
    for k in (counts.quantile(p) for p in (0.1, 0.4, 0.7)):
        assert np.mean(sample <= k) == pytest.approx(counts.cdf(k), abs=0.015)


@pytest.mark.parametrize(
    ("counts", "value"),
    [
        (Poisson(0.0), 0.0),
        (Binomial(7.0, 0.0), 0.0),
        (Binomial(7.0, 1.0), 7.0),
        (Binomial(1.0, 1.0), 1.0),
        (Binomial(0.0, 0.3), 0.0),
        (NegativeBinomial(2.0, 0.0), 0.0),
        (BetaBinomial(0.0, 0.5, 2.0), 0.0),
    ],
    ids=repr,
)
def test_degenerate_distribution_has_one_outcome(counts, value):
    assert {counts.mean, counts.mode, counts.median, *counts.interval(), *counts.sample(3)} == {value}
    assert (counts.variance, counts.entropy, counts.log_density(value)) == (0.0, 0.0, 0.0)
    assert counts.log_tails(value) == (0.0, 0.0)
    assert counts.log_tails(value - 1.0) == (-inf, 0.0)
    assert counts.log_tails(value + 1.0) == (0.0, -inf)


@pytest.mark.parametrize(
    "counts",
    [
        *(Poisson(rate) for rate in (-1.0, inf, nan)),
        *(Binomial(*params) for params in ((3.0, nan), (3.0, 1.5), (2.5, 0.5), (inf, 0.5))),
        *(NegativeBinomial(*params) for params in ((0.5, inf), (0.0, 1.0), (nan, nan), (1.0, -1.0))),
        *(BetaBinomial(*params) for params in ((1.0, 0.0, 0.0), (5.0, 1.0, -1.0), (nan, 1.0, 1.0))),
        *(BetaNegativeBinomial(*params) for params in ((1.0, 0.0, 0.5), (0.0, 1.0, 1.0), (1.0, 2.0, nan))),
    ],
    ids=repr,
)
def test_improper_distribution_returns_nan(counts):
    assert not counts.proper
    summaries = [counts.mean, counts.sd, counts.mode, counts.median, counts.entropy, counts.kl(counts)]
    assert np.isnan([*summaries, counts.log_density(1.0), *counts.log_tails(1.0), *counts.interval()]).all()
    with pytest.raises(Improper):
        counts.sample()


def test_moments_of_a_heavy_tail_diverge():
    assert BetaNegativeBinomial(2.0, 1.0, 3.0).mean == inf
    assert (BetaNegativeBinomial(2.0, 2.0, 3.0).mean, BetaNegativeBinomial(2.0, 2.0, 3.0).sd) == (6.0, inf)


@pytest.mark.parametrize(
    ("counts", "other"), [(Poisson(3.0), Poisson(4.5)), (Binomial(60.0, 0.2), Binomial(60.0, 0.7))], ids=repr
)
def test_kl(counts, other):
    logs = [(log_mass(counts, k), log_mass(other, k)) for k in range(61)]
    assert counts.kl(other) == approx_relative(mp.fsum(mp.exp(own) * (own - theirs) for own, theirs in logs))


def test_kl_at_the_edges():
    assert (Poisson(0.0).kl(Poisson(2.0)), Poisson(2.0).kl(Poisson(0.0))) == (2.0, inf)
    assert Binomial(3.0, 1.0).kl(Binomial(3.0, 0.5)) == approx_relative(3 * log(2))


def test_to_scipy_supports_fractional_size():
    counts = BetaNegativeBinomial(2.5, 3.0, 3.0)
    assert counts.to_scipy().pmf([0, 1, 2]).sum() == approx_relative(counts.cdf(2.0))
