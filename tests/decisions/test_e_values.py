from itertools import product
from math import log

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, special, stats

import stream
from stream.decisions import Experiment
from stream.decisions.e_values import STRENGTH_EXPONENTS, compute_e_value
from tests.decisions.experiments import make_experiment
from tests.priors.family_fixtures import (
    SCALAR_FAMILY_NAMES,
    get_covariates,
    get_parameters,
    make_likelihood,
    make_model,
)

STRENGTHS = 4.0**STRENGTH_EXPONENTS
WEIGHTS = np.diff(stats.logistic(3.5, 1.6).cdf([*(STRENGTH_EXPONENTS - 0.5), STRENGTH_EXPONENTS[-1] + 0.5]))


def compute_bernoulli_log_factor(values, p):
    wins, losses, a, b = sum(values), len(values) - sum(values), STRENGTHS / (1 - p), STRENGTHS / p
    return (
        special.betaln(a + wins, b + losses) - special.betaln(a, b) - stats.bernoulli.logpmf(values, p).sum()
    )


def compute_poisson_log_factor(values, rate):
    total, mean = sum(values), rate * len(values)
    mixed = stats.nbinom.logpmf(total, STRENGTHS, STRENGTHS / (STRENGTHS + mean))
    return mixed - stats.poisson.logpmf(total, mean)


def compute_known_sd_log_factor(values, mean, sd=1.0):
    covariances = [sd**2 * (np.eye(len(values)) + 1 / strength) for strength in STRENGTHS]
    mixed = [stats.multivariate_normal.logpdf(np.subtract(values, mean), cov=each) for each in covariances]
    return np.array(mixed) - stats.norm.logpdf(values, mean, sd).sum()


def compute_normal_log_factor(values, mean):
    """The least over the arm's own sd, of a multivariate t over a normal."""
    deviations, size, sds = np.subtract(values, mean), len(values), np.geomspace(0.05, 1e6, 5000)[:, None]
    squares = deviations @ deviations - deviations.sum() ** 2 / (size + STRENGTHS)
    df = 4 * STRENGTHS
    mixed = (
        special.gammaln((df + size) / 2) - special.gammaln(df / 2) - size / 2 * np.log(df * np.pi * sds**2)
    )
    mixed -= np.log1p(size / STRENGTHS) / 2 + (df + size) / 2 * np.log1p(squares / (df * sds**2))
    return (mixed - stats.norm.logpdf(deviations, 0, sds).sum(axis=1, keepdims=True)).min(axis=0)


MEASUREMENTS = [[0.3, -1.2, 0.8, 0.1, -0.4, 0.9], [2.9, 4.1, 3.2, 3.8, 3.5], [1.0, 2.4, 1.1]]


@pytest.mark.parametrize(
    ("model", "arms", "log_factor", "limits"),
    [
        (
            stream.model("bernoulli"),
            [[1, 1] + [0] * 30, [1, 1, 0] * 9],
            compute_bernoulli_log_factor,
            (0.01, 0.99),
        ),
        (stream.model("poisson"), [[0, 2, 1], [9, 14], [3] * 40], compute_poisson_log_factor, (0.1, 20)),
        (stream.model("normal-known-sd", sd=1), MEASUREMENTS, compute_known_sd_log_factor, (0, 4)),
        (stream.model("normal"), MEASUREMENTS, compute_normal_log_factor, (0, 4)),
    ],
)
def test_e_value_is_minimum_of_mixture_likelihood_ratio(model, arms, log_factor, limits):
    def log_average(theta):
        return special.logsumexp(sum(log_factor(values, theta) for values in arms), b=WEIGHTS)

    grid, step = np.linspace(*limits, 40, retstep=True)  # under normal there are several minima
    nearest = min(grid, key=log_average)
    minimum = optimize.minimize_scalar(log_average, bounds=(nearest - step, nearest + step)).fun
    assert log(compute_e_value(model, map(model.batch, arms))) == approx(minimum, abs=2e-3)


@pytest.mark.parametrize("p", [0.01, 0.5])
def test_e_value_has_expectation_at_most_one(p):
    model = stream.model("binomial")
    terms = (
        stats.binom.pmf([a, b], [25, 12], p).prod()
        * compute_e_value(model, [model.batch([a], trials=25), model.batch([b], trials=12)])
        for a, b in product(range(26), range(13))
    )
    assert 0.7 < sum(terms) <= 1


def test_e_value_is_independent_of_prior_order_and_grouping():
    old, new = [1] * 20 + [0] * 180, [0] * 150 + [1] * 50
    totals = Experiment(stream.model("binomial", "alpha=30,beta=2"))
    totals.observe(20, "a", trials=200)
    totals.observe(50, "b", trials=200)
    assert make_experiment(stream.model("bernoulli"), a=old, b=new).e_value == approx(totals.e_value)
    assert totals.e_value > 20


def test_e_value_ignores_unequal_variances():
    narrow, wide = np.random.default_rng(4).normal(0, [[1], [30]], (2, 2000)).tolist()
    assert make_experiment(stream.model("normal"), a=narrow, b=wide).e_value < 1


@pytest.mark.parametrize("count", [1e9, 1e13, 8e15])
def test_e_value_ignores_rounding_in_large_counts(count):
    model = stream.model("poisson")
    for size in range(1, 30):
        assert compute_e_value(model, [model.batch([count] * size), model.batch([count] * 7)]) < 1
    assert compute_e_value(model, [model.batch([count]), model.batch([count * 1.001 // 1])]) > 1e50


@pytest.mark.parametrize("name", SCALAR_FAMILY_NAMES)
def test_e_value_is_valid_and_consistent_for_every_family(name):
    model, details, rng = make_model(name), get_covariates(name), np.random.default_rng(5)
    maxima = []
    for _ in range(8):
        experiment, e_values = Experiment(model), []
        for value in make_likelihood(name).sample(60, rng).tolist():
            experiment.observe(value, rng.integers(2), **details)
            e_values.append(experiment.e_value or 0)
        maxima.append(max(e_values))
    assert np.mean(np.array(maxima) >= 4) <= 1 / 4
    other = make_likelihood(name, get_parameters(name, 0.1)).sample(1500, rng).tolist()
    assert (
        make_experiment(model, details, a=make_likelihood(name).sample(1500, rng).tolist(), b=other).e_value
        > 20
    )


def test_e_value_controls_error_rate_under_peeking():
    """Stopping when P(best) passes 97.5% errs often. Stopping on the e-value does not."""
    model, rng, runs = stream.model("binomial", trials=25), np.random.default_rng(6), 100
    by_e_value = by_probability = 0
    for _ in range(runs):
        experiment, counts = Experiment(model), rng.binomial(25, 0.3, (50, 2))
        e_values = []
        for a, b in counts.tolist():
            experiment.observe(a, "a")
            experiment.observe(b, "b")
            e_values.append(experiment.e_value)
        by_e_value += max(e_values) >= 20
        z = np.cumsum(counts[:, 0] - counts[:, 1]) / np.sqrt(2 * 25 * 0.21 * np.arange(1, 51))
        by_probability += np.abs(z).max() > 1.96
    assert by_e_value <= 0.05 * runs < 0.2 * runs <= by_probability


def test_e_value_of_constant_arms():
    for name, value in (("bernoulli", 0), ("bernoulli", 1), ("poisson", 0)):
        assert 0.5 < make_experiment(stream.model(name), a=[value] * 300, b=[value] * 300).e_value <= 1
    assert make_experiment(stream.model("bernoulli"), a=[0] * 30, b=[1] * 30).e_value > 1e12
    assert make_experiment(stream.model("exponential"), a=[0] * 30, b=[0] * 30).e_value is None
    constant = make_experiment(stream.model("normal"), a=[3] * 9, b=[3] * 9).compare()
    assert constant.e_value is constant["a"].prob_best is None
