import itertools
import math
from math import inf, nan

import numpy as np
import pytest
from scipy import integrate, stats

from stream.core.errors import Improper, UsageError
from stream.core.frozen import get_field_values
from stream.distributions.beta import Beta
from stream.distributions.beta_prime import BetaPrime
from stream.distributions.gamma import Gamma
from stream.distributions.inverse_gamma import InverseGamma
from stream.distributions.logarithmic import LogLomax, LogNormal, LogStudentT
from stream.distributions.lomax import Lomax
from stream.distributions.normal import Normal
from stream.distributions.normal_inverse_gamma import NormalInverseGamma
from stream.distributions.pareto import Pareto
from stream.distributions.student_t import StudentT
from stream.distributions.uniform import Uniform, UniformPareto
from tests.distributions import exact
from tests.distributions.exact import log_error, mp

IN_UNITS = [
    lambda unit: Gamma(3.5, 2.0 / unit),
    lambda unit: InverseGamma(6.5, 2.0 * unit),
    lambda unit: Normal(-1.0 * unit, 2.0 * unit),
    lambda unit: StudentT(7.5, 1.0 * unit, 2.0 * unit),
    lambda unit: NormalInverseGamma(1.0 * unit, 3.0, 4.0, 5.0 * unit * unit),
    lambda unit: Lomax(6.5, 2.0 * unit),
    lambda unit: Pareto(6.5, 2.0 * unit),
    lambda unit: BetaPrime(2.5, 7.0, 3.0 * unit),
    lambda unit: Uniform(3.0 * unit),
    lambda unit: LogNormal(0.5 + math.log(unit), 0.4),
    lambda unit: UniformPareto(6.5, 2.0 * unit),
    lambda unit: LogStudentT(12.0, 0.5 + math.log(unit), 0.4),
    lambda unit: LogLomax(12.0, 3.0, 2.0 * unit),
]
EXAMPLES = [Beta(2.5, 4.0), *(build(1.0) for build in IN_UNITS)]
WITHOUT_SCIPY_EQUIVALENT = (UniformPareto, LogStudentT, LogLomax)
WITH_SCIPY_EQUIVALENT = [example for example in EXAMPLES if not isinstance(example, WITHOUT_SCIPY_EQUIVALENT)]


def parametrize_distributions(examples):
    return pytest.mark.parametrize("d", examples, ids=lambda d: d.family)


def approx_relative(expected, rel=1e-11):
    return pytest.approx(expected, rel=rel, abs=0)


def expectation(d, function):
    """By quadrature of the density, in pieces that each hold one decade of a tail."""
    cuts = {x for power in np.arange(1, 15, 0.5) for x in d.bounds(10.0**-power)}
    cuts = sorted(cuts | {getattr(d, "minimum", d.median)})
    return sum(
        integrate.fixed_quad(np.vectorize(lambda x: function(x) * math.exp(d.log_density(x))), a, b, n=40)[0]
        for a, b in itertools.pairwise(cuts)
    )


@parametrize_distributions(EXAMPLES)
def test_summaries_match_density_integrals(d):
    assert expectation(d, lambda x: 1.0) == approx_relative(1.0, 1e-9)
    assert expectation(d, lambda x: -d.log_density(x)) == approx_relative(d.entropy, 1e-8)
    if not isinstance(d, LogStudentT | LogLomax):
        assert expectation(d, lambda x: x) == approx_relative(d.mean, 1e-8)
        assert expectation(d, lambda x: (x - d.mean) ** 2) == approx_relative(d.variance, 1e-7)
    assert d.log_density(d.mode) >= max(d.log_density(d.mode + step) for step in (-1e-4, 1e-4))


@parametrize_distributions(EXAMPLES)
def test_tails_and_quantiles_match_the_density(d):
    low, high = d.interval(0.2)
    mass = integrate.quad(lambda x: math.exp(d.log_density(x)), low, high)[0]
    assert (d.cdf(low), mass, d.above(high)) == approx_relative((0.4, 0.2, 0.4))
    assert d.bounds(0.125) == approx_relative((d.quantile(0.125), d.quantile(0.875)))
    if not isinstance(d, Uniform):
        assert d.above(d.bounds(1e-12)[1]) == approx_relative(1e-12, 1e-9)


@parametrize_distributions(
    [
        *WITH_SCIPY_EQUIVALENT,
        Beta(0.5, 0.5),
        Beta(1.0, 3.0),
        Gamma(1.0, 3.0),
        Gamma(0.5, 3.0),
        BetaPrime(1.0, 3.0, 2.0),
    ]
)
def test_to_scipy_agrees(d):
    scipy_distribution = d.to_scipy()
    assert (d.mean, d.sd, d.entropy) == approx_relative(
        (scipy_distribution.mean(), scipy_distribution.std(), scipy_distribution.entropy()), 1e-8
    )
    for p in (0.0, 1e-6, 0.3, 0.5, 0.99, 1.0):
        assert d.quantile(p) == approx_relative(scipy_distribution.ppf(p), 1e-9)
    for x in (-3.0, 0.0, 0.3, 1.0, 2.5, 40.0):
        assert (d.cdf(x), d.above(x)) == approx_relative(
            (scipy_distribution.cdf(x), scipy_distribution.sf(x))
        )
        if x != 0.0 or not isinstance(d, BetaPrime):  # scipy leaves the edge out of its support
            assert d.log_density(x) == pytest.approx(scipy_distribution.logpdf(x), rel=1e-12)


@parametrize_distributions(EXAMPLES)
def test_sample_follows_cdf(d):
    draws = d.sample(1500, rng=7)
    assert stats.kstest(draws, np.vectorize(lambda x: d.cdf(float(x)))).pvalue > 1e-3
    assert np.array_equal(draws, d.sample(1500, rng=7))


@pytest.mark.parametrize("unit", [1e-100, 1e100])
@pytest.mark.parametrize("build", IN_UNITS, ids=lambda build: build(1.0).family)
def test_distribution_is_scale_equivariant(build, unit):
    plain, scaled = build(1.0), build(unit)
    assert (scaled.mean / unit, scaled.sd / unit) == approx_relative((plain.mean, plain.sd))
    assert [x / unit for x in scaled.interval()] == approx_relative(list(plain.interval()))
    for x in (2.5, 900.0):
        assert scaled.log_tails(x * unit) == approx_relative(plain.log_tails(x), 1e-10)
        assert scaled.log_density(x * unit) + math.log(unit) == approx_relative(plain.log_density(x))


@pytest.mark.parametrize("z", [-900.0, -3.0, 2.0, 900.0])
def test_posterior_is_accurate_after_a_billion_events(z):
    beta, gamma = Beta(3e8, 7e8), Gamma(1e9, 4.0)
    x = mp.mpf(beta.mean + z * beta.sd)
    odds = x / (1 - x)
    assert (
        log_error(beta.log_density(float(x)), exact.odds_log_term(3e8, 7e8, odds) - mp.log(x - x * x)) < 1e-11
    )
    assert (
        max(map(log_error, beta.log_tails(float(x)), exact.odds_log_tails(3e8, 7e8, odds), strict=True))
        < 1e-11
    )
    x = mp.mpf(gamma.mean + z * gamma.sd)
    assert log_error(gamma.log_density(float(x)), exact.gamma_log_term(10**9, 4 * x) - mp.log(x)) < 1e-11
    assert Lomax(1e9, 2e9).log_tails(abs(z))[1] == approx_relative(
        float(-(10**9) * mp.log1p(mp.mpf(abs(z)) / 2e9))
    )


@parametrize_distributions(
    [Beta(3e12, 7e12), Gamma(1e13, 2.0), InverseGamma(1e13, 2.0), StudentT(1e13, 0.0, 2.0)]
)
def test_entropy_tends_to_normal_entropy(d):
    assert d.entropy == approx_relative(math.log(d.sd * math.sqrt(math.tau * math.e)))


@parametrize_distributions(
    [
        *[Beta(0.0, 1.0), Gamma(0.5, 0.0), InverseGamma(0.0, 0.0), Normal(0.0, inf), Normal(0.0, 0.0)],
        *[StudentT(df, 0.0, 1.0) for df in (0.0, -1.0, 5e-324)],
        *[StudentT(3.0, 0.0, scale) for scale in (0.0, inf, nan)],
        *[NormalInverseGamma(0.0, 0.0, -0.5, 0.0), NormalInverseGamma(1.0, 2.0, 0.5, 0.0), Pareto(0.0, 0.0)],
        *[
            Lomax(0.5, 0.0),
            BetaPrime(1.0, 0.0, 0.0),
            Uniform(0.0),
            UniformPareto(0.0, 0.0),
            LogNormal(0.0, inf),
        ],
        *[LogStudentT(-1.0, 0.0, nan), LogLomax(1.0, 0.0, 1.0), LogLomax(1.0, 1.0, 0.0)],
    ]
)
def test_improper_distribution_returns_nan(d):
    assert not d.proper
    answers = [d.mean, d.sd, d.variance, d.mode, d.median, d.entropy, *d.interval(), d.kl(d)]
    for x in (-1.0, 0.0, 0.5):
        answers += [d.log_density(x), *d.log_tails(x), d.cdf(x), d.surprise(x)]
    assert all(map(math.isnan, answers))
    with pytest.raises(Improper):
        d.sample()


@parametrize_distributions(EXAMPLES)
def test_log_tails_and_bounds_are_valid_for_extreme_parameters(d):
    for values in itertools.product([1e-90, 1e-3, 3.0, 1e90], repeat=len(get_field_values(d))):
        extreme = type(d)(*values)
        low, high = extreme.interval()
        assert low <= high
        for x in (-inf, 0.0, 1e-200, 1.0, 1e200, inf):
            assert all(tail <= 0.0 for tail in extreme.log_tails(x))
            assert not math.isnan(extreme.log_density(x))


@parametrize_distributions(EXAMPLES)
def test_methods_return_nan_for_nan(d):
    assert all(map(math.isnan, [d.log_density(nan), *d.log_tails(nan), d.quantile(nan)]))


def test_moments_are_infinite_if_divergent_and_nan_if_undefined():
    heavy = [Lomax(1.0, 1.0), Pareto(0.5, 1.0), InverseGamma(1.0, 1.0), BetaPrime(2.0, 1.0, 1.0)]
    for d in [*heavy, UniformPareto(1.0, 1.0), LogStudentT(1e9, 0.0, 1.0), LogLomax(1e9, 1e9, 1.0)]:
        assert (d.mean, d.sd) == (inf, inf)
    assert StudentT(2.0, 0.0, 1.0).sd == inf
    assert math.isnan(StudentT(1.0, 0.0, 1.0).mean)


@pytest.mark.parametrize(
    ("d", "edge"), [(Lomax(3.0, 2.0), 0.0), (UniformPareto(3.0, 2.0), 0.0), (LogLomax(3.0, 2.0, 5.0), 5.0)]
)
def test_surprise_is_zero_for_value_rounded_to_boundary(d, edge):
    assert d.log_tails(edge) == (0.0, 0.0)
    assert d.cdf(edge) == d.surprise(edge) == 0.0
    assert d.surprise(edge + 1e-9) > 8.0


@pytest.mark.parametrize(
    ("d", "other"),
    [
        (Beta(2.5, 4.0), Beta(1.5, 7.0)),
        (Gamma(3.5, 2.0), Gamma(0.5, 1.0)),
        (InverseGamma(3.5, 2.0), InverseGamma(3.0, 1.0)),
        (Normal(1.0, 2.0), Normal(0.0, 3.0)),
        (LogNormal(1.0, 0.5), LogNormal(0.0, 3.0)),
        (Pareto(4.0, 3.0), Pareto(3.0, 2.0)),
        (Uniform(2.0), Uniform(3.0)),
    ],
)
def test_kl_is_the_mean_log_ratio(d, other):
    assert d.kl(other) == approx_relative(
        expectation(d, lambda x: d.log_density(x) - other.log_density(x)), 1e-8
    )
    assert d.kl(d) == 0.0


def test_kl_is_infinite_beyond_the_support():
    assert Pareto(3.0, 1.0).kl(Pareto(3.0, 2.0)) == Uniform(3.0).kl(Uniform(2.0)) == inf


def textbook_kl(d, other):
    first, second = ([mp.mpf(x) for x in get_field_values(one)] for one in (d, other))
    a, b, other_a, other_b = first[-2:] + second[-2:]
    if isinstance(d, Beta):
        slopes = (a - other_a) * mp.digamma(a) + (b - other_b) * mp.digamma(b)
        slopes -= (a + b - other_a - other_b) * mp.digamma(a + b)
        return exact.log_beta(other_a, other_b) - exact.log_beta(a, b) + slopes
    if isinstance(d, Normal):
        return mp.log(other_b / b) + (b**2 + (a - other_a) ** 2) / (2 * other_b**2) - 0.5
    if isinstance(d, Pareto):
        return mp.log(a / other_a) + other_a * mp.log(b / other_b) + other_a / a - 1
    total = (a - other_a) * mp.digamma(a) - mp.loggamma(a) + mp.loggamma(other_a)
    total += other_a * mp.log(b / other_b) + a * (other_b - b) / b
    if isinstance(d, NormalInverseGamma):
        ratio = second[1] / first[1]
        total += (ratio - 1 - mp.log(ratio) + second[1] * (first[0] - second[0]) ** 2 * a / b) / 2
    return total


@pytest.mark.parametrize("weight", [1e-6, 0.05, 1.0, 1e9])
@pytest.mark.parametrize("n", [0.5, 9.5, 30.0, 1e4, 1e9])
def test_kl_is_accurate_between_close_distributions(n, weight):
    after = n + weight
    for d, before in [
        (Beta(after, 3 * n), Beta(n, 3 * n)),
        (Beta(3.0, after), Beta(3.0, n)),
        (Gamma(n + 2 * weight, 0.7 * after), Gamma(n, 0.7 * n)),
        (Gamma(after, 0.7 * after), Gamma(n, 0.7 * n)),
        (Normal(5 + weight / after, after**-0.5), Normal(5.0, n**-0.5)),
        (Pareto(after, 2.0), Pareto(n, 2.0)),
        (
            NormalInverseGamma(5 + weight / after, after, after / 2, 3 * n + weight),
            NormalInverseGamma(5.0, n, n / 2, 3 * n),
        ),
    ]:
        assert d.kl(before) == approx_relative(float(textbook_kl(d, before)), 1e-10)


class TestJoint:
    joint = NormalInverseGamma(1.0, 3.0, 4.0, 5.0)
    scipy_distribution = stats.normal_inverse_gamma(1.0, 3.0, 4.0, 5.0)

    def test_joint_log_density(self):
        assert self.joint.joint_log_density(mean=0.3, variance=2.0) == approx_relative(
            self.scipy_distribution.logpdf(0.3, 2.0)
        )
        assert self.joint.joint_log_density(0.3, -2.0) == -inf

    def test_joint_mode(self):
        mean, variance = self.joint.joint_mode.values()
        steps = itertools.product((-1e-4, 0.0, 1e-4), repeat=2)
        assert max(
            steps, key=lambda step: self.scipy_distribution.logpdf(mean + step[0], variance + step[1])
        ) == (0.0, 0.0)

    def test_joint_sample_matches_marginals_entropy_and_kl(self):
        draws = self.joint.joint_sample(100_000, rng=3)
        for name, values in draws.items():
            assert stats.kstest(values, self.joint.marginal(name).to_scipy().cdf).pvalue > 1e-3
        log_densities = self.scipy_distribution.logpdf(*draws.values())
        assert self.joint.joint_entropy == approx_relative(-log_densities.mean(), 0.01)
        log_ratios = log_densities - stats.normal_inverse_gamma(0.0, 1.0, 2.0, 1.0).logpdf(*draws.values())
        assert self.joint.kl(NormalInverseGamma(0.0, 1.0, 2.0, 1.0)) == approx_relative(
            log_ratios.mean(), 0.02
        )

    def test_marginal_error_lists_known_names(self):
        with pytest.raises(UsageError, match="mean, variance"):
            self.joint.marginal("sd")
