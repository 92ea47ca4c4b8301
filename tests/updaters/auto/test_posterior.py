from math import exp

import numpy as np
import pytest

from tests.updaters.auto.series import (
    AUTO,
    DAY,
    HOUR,
    get_part,
    is_inside,
    make_times,
    replay_runs,
    replay_series,
)


@pytest.mark.parametrize("step", [None, HOUR])
@pytest.mark.parametrize("step_sd", [0.3, 1.0])
def test_posterior_covers_the_level_of_a_noisy_random_walk(step_sd, step):
    rng = np.random.default_rng(0)
    levels = rng.normal(0, step_sd, (400, 200)).cumsum(axis=1)
    records = replay_runs(levels + rng.normal(size=levels.shape), step)
    assert 0.90 <= is_inside(records, "posterior", levels[:, -1]).mean() <= 0.98


@pytest.mark.parametrize(
    ("draw", "mean", "sd"),
    [
        (lambda rng, shape: rng.exponential(size=shape), 1.0, 1.0),
        (lambda rng, shape: (rng.random(shape) < 0.1) * rng.lognormal(2, 1, shape), 0.1 * exp(2.5), 6.24),
        (lambda rng, shape: rng.poisson(0.3, shape), 0.3, 0.55),
    ],
    ids=["exponential", "mostly zero", "counts"],
)
def test_posterior_covers_the_mean_of_skewed_values_and_narrows(draw, mean, sd):
    records = replay_runs(draw(np.random.default_rng(1), (60, 800)))
    assert is_inside(records, "posterior", mean).mean() >= 0.9
    assert np.median(get_part(records, "posterior", "sd")) < 3 * sd / np.sqrt(800)
    assert get_part(records, "posterior", "low").min() >= 0


def test_posterior_params_describe_level_trend_season_and_noise():
    hours = np.arange(24 * 40 + 7)
    values = (
        100
        + 0.05 * hours
        + 10 * np.sin(hours * np.pi / 12)
        + np.random.default_rng(2).normal(size=len(hours))
    )
    record = replay_series(values, make_times(len(hours), HOUR))["posterior"][-1]
    params = record["params"]
    assert params["level"] + params["deviation"] + params["seasonal"] == pytest.approx(record["mean"])
    assert params["level"] == pytest.approx(100 + 0.05 * hours[-1], abs=1.5)
    assert params["seasonal"] == pytest.approx(10, abs=1.5)
    assert params["noise_sd"] == pytest.approx(1, abs=0.3)
    assert params["trend"] == pytest.approx(0.05, abs=0.04)
    assert params["step"] == HOUR


def test_posterior_with_trials_is_near_the_beta_posterior_of_the_proportion():
    errors = np.random.default_rng(3).binomial(200, 0.02, 60)
    posterior = AUTO.posterior(AUTO.batch(errors, trials=200))
    low, high = posterior.interval()
    assert low < errors.sum() / 12_000 < high
    assert 0.9 < posterior.sd / np.sqrt(0.02 * 0.98 / 12_000) < 4


def test_posterior_with_exposure_is_of_the_rate():
    rng = np.random.default_rng(4)
    exposures = rng.uniform(1, 50, 400)
    state = AUTO.batch(rng.poisson(3 * exposures), exposure=exposures)
    assert AUTO.posterior(state).mean == pytest.approx(3, rel=0.08)
    assert AUTO.predictive(state, exposure=20).mean == pytest.approx(60, rel=0.08)


def test_posterior_at_a_later_time_follows_the_trend_and_widens():
    times = make_times(60, DAY)
    state = AUTO.batch(100 + np.arange(60) + np.random.default_rng(5).normal(size=60), time=times)
    now, later = AUTO.posterior(state), AUTO.posterior(state, time=times[-1] + 10 * DAY)
    assert later.mean - now.mean == pytest.approx(10, abs=1.5)
    assert later.sd > now.sd
