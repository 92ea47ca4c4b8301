import math

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats

import stream
from tests.support import REPLAY_DATA


def get_posterior_after(model, values, **details):
    state = model.initial()
    for value in values:
        state = model.update(state, value, **details)
    return state


def test_bernoulli_matches_globe_toss_example():
    model = stream.model("bernoulli", prior={"alpha": 1, "beta": 1})
    state = get_posterior_after(model, [toss == "W" for toss in "WLWWWLWLW"])
    posterior = model.posterior(state)
    assert posterior.params == {"alpha": 7, "beta": 4}
    assert (posterior.mean, posterior.mode) == approx((7 / 11, 2 / 3))
    assert (posterior.median, posterior.cdf(0.5)) == approx((0.644900, 0.171875), abs=1e-6)
    assert posterior.interval(0.8) == approx((0.448269, 0.812438), abs=1e-6)
    assert model.log_evidence(state) == approx(-6.733402, abs=1e-6)
    further = model.predictive(state, trials=9)
    assert [further.log_density(k) for k in range(10)] == approx(stats.betabinom(9, 7, 4).logpmf(range(10)))


def test_posterior_matches_births_example():
    model = stream.model("poisson", prior={"shape": 2, "rate": 1})
    records = stream.replay(REPLAY_DATA / "births.csv", model, value="children", key="education", final=True)
    first, second = records.sort("key", descending=True).to_dicts()
    assert first["posterior"]["params"] == {"shape": 219, "rate": 112}
    assert second["posterior"]["params"] == {"shape": 68, "rate": 45}
    assert [r["posterior"]["mean"] for r in (first, second)] == approx([1.955357, 1.511111], abs=1e-6)
    assert [r["predictive"]["sd"] ** 2 for r in (first, second)] == approx([1.972816, 1.544691], abs=1e-6)
    assert first["predictive"]["family"] == "negative-binomial"


def test_normal_is_accurate_with_large_offset():
    model = stream.model("normal", prior={"mu": 1e9, "kappa": 1, "alpha": 1, "beta": 1})
    assert model.posterior(get_posterior_after(model, [1e9 + x for x in (4, 7, 13, 16)])).beta == approx(
        86, rel=1e-14
    )


def test_normal_mean_keeps_changing_far_from_zero():
    """Each step here is smaller than the spacing of floats at the mean."""
    model = stream.model("normal")
    state = get_posterior_after(model, [1e15])
    for _ in range(1000):
        state = model.update(state, 1e15 + 8, weight=1e-3)
    assert model.posterior(state).mu == 1e15 + 4


def test_normal_posterior_after_one_value():
    model = stream.model("normal", prior={"mu": 0, "kappa": 1, "alpha": 1, "beta": 1})
    assert model.posterior(get_posterior_after(model, [2])).params == {
        "mu": 1,
        "kappa": 2,
        "alpha": 1.5,
        "beta": 2,
    }


@pytest.mark.parametrize("count", [2, 3, 30])
@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (1e6, 1), (0, 1e-60), (-3e40, 1e40)])
def test_normal_default_prior_gives_t_interval_in_any_units(count, shift, scale):
    values = np.random.default_rng(count).normal(size=count)
    model = stream.model("normal")
    interval = np.array(model.posterior(get_posterior_after(model, values * scale + shift)).interval(0.95))
    expected = stats.t.interval(0.95, count - 1, values.mean(), stats.sem(values))
    assert (interval - shift) / scale == approx(expected, abs=1e-8)


def test_prior_predictives():
    known_sd = stream.model("normal-known-sd", prior={"mu": 0, "sigma": math.sqrt(5)})
    assert known_sd.predictive(known_sd.initial(), sd=2).sd == approx(3)
    poisson = stream.model("poisson", prior={"shape": 2, "rate": 1})
    predictive = poisson.predictive(poisson.initial(), exposure=10)
    assert (predictive.mean, predictive.variance) == approx((20, 220))


def test_exponential_matches_known_answers():
    model = stream.model("exponential", prior={"shape": 3, "rate": 10})
    state = get_posterior_after(model, [4, 5])
    assert model.posterior(state).params == {"shape": 5, "rate": 19}
    assert model.predictive(state).mean == approx(4.75)


def test_surprise_of_zero_and_censored_waits_uses_upper_tail():
    monitor = stream.Monitor(stream.model("exponential", prior={"shape": 3, "rate": 10}))
    assert monitor.observe(0, key="zero").surprise == 0
    assert monitor.observe(1e-9, key="brief", censored=True).surprise == 0
    record = monitor.observe(90, key="long", censored=True)
    assert (record.log_score, record.surprise) == approx((math.log(1e-3), -math.log10(2e-3)))


@pytest.mark.parametrize(("prior", "limit"), [("flat", 2.302585), ("jeffreys", 1.352772)])
def test_poisson_upper_limit_after_no_counts(prior, limit):
    model = stream.model("poisson", prior=prior)
    assert model.posterior(get_posterior_after(model, [0])).quantile(0.9) == approx(limit, abs=1e-6)


def test_log_density_does_not_overflow_when_narrow():
    model = stream.model("bernoulli", prior="flat")
    assert math.exp(model.posterior(model.batch([0, 1] * 600)).log_density(0.5)) == approx(27.657, abs=1e-3)


def test_merge_counts_prior_once():
    model = stream.model("bernoulli", prior="flat")
    merged = model.merge(model.batch([1, 1, 1, 0]), model.batch([1, 1, 0, 0]))
    assert model.posterior(merged).params == {"alpha": 6, "beta": 4}


def test_monitor_scores_value_before_update():
    model = stream.model("poisson", prior={"shape": 1, "rate": 1})
    assert stream.replay([0, 0, 0, 100], model)["log_score"][-1] == approx(stats.nbinom.logpmf(100, 1, 4 / 5))


@pytest.mark.parametrize("name", ["normal", "normal-known-sd", "normal-known-mean", "poisson", "gamma"])
def test_surprise_is_finite_and_increasing_at_900_sd(name):
    constants = {"normal-known-sd": {"sd": 10}, "normal-known-mean": {"mean": 100}, "gamma": {"shape": 100}}
    model = stream.model(name, **constants.get(name, {}))
    predictive = model.predictive(model.batch(np.random.default_rng(0).poisson(100, 5000)))
    near, far, farther = (predictive.surprise(100 + 10 * z) for z in (9, 900, 901))
    assert 5 < near < far < farther < math.inf


def test_monitor_publishes_and_counts_improper_results_as_null():
    monitor = stream.Monitor(stream.model("normal"))
    records = [monitor.observe(x) for x in (5.0, 5.0, 5.0, 6.0)]
    assert [record.predictive is None for record in records] == [True, True, True, False]
    assert records[2].to_dict()["posterior"] == {
        "family": "normal-inverse-gamma",
        "params": {"mu": 5, "kappa": 3, "alpha": 1, "beta": 0},
        **dict.fromkeys(["mean", "sd", "low", "high"]),
    }
    assert monitor.counts.unscored == 4
    assert monitor.model.log_evidence(monitor.state()) is None
    with pytest.raises(stream.Improper):
        records[2].posterior.sample(1)


def test_lognormal_is_normal_on_the_logarithm():
    values = pl.Series([3.0, 40.0, 7.0, 12.0, 9.0])
    logs, plain = stream.replay(values, "lognormal"), stream.replay(values.log(), "normal")
    assert logs["posterior"].to_list() == plain["posterior"].to_list()
    assert logs["log_score"][-1] == approx(plain["log_score"][-1] - math.log(9))
    assert logs["predictive"][-1]["high"] == approx(math.exp(plain["predictive"][-1]["high"]))


@pytest.mark.parametrize(
    ("name", "prior", "values", "scipy_distribution"),
    [
        ("bernoulli", {"alpha": 1e13, "beta": 3e13}, [1, 0, 0], stats.bernoulli(0.25).logpmf),
        ("poisson", {"shape": 4e13, "rate": 1e13}, [3, 0, 7], stats.poisson(4).logpmf),
        ("exponential", {"shape": 1e13, "rate": 2e13}, [0.5, 3], stats.expon(0, 2).logpdf),
        ("normal", {"mu": 1, "kappa": 1e13, "alpha": 1e13, "beta": 4e13}, [0, 5], stats.norm(1, 2).logpdf),
    ],
)
def test_log_evidence_equals_likelihood_under_concentrated_prior(name, prior, values, scipy_distribution):
    model = stream.model(name, prior)
    assert model.log_evidence(get_posterior_after(model, values)) == approx(
        scipy_distribution(values).sum(), abs=1e-10
    )


def test_batch_log_evidence_is_accurate_for_rare_successes():
    """So many trials make a Poisson count, and the prior a gamma."""
    model = stream.model("binomial", {"alpha": 3, "beta": 1e14})
    expected = stats.nbinom(3, 0.5).logpmf(4)
    assert model.log_evidence(model.batch([4], trials=1e14)) == approx(expected, abs=1e-10)
