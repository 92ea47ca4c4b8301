from itertools import product
from math import exp, log, sqrt

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

import stream
from stream.decisions import joint_mode, maximum_likelihood, sufficient_statistics
from stream.distributions import Beta, Gamma, Normal
from stream.distributions.expectation import expectation
from stream.information import kl
from stream.priors import (
    LOG,
    LOG_ODDS,
    RECIPROCAL,
    SQUARE_ROOT,
    carry_over,
    fisher_information,
    jeffreys,
    joint_jeffreys,
)
from tests.priors.family_fixtures import (
    REGULAR_FAMILY_NAMES,
    SCALAR_FAMILY_NAMES,
    get_covariates,
    get_parameters,
    make_likelihood,
    make_model,
    sample_state,
)

SCALAR_REGULAR = [name for name in REGULAR_FAMILY_NAMES if name in SCALAR_FAMILY_NAMES]


def flatten_parameters(parameters):
    """The parameters as the vector that Fisher information is in."""
    parts = []
    for name, value in parameters.items():
        array = np.atleast_1d(list(value.values()) if isinstance(value, dict) else value)
        parts.append(
            array[np.triu_indices(2)] if array.ndim == 2 else array[:-1] if name == "probabilities" else array
        )
    return np.concatenate(parts)


def unflatten_parameters(template, vector):
    result, rest = {}, list(vector)
    for name, value in template.items():
        if name == "probabilities":
            shares = [*rest, 1 - sum(rest)]
            result[name] = dict(zip(value, shares, strict=True)) if isinstance(value, dict) else shares
        elif name == "covariance":
            result[name] = [rest[:2], rest[1:]]
        else:
            result[name] = rest[: len(value)] if np.ndim(value) else float(rest[0])
            rest = rest[np.size(value) :]
    return result


def compute_expectation(distribution, function):
    """An exact or Gaussian-quadrature mean of a function that returns an array."""
    if distribution.family == "hurdle-log-normal":
        p = distribution.probability
        return (1 - p) * function(0.0) + p * compute_expectation(distribution.positive_part, function)
    if distribution.family == "categorical":
        outcomes = list(distribution.mean)
    elif distribution.family == "multinomial":
        outcomes = [counts for counts in product(range(5), repeat=3) if sum(counts) == 4]
    elif distribution.family == "multivariate-normal":
        nodes, weights = np.polynomial.hermite_e.hermegauss(5)
        root, pairs = np.linalg.cholesky(distribution.covariance), product(range(5), repeat=2)
        terms = (
            weights[i] * weights[j] * function(distribution.mean + root @ nodes[[i, j]]) for i, j in pairs
        )
        return sum(terms) / (2 * np.pi)
    elif distribution.discrete:
        outcomes = np.arange(min(distribution.quantile(1.0), 80) + 1).tolist()
    else:
        t = np.arange(-3, 3.01, 0.05)
        u = np.pi / 2 * np.sinh(t)
        shares, weights = 1 / (1 + np.exp(-2 * u)), 0.05 * np.pi / 4 * np.cosh(t) / np.cosh(u) ** 2
        return sum(
            w * function(distribution.quantile(p)) for p, w in zip(shares.tolist(), weights, strict=True)
        )
    return sum(exp(distribution.log_density(x)) * function(x) for x in outcomes)


@pytest.mark.parametrize("name", REGULAR_FAMILY_NAMES)
def test_fisher_information_satisfies_bartlett_identities(name):
    at = get_parameters(name)
    steps = 1e-5 * np.eye(len(flatten_parameters(at)))
    pairs = [
        [
            make_likelihood(name, unflatten_parameters(at, flatten_parameters(at) + sign * step))
            for sign in (1, -1)
        ]
        for step in steps
    ]

    def score(x):
        return np.array([(up.log_density(x) - down.log_density(x)) / 2e-5 for up, down in pairs])

    information = np.atleast_2d(fisher_information(make_model(name), at, **get_covariates(name)))
    assert compute_expectation(make_likelihood(name), score) == approx(0, abs=1e-6)
    variance = compute_expectation(make_likelihood(name), lambda x: np.outer(score(x), score(x)))
    assert variance == approx(information, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("name", REGULAR_FAMILY_NAMES)
def test_fisher_information_is_local_curvature_of_kl(name):
    at = get_parameters(name)
    step = 1e-4 * np.linspace(1, 0.5, len(flatten_parameters(at)))
    information = np.atleast_2d(fisher_information(make_model(name), at, **get_covariates(name)))
    divergence = kl(
        make_likelihood(name), make_likelihood(name, unflatten_parameters(at, flatten_parameters(at) + step))
    )
    assert divergence == approx(step @ information @ step / 2, rel=2e-3)


@pytest.mark.parametrize("name", SCALAR_REGULAR)
def test_fisher_information_gives_cramer_rao_bound(name):
    model, rng, size = make_model(name), np.random.default_rng(1), 100
    states = [sample_state(name, size, rng) for _ in range(200)]
    limit = 1 / (
        size * np.atleast_2d(fisher_information(model, get_parameters(name), **get_covariates(name)))[0, 0]
    )
    estimates = [next(iter(maximum_likelihood(model, state).values())) for state in states]
    assert np.var(estimates) == approx(limit, rel=0.35)
    assert np.mean([model.posterior(state).variance for state in states]) == approx(limit, rel=0.15)


@pytest.mark.parametrize("name", SCALAR_REGULAR)
def test_jeffreys_matches_default_priors(name):
    """The posterior over the likelihood is the prior that the family really uses."""
    model, details = make_model(name), get_covariates(name)
    values = make_likelihood(name).sample(6, 3).tolist()
    posterior = model.posterior(model.batch(values, **details))
    density = getattr(posterior, "joint_log_density", lambda **one: posterior.log_density(*one.values()))
    for parameter in get_parameters(name):
        others = {each: 0.6 for each in get_parameters(name) if each != parameter}
        rule, differences = jeffreys(model, parameter, given=others, **details), []
        for value in (0.2, 0.5, 0.9):
            at = {**others, parameter: value}
            log_likelihood = sum(map(make_likelihood(name, at).log_density, values))
            differences.append(density(**at) - log_likelihood - rule(value))
        assert np.ptp(differences) < 1e-9


def test_jeffreys_matches_textbook_priors():
    normal = stream.model("normal")
    of_mean, of_sd = (
        jeffreys(normal, given={"variance": 2}),
        jeffreys(normal, "variance", SQUARE_ROOT, {"mean": 0}),
    )
    assert of_mean(-5.0) == of_mean(40.0)
    assert of_sd(6.0) - of_sd(2.0) == approx(-log(3))
    assert jeffreys(stream.model("poisson"))(9.0) == approx(-log(3))
    assert jeffreys(stream.model("bernoulli"))(0.2) - log(np.pi) == approx(stats.beta.logpdf(0.2, 0.5, 0.5))
    joint = carry_over(
        lambda variance: joint_jeffreys(normal, {"mean": 0, "variance": variance}), SQUARE_ROOT
    )
    assert joint(6.0) - joint(2.0) == approx(-2 * log(3))


def test_joint_jeffreys_accepts_regression_design():
    def at(variance):
        parameters = {"coefficients": [0, 1], "variance": variance}
        return joint_jeffreys(stream.model("regression"), parameters, features=[[0], [1], [3]])

    assert at(4.0) - at(1.0) == approx(-2 * log(4))


@pytest.mark.parametrize(
    ("name", "transform"), [("poisson", LOG), ("bernoulli", LOG_ODDS), ("exponential", RECIPROCAL)]
)
@pytest.mark.parametrize("new", [0.3, 1.7])
def test_jeffreys_is_invariant_under_reparameterization(name, transform, new):
    model = stream.model(name)

    def likelihood(value):
        return make_likelihood(name, dict.fromkeys(get_parameters(name), transform.inverse(value)))

    up, down = likelihood(new + 1e-5), likelihood(new - 1e-5)
    derived = expectation(likelihood(new), lambda x: ((up.log_density(x) - down.log_density(x)) / 2e-5) ** 2)
    details = get_covariates(name)
    assert carry_over(jeffreys(model, **details), transform)(new) == approx(log(derived) / 2, abs=1e-6)
    assert jeffreys(model, transform=transform, **details)(new) == approx(log(derived) / 2, abs=1e-6)
    assert fisher_information(model, new, transform, **details) == approx(derived, rel=1e-6)
    jacobian = (transform.inverse(new + 1e-5) - transform.inverse(new - 1e-5)) / 2e-5
    before = fisher_information(model, transform.inverse(new), **details)
    assert derived == approx(before * jacobian**2, rel=1e-6)
    assert derived != approx(before, rel=0.01)


@pytest.mark.parametrize(
    ("base", "transform", "reference"),
    [
        (Gamma(3.5, 1.0), LOG, stats.loggamma(3.5)),
        (Gamma(3.5, 2.0), RECIPROCAL, stats.invgamma(3.5, scale=2)),
        (Gamma(2.0, 0.5), SQUARE_ROOT, stats.chi(4)),
        (Beta(1.0, 1.0), LOG_ODDS, stats.logistic()),
    ],
)
def test_carry_over_matches_scipy(base, transform, reference):
    new = carry_over(base, transform)
    assert (new.mean, new.sd, new.entropy) == approx(
        (reference.mean(), reference.std(), reference.entropy()), abs=1e-7
    )
    assert (new.log_density(0.8), new.cdf(0.8)) == approx((reference.logpdf(0.8), reference.cdf(0.8)))
    assert new.interval(0.9) == approx(reference.interval(0.9))
    peak = optimize.minimize_scalar(
        lambda x: -reference.logpdf(x), bounds=reference.interval(0.99), options={"xatol": 1e-9}
    )
    assert new.mode == approx(peak.x, abs=1e-5)
    assert stats.kstest(new.sample(500, 1), reference.cdf).pvalue > 0.001


@pytest.mark.parametrize("name", SCALAR_FAMILY_NAMES)
def test_maximum_likelihood_equals_mode_under_flat_prior(name):
    state = sample_state(name, 30, np.random.default_rng(2))
    mode, result = (
        joint_mode(make_model(name, "flat").posterior(state)),
        maximum_likelihood(make_model(name), state),
    )
    assert list(result.values()) == approx(list(mode.values()) if isinstance(mode, dict) else [mode])


def test_maximum_likelihood_minimizes_kl_from_data():
    counts, model = [0, 1, 1, 2, 2, 2, 3, 5], stream.model("binomial", trials=5)
    empirical = np.bincount(counts) / len(counts)
    nearest = optimize.minimize_scalar(
        lambda p: kl(empirical, stats.binom.pmf(range(6), 5, p)), bounds=(0.01, 0.99), options={"xatol": 1e-9}
    )
    assert maximum_likelihood(model, model.batch(counts))["probability"] == approx(nearest.x, abs=1e-6)


def test_maximum_likelihood_depends_only_on_sufficient_statistics():
    model = stream.model("normal")
    first, second = model.batch([1, 5, 6]), model.batch([2, 3, 7])
    assert sufficient_statistics(model, first) == sufficient_statistics(model, second)
    assert (
        maximum_likelihood(model, first)
        == maximum_likelihood(model, second)
        == {"mean": 4, "variance": 14 / 3}
    )
    assert sqrt(maximum_likelihood(model, model.batch([1, 5, 9]))["variance"]) > sqrt(14 / 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fisher_information(stream.model("uniform"), 2.0), "not a regular family"),
        (lambda: fisher_information(stream.model("bernoulli"), 1.5), "not inside the range"),
        (lambda: fisher_information(stream.model("poisson"), 0.0), "not inside the range"),
        (lambda: fisher_information(stream.model("normal"), 1.0), "mean, variance"),
        (lambda: fisher_information(stream.model("normal-known-sd"), 1.0), "needs sd"),
        (lambda: jeffreys(stream.model("normal")), "the rest in given"),
        (lambda: jeffreys(stream.model("auto")), "one family"),
        (lambda: carry_over(Normal(0.0, 1.0), LOG), "requires values from 0"),
    ],
)
def test_objective_priors_reject_invalid_arguments(call, message):
    with pytest.raises(stream.UsageError, match=message):
        call()
