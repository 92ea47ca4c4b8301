import numpy as np
import pytest
from scipy import stats

import stream
from stream.distributions import HurdleLogNormal, Mixture, Weighted
from stream.distributions.expectation import expectation

MODEL = stream.model("hurdle-lognormal")


def generate_revenue(size, probability, seed=0):
    rng = np.random.default_rng(seed)
    return np.where(rng.random(size) < probability, rng.lognormal(3.0, 1.2, size), 0.0)


def test_posterior_marginals_match_classical_results():
    values = generate_revenue(500, 0.1)
    logs = np.log(values[values > 0])
    posterior = MODEL.posterior(MODEL.batch(values))
    assert posterior.interval() == pytest.approx(
        stats.beta(len(logs) + 0.5, 500.5 - len(logs)).interval(0.95)
    )
    assert posterior.marginal("mean_log").interval() == pytest.approx(
        tuple(stats.ttest_1samp(logs, 0).confidence_interval())
    )


def test_likelihood_summaries_match_scipy():
    distribution, positive = HurdleLogNormal(0.3, 1.0, 0.5), stats.lognorm(0.5, scale=np.e)
    assert distribution.mean == pytest.approx(0.3 * positive.mean())
    assert distribution.variance == pytest.approx(0.3 * positive.moment(2) - distribution.mean**2)
    assert distribution.quantile([0.5, 0.69, 0.85]) == pytest.approx([0.0, 0.0, np.e])
    assert distribution.cdf([-1, 0, np.e]) == pytest.approx([0.0, 0.7, 0.85])
    assert distribution.above([-1, 0, np.e]) == pytest.approx([1.0, 0.3, 0.15])
    assert expectation(distribution, lambda x: x + 1.0) == pytest.approx(0.3 * positive.mean() + 1.0)
    assert (distribution.sample(20_000, 0) == 0).mean() == pytest.approx(0.7, abs=0.01)


@pytest.mark.parametrize("probability", [0.01, 0.3])
def test_mixture_quantile_lands_on_point_mass(probability):
    parts = (
        Weighted(0.6, HurdleLogNormal(probability, 1.0, 0.5)),
        Weighted(0.4, HurdleLogNormal(0.02, 2.0, 1.0)),
    )
    low, high = Mixture(parts).interval()
    assert low == 0.0
    assert high == 0.0 if probability == 0.01 else Mixture(parts).cdf(high) == pytest.approx(0.975)


@pytest.mark.parametrize("probability", [0.02, 0.6])
def test_monitor_is_calibrated_on_model_data(probability):
    monitor = stream.Monitor(MODEL)
    alert_count = sum(monitor.observe(value).alert for value in generate_revenue(5000, probability).tolist())
    assert monitor.advice is None
    assert alert_count <= 2
