from math import exp, inf

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import stream
from stream.decisions import (
    decide,
    estimate,
    expected_loss,
    interval,
    joint_mode,
    maximum_likelihood,
    plug_in,
    simulate,
    sufficient_statistics,
)
from stream.distributions import (
    Beta,
    BetaBinomial,
    Gamma,
    Mixture,
    NegativeBinomial,
    Normal,
    NormalInverseGamma,
    Pareto,
    Poisson,
    StudentT,
    Weighted,
)
from stream.families import NAMES
from tests.priors.family_fixtures import SCALAR_FAMILY_NAMES, get_covariates, make_model, sample_state

GLOBE_POSTERIOR = Beta(7.0, 4.0)


def squared_loss(candidate, truth):
    return (candidate - truth) ** 2


def absolute_loss(candidate, truth):
    return abs(candidate - truth)


def test_estimate_gives_mean_median_and_mode():
    named = [estimate(GLOBE_POSTERIOR, loss) for loss in ("squared", "absolute", "zero-one")]
    assert named == approx([7 / 11, 0.644900, 2 / 3], abs=1e-6)
    assert [estimate(GLOBE_POSTERIOR, squared_loss), estimate(GLOBE_POSTERIOR, absolute_loss)] == approx(
        named[:2], abs=1e-6
    )
    assert decide(GLOBE_POSTERIOR, lambda candidate, truth: abs(candidate - truth) > 0.02, named) == named[2]


@pytest.mark.parametrize(
    "distribution", [Gamma(0.5, 1e6), StudentT(3.0, 1e4, 2.0), Pareto(4.0, 60.0), NegativeBinomial(3.0, 2.5)]
)
def test_estimate_minimizes_custom_loss(distribution):
    assert estimate(distribution, squared_loss) == approx(distribution.mean, abs=1e-5 * distribution.sd)
    pinball = estimate(distribution, lambda candidate, truth: max(candidate - truth, 9 * (truth - candidate)))
    assert pinball == approx(distribution.quantile(0.9), abs=1e-5 * distribution.sd)
    assert expected_loss(distribution, squared_loss, distribution.mean) == approx(
        distribution.variance, rel=1e-7
    )


@pytest.mark.parametrize("steepness", [1.0, 20.0])
def test_estimate_searches_beyond_posterior_for_asymmetric_loss(steepness):
    def linex(candidate, truth):
        return exp(steepness * (candidate - truth)) - steepness * (candidate - truth) - 1

    assert estimate(Normal(0.0, 1.0), linex) == approx(-steepness / 2, abs=1e-4)


def test_estimate_rejects_infinite_expected_loss():
    assert expected_loss(StudentT(2.0, 0.0, 1.0), squared_loss, 0.0) == inf
    with pytest.raises(stream.UsageError, match="too heavy"):
        estimate(StudentT(1.0, 0.0, 1.0), absolute_loss)
    with pytest.raises(stream.Improper):
        estimate(Gamma(0.5, 0.0))


def test_decide_selects_among_actions_and_labels():
    costs = {"sail": lambda water: 1 - water, "walk": lambda water: water}
    assert decide(GLOBE_POSTERIOR, lambda action, water: costs[action](water), costs) == "sail"
    model = stream.model("categorical", {"alpha": {"fine": 9, "fire": 1}})
    predictive = model.predictive(model.initial())
    assert estimate(predictive, "zero-one") == "fine"
    assert (
        estimate(predictive, lambda candidate, truth: (candidate != truth) * (20 if truth == "fire" else 1))
        == "fire"
    )


def test_joint_mode_differs_from_marginal_mode():
    posterior = NormalInverseGamma(1.0, 2.0, 1.5, 2.0)
    assert estimate(posterior, "zero-one", parameter="variance") == 2 / 2.5
    assert joint_mode(posterior) == {"mean": 1, "variance": 2 / 3}


@pytest.mark.parametrize(
    "distribution",
    [GLOBE_POSTERIOR, Gamma(2.5, 3.0), Gamma(1e8, 1.0), StudentT(1.0, 5.0, 2.0), Beta(1.2, 900.0)],
)
def test_interval_highest_density_has_equal_end_densities(distribution):
    (low, high), (equal_low, equal_high) = (
        interval(distribution, 0.9, "highest-density"),
        interval(distribution, 0.9),
    )
    assert distribution.cdf(high) - distribution.cdf(low) == approx(0.9, abs=1e-9)
    assert distribution.log_density(low) == approx(distribution.log_density(high), abs=1e-6)
    assert high - low <= (equal_high - equal_low) * (1 + 1e-12)


def test_interval_highest_density_handles_boundary_and_bimodal():
    for distribution in (Beta(0.5, 1000.5), Gamma(1.0, 2.0), Pareto(3.0, 7.0)):
        assert interval(distribution, 0.9, "highest-density") == approx(interval(distribution, 0.9, "upper"))
    assert interval(Beta(9.0, 0.5), 0.9, "highest-density") == approx(interval(Beta(9.0, 0.5), 0.9, "lower"))
    bimodal = Mixture((Weighted(0.4, Normal(0.0, 1.0)), Weighted(0.6, Normal(30.0, 1.0))))
    assert interval(bimodal, 0.5, "highest-density") == approx(stats.norm.interval(5 / 6, 30))


@pytest.mark.parametrize(
    "counts", [Poisson(0.2), Poisson(7.5), NegativeBinomial(2.0, 6.0), BetaBinomial(9.0, 7.0, 0.6)]
)
@pytest.mark.parametrize("level", [0.5, 0.8, 0.95])
def test_interval_highest_density_matches_enumeration_for_counts(counts, level):
    masses = np.exp([counts.log_density(float(k)) for k in range(90)])
    runs = [(j - i, -masses[i : j + 1].sum(), i, j) for i in range(30) for j in range(i, 90)]
    assert interval(counts, level, "highest-density") == min(run for run in runs if -run[1] >= level)[2:]


def test_interval_one_sided():
    assert interval(Gamma(0.5, 1.0), 0.9, "upper") == approx((0, 1.352772), abs=1e-6)
    assert interval(Normal(0.0, 1.0), 0.975, "lower") == approx((-1.959964, inf))
    with pytest.raises(stream.UsageError, match="highest-density"):
        interval(GLOBE_POSTERIOR, 0.9, "narrow")


def test_plug_in_is_narrower_than_predictive():
    globe = stream.model("bernoulli", "flat")
    tosses = globe.batch([1, 0, 1, 1, 1, 0, 1, 0, 1])
    assert plug_in(globe, tosses, trials=9).variance == approx(2)
    assert globe.predictive(tosses, trials=9).variance == approx(stats.betabinom.var(9, 7, 4))
    births = stream.model("poisson", {"shape": 2, "rate": 1})
    state = births.update(births.initial(), 217, exposure=111)
    assert plug_in(births, state).variance == approx(218 / 112)
    assert plug_in(births, state, "mle").variance == approx(217 / 111)
    assert births.predictive(state).variance == approx(1.972816)


@pytest.mark.parametrize("name", NAMES)
def test_plug_in_converges_to_predictive(name):
    model, details = make_model(name), get_covariates(name)
    state = model.scale(sample_state(name, 30, np.random.default_rng(0)), 1e6)
    full = model.predictive(state, **details)
    value = full.mode if name == "categorical" else full.sample(1, 1).tolist()[0]
    for at in ("mode", "mle"):
        assert plug_in(model, state, at, **details).log_density(value) == approx(
            full.log_density(value), abs=1e-4
        )


@pytest.mark.parametrize(
    ("options", "count", "mean"),
    [
        ({}, 4, 4),
        ({"window": 2}, 2, 6),
        ({"half_life": 1}, 1.875, 10.375 / 1.875),
        ({"changepoints": True}, 4, 4),
    ],
)
def test_sufficient_statistics_of_wrapped_state(options, count, mean):
    model = stream.model("normal", "mu=100,kappa=5,alpha=1,beta=9000", **options)
    state = model.batch([1, 3, 5, 7])
    assert sufficient_statistics(model, state)["count"] == approx(count)
    assert maximum_likelihood(model, state)["mean"] == approx(mean)


def test_sufficient_statistics_of_current_season_slot():
    model = stream.model("poisson", season=2)
    assert sufficient_statistics(model, model.batch([1, 50, 3, 70])) == {"events": 120, "exposure": 2}


@pytest.mark.parametrize("name", NAMES)
def test_simulate_follows_predictive(name):
    model, details = make_model(name), get_covariates(name)
    state = sample_state(name, 12, np.random.default_rng(1))
    predictive, values = (
        model.predictive(state, **details),
        simulate(model, state, draws=800, rng=2, **details)[:, 0],
    )
    if name == "categorical":
        assert np.mean(values == "b") == approx(predictive.mean["b"], abs=0.06)
    elif name in SCALAR_FAMILY_NAMES:
        for threshold in predictive.bounds(0.2):
            assert np.mean(values <= threshold) == approx(predictive.cdf(threshold), abs=0.06)
    else:
        assert np.all(np.abs(values.mean(axis=0) - predictive.mean) < 0.15 * predictive.sd)


def test_simulate_shares_parameter_within_data_set():
    """Under a flat prior the number of successes is uniform, and not binomial."""
    sets = simulate(stream.model("bernoulli", "flat"), events=4, draws=2000, rng=3)
    assert stats.chisquare(np.bincount(sets.sum(axis=1).astype(int))).pvalue > 0.001
    with pytest.raises(stream.Improper):
        simulate(stream.model("poisson"))
    auto = stream.model("auto")
    paths = simulate(auto, auto.batch(np.random.default_rng(4).normal(50, 1, 60)), events=3, draws=20, rng=5)
    assert paths.shape == (20, 3)
    assert np.median(paths) == approx(50, abs=1)
