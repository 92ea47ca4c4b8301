from functools import reduce

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import optimize, stats

import stream
from stream.families import NAMES
from stream.priors import from_peers
from stream.priors.empirical import _get_log_strength
from tests.priors.family_fixtures import SCALAR_FAMILY_NAMES, make_model, sample_state


def test_empirical_prior_is_near_maximum_likelihood_for_many_keys():
    rng = np.random.default_rng(0)
    trials = rng.integers(5, 400, 150)
    successes = rng.binomial(trials, rng.beta(3, 40, 150))
    table = pl.DataFrame({"key": range(150), "value": successes, "trials": trials})
    prior = stream.empirical_prior(table, "binomial", key="key", trials="trials")
    fit = optimize.minimize(lambda x: -stats.betabinom.logpmf(successes, trials, *np.exp(x)).sum(), [1, 3])
    assert [prior.alpha, prior.beta] == approx(np.exp(fit.x), rel=0.03)
    assert prior.alpha < np.exp(fit.x[0])
    assert stream.Monitor(stream.model("binomial", prior)).posterior("new").mean == approx(3 / 43, rel=0.1)


@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (1e9, 1), (0, 1e-8)])
def test_from_peers_recovers_normal_hyperparameters_in_any_units(origin, unit):
    rng, model = np.random.default_rng(1), stream.model("normal")
    variances = 40 / rng.gamma(6, size=200)
    means = rng.normal(50, np.sqrt(variances / 0.01))
    states = [
        model.batch(origin + unit * rng.normal(m, v**0.5, 12)) for m, v in zip(means, variances, strict=True)
    ]
    prior = from_peers(model, states)
    assert (prior.mu - origin) / unit == approx(50, abs=6)
    assert (prior.kappa, prior.alpha, prior.beta / unit**2) == approx((0.01, 6, 40), rel=0.35)


@pytest.mark.parametrize("name", NAMES)
def test_from_peers_maximizes_adjusted_likelihood(name):
    rng, model = np.random.default_rng(2), make_model(name)
    states = [sample_state(name, 20, rng, value) for value in np.linspace(0.15, 0.85, 12).tolist()]
    prior = from_peers(model, states)

    def compute_objective(params):
        candidate = make_model(name, params)
        return sum(map(candidate.log_evidence, states)) - _get_log_strength(candidate.prior)

    pooled = reduce(model.merge, states)
    if name in SCALAR_FAMILY_NAMES:
        limits = model.posterior(pooled).params
        free = {key: x for key, x in prior.params.items() if x != approx(limits[key])}
        alternatives = [
            {**prior.params, key: x * factor} for key, x in free.items() for factor in (0.97, 1.03)
        ]
    else:
        alternatives = [model.posterior(model.scale(pooled, weight)).params for weight in (0.05, 0.2, 0.9)]
    assert max(map(compute_objective, alternatives or [limits])) < compute_objective(prior.params) + 1e-3


def test_from_peers_is_less_certain_than_pooled_data():
    model = stream.model("binomial")
    prior = from_peers(model, [model.batch([10], trials=100)] * 8)
    assert prior.mean == approx(0.1, rel=0.02)
    assert 200 < prior.alpha + prior.beta < 700
    assert from_peers(model, [model.batch([0], trials=100)] * 8).params == approx(
        {"alpha": 0.5, "beta": 800.5}
    )


def test_from_peers_rejects_insufficient_data():
    model = stream.model("normal")
    with pytest.raises(stream.DataError, match="two keys or more"):
        from_peers(model, [model.batch([1, 2])])
    with pytest.raises(stream.DataError, match="improper"):
        from_peers(model, [model.batch([1])] * 3)
    with pytest.raises(stream.UsageError, match="--key"):
        stream.empirical_prior([1, 2], model)


def test_from_peers_matches_adjusted_maximum_likelihood_in_closed_form():
    """With unit sampling variance, A * likelihood(A) is largest at the positive root of a quadratic in A."""
    values, model = np.random.default_rng(3).normal(0, 1.1, 20), stream.model("normal-known-sd", sd=1)
    count, squares = len(values), np.sum((values - values.mean()) ** 2)
    variance = np.roots([2 - count, 4 - count + squares, 2]).max()
    prior = from_peers(model, [model.batch([value]) for value in values])
    assert (prior.mean, prior.variance) == approx((values.mean(), variance), rel=1e-3, abs=1e-4)


def test_from_peers_intervals_cover_true_rates():
    rng, model, coverage = np.random.default_rng(4), stream.model("binomial", trials=50), []
    for _ in range(40):
        rates = rng.beta(20, 180, 50)
        successes = rng.binomial(50, rates)
        prior = from_peers(model, [model.batch([count]) for count in successes.tolist()])
        low, high = stats.beta.interval(0.95, prior.alpha + successes, prior.beta + 50 - successes)
        coverage.append(np.mean((low < rates) & (rates < high)))
    assert 0.92 <= np.mean(coverage) <= 0.98


def test_empirical_prior_accepts_model_options():
    table = pl.DataFrame({"key": list("aabbcc"), "value": [1.0, 2.0, 5.0, 9.0, 30.0, 20.0]})
    expected = stream.empirical_prior(table, stream.model("gamma", shape=2), key="key")
    assert stream.empirical_prior(table, "gamma", shape=2, prior="flat", key="key") == expected
