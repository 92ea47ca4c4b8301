from math import e, inf, log, pi

import numpy as np
import pytest
from pytest import approx
from scipy import integrate

import stream
from stream.distributions import (
    Beta,
    BetaBinomial,
    Binomial,
    Gamma,
    InverseGamma,
    Lomax,
    NegativeBinomial,
    Normal,
    NormalInverseGamma,
    Pareto,
    Poisson,
    StudentT,
)
from stream.distributions.multivariate_t import make_multivariate_normal
from stream.families import NAMES
from stream.information import BayesFactor, bayes_factor, cross_entropy, entropy, kl, total_variation
from tests.priors.family_fixtures import get_covariates, make_likelihood, make_model, sample_state

MARS, EARTH = [0.01, 0.99], [0.7, 0.3]


def test_entropy_is_additive_over_independent_sources():
    assert [entropy(p, "bits") for p in ([0.5, 0.5], [0.25, 0.75], [1 / 8] * 8)] == approx([1, 0.811278, 3])
    assert entropy(np.outer(MARS, EARTH)) == approx(entropy(MARS) + entropy(EARTH))
    assert entropy({"sure": 1, "never": 0}) == 0
    assert entropy(Normal(5.0, 3.0)) == approx(log(2 * pi * e * 9) / 2)


def test_kl_matches_textbook_example():
    assert (kl(MARS, EARTH), kl(EARTH, MARS)) == approx((1.139498, 2.615770))
    assert cross_entropy(MARS, EARTH) == approx(-np.dot(MARS, np.log(EARTH)))
    assert kl(MARS, EARTH, "bits") == approx(cross_entropy(MARS, EARTH, "bits") - entropy(MARS, "bits"))
    assert total_variation(MARS, EARTH) == approx(0.69)
    assert (kl([1, 0], EARTH), kl(EARTH, [1, 0])) == (approx(-log(0.7)), inf)
    assert kl({"a": 0.7, "b": 0.3}, {"b": 0.3, "a": 0.7}) == approx(0)


@pytest.mark.parametrize(
    ("p", "q"),
    [
        (Beta(7.0, 4.0), Beta(2.0, 1.5)),
        (Beta(2.0, 30.0), Gamma(2.0, 25.0)),
        (Gamma(3.0, 2.0), InverseGamma(3.0, 2.0)),
        (StudentT(5.0, 0.0, 1.0), StudentT(3.0, 1.0, 2.0)),
        (StudentT(4.0, 0.0, 1.0), Normal(0.0, 1.0)),
        (Lomax(3.0, 2.0), Gamma(1.0, 1.0)),
        (Pareto(3.0, 2.0), Pareto(2.0, 1.5)),
    ],
)
def test_continuous_measures_match_quadrature(p, q):
    p_reference, q_reference = p.to_scipy(), q.to_scipy()
    edges = [*p_reference.support()[:1], *p_reference.ppf([0.01, 0.5, 0.99]), p_reference.support()[1]]

    def integral(function):
        return sum(integrate.quad(function, *pair)[0] for pair in zip(edges, edges[1:], strict=False))  # noqa: RUF007

    def density(distribution, x):
        return np.exp(distribution.log_density(x))

    assert cross_entropy(p, q) == approx(integral(lambda x: -density(p, x) * q_reference.logpdf(x)), rel=1e-6)
    assert total_variation(p, q) == approx(
        integral(lambda x: max(density(p, x) - density(q, x), 0)), abs=1e-6
    )


@pytest.mark.parametrize(
    ("p", "q"),
    [
        (Poisson(3.0), NegativeBinomial(2.0, 2.0)),
        (NegativeBinomial(2.0, 1.5), NegativeBinomial(2.0, 4.0)),
        (Binomial(9.0, 0.6), BetaBinomial(9.0, 7.0, 4.0)),
        (Poisson(2e4), NegativeBinomial(4e4, 0.5)),
    ],
)
def test_discrete_measures_match_sums(p, q):
    counts = np.arange(p.quantile(1e-15), p.quantile(1 - 1e-15) + 1)
    p_reference, q_reference = p.to_scipy().pmf(counts), q.to_scipy().pmf(counts)
    assert kl(p, q) == approx(p_reference @ np.log(p_reference / q_reference), rel=1e-6)
    assert total_variation(p, q) == approx(np.maximum(p_reference - q_reference, 0).sum(), abs=1e-6)


def test_kl_is_infinite_for_unmatched_tails_or_support():
    assert kl(StudentT(2.0, 0.0, 1.0), Normal(0.0, 1.0)) == inf
    assert kl(Normal(9.0, 1.0), Gamma(81.0, 9.0)) == inf
    assert kl(Poisson(1.0), Binomial(50.0, 0.02)) == inf
    assert total_variation(Normal(0.0, 1.0), Normal(1e6, 1.0)) == 1


def test_kl_uses_joint_distribution():
    p, q = NormalInverseGamma(0.0, 2.0, 4.0, 3.0), NormalInverseGamma(1.0, 1.0, 2.0, 2.0)
    draws = zip(*(column.tolist() for column in p.joint_sample(8000, 1).values()), strict=True)
    assert cross_entropy(p, q) == approx(-np.mean([q.joint_log_density(*draw) for draw in draws]), abs=0.05)
    independent = kl(Normal(0.0, 1.0), Normal(1.0, 2.0)) + kl(Normal(3.0, 3.0), Normal(0.0, 1.0))
    assert kl(
        make_multivariate_normal([0, 3], np.diag([1, 9])), make_multivariate_normal([1, 0], np.diag([4, 1]))
    ) == approx(independent)


@pytest.mark.parametrize(
    ("p", "q", "message"),
    [
        (Poisson(1.0), Gamma(1.0, 1.0), "one is a mass, one a density"),
        ([0.5, 0.6], EARTH, "add up to 1"),
        ([0.5, 0.25, 0.25], EARTH, "same length, got 3 and 2"),
        ("heads", EARTH, "neither"),
    ],
)
def test_kl_rejects_incompatible_arguments(p, q, message):
    with pytest.raises(stream.UsageError, match=message):
        kl(p, q)


def test_info_gain_is_kl_from_previous_posterior():
    monitor = stream.Monitor(stream.model("bernoulli", "flat"), fields=["info_gain"])
    assert monitor.observe(1).info_gain == approx(kl(Beta(2.0, 1.0), Beta(1.0, 1.0))) == approx(log(2) - 0.5)


@pytest.mark.parametrize("name", NAMES)
def test_bayes_factor_is_marginal_likelihood_ratio_for_proper_priors(name):
    rng = np.random.default_rng(0)
    first, second = (
        make_model(name, make_model(name).posterior(sample_state(name, size, rng))) for size in (9, 30)
    )
    values = make_likelihood(name).sample(10, rng).tolist()
    details = {} if name == "multinomial" else {key: [x] * 10 for key, x in get_covariates(name).items()}
    evidence = [model.log_evidence(model.batch(values, **details)) for model in (first, second)]
    factor = bayes_factor(first, second, values, **details)
    assert (factor.log_factor, factor.training) == (approx(evidence[0] - evidence[1]), 0)


def test_bayes_factor_is_unit_invariant_for_improper_priors():
    waits = np.random.default_rng(1).lognormal(0, 0.3, 40)
    first, second = stream.model("lognormal"), stream.model("exponential")
    factors = [bayes_factor(first, second, unit * waits) for unit in (1.0, 1e6)]
    assert factors[0].log_factor == approx(factors[1].log_factor)
    assert (factors[0].training, factors[0].scored) == (2, 38)
    assert factors[0].probability > 0.999
    assert bayes_factor(first, second, waits[:2]).factor is None


def test_bayes_factor_rejects_mass_against_density():
    with pytest.raises(stream.UsageError, match="depends on the units"):
        bayes_factor(stream.model("poisson"), stream.model("normal"), [3, 5, 4])


def test_bayes_factor_passes_each_model_its_covariates():
    x = np.arange(12.0)
    line = 2 * x + np.random.default_rng(2).normal(size=12)
    assert (
        bayes_factor(stream.model("regression"), stream.model("normal"), line, features=x[:, None]).log_factor
        > 10
    )
    low_rate, high_rate = (stream.model("exponential", {"shape": 2, "rate": rate}) for rate in (9, 1))
    assert bayes_factor(low_rate, high_rate, [3], censored=True).factor == approx((9 / 12 * 4) ** 2)


def test_bayes_factor_is_unchanged_by_rejected_event():
    factor = BayesFactor(stream.model("normal"), stream.model("lognormal"))
    factor.observe(2)
    before = factor.states
    for value, details in ((-1, {}), (1, {"weight": 2})):
        with pytest.raises(stream.InvalidObservation):
            factor.observe(value, **details)
    assert (factor.states, factor.training) == (before, 1)
