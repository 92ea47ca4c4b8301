from math import exp, inf

import numpy as np
import pytest
from scipy import integrate, stats

from stream.distributions.expectation import expectation
from stream.distributions.numerics import student_quantile
from stream.updaters.auto.component import (
    BETA_BINOMIAL,
    LOG_NORMAL,
    NEGATIVE_BINOMIAL,
    STUDENT_T,
    NoiseComponent,
)
from stream.updaters.auto.student import get_t_log_density, get_t_quantile, get_t_tail
from tests.updaters.auto.series import AUTO


@pytest.mark.parametrize(
    ("component", "reference"),
    [
        (NoiseComponent(STUDENT_T, False, 2.0, 3.0, 5.0), stats.t(5, 2, 3)),
        (NoiseComponent(LOG_NORMAL, False, 1.0, 0.5, 0.0), stats.lognorm(0.5, scale=exp(1))),
        (NoiseComponent(NEGATIVE_BINOMIAL, True, 0.0, 3.0, 2.0), stats.nbinom(2, 0.25)),
        (NoiseComponent(BETA_BINOMIAL, True, 20.0, 7.0, 3.0), stats.betabinom(20, 3, 7)),
    ],
)
def test_noise_component_agrees_with_scipy(component, reference):
    log_density = reference.logpmf if component.discrete else reference.logpdf
    actual = (
        component.mean,
        component.variance,
        component.quantile(0.9),
        component.cdf(4.0),
        component.log_density(4.0),
    )
    assert actual == pytest.approx(
        (reference.mean(), reference.var(), reference.ppf(0.9), reference.cdf(4), log_density(4))
    )
    assert component.sample(20_000, rng=0).mean() == pytest.approx(reference.mean(), rel=0.05)


@pytest.mark.parametrize("df", [4.0, 8.0])
def test_rounded_t_has_the_masses_and_moments_of_its_counts(df):
    component, counts = NoiseComponent(STUDENT_T, True, 20.0, 30.0, df), np.arange(20_000.0)
    masses = -np.diff(stats.t.sf(counts + 0.5, df, 20, 30), prepend=1.0)
    assert np.exp([component.log_density(k) for k in counts]) == pytest.approx(masses, rel=1e-6, abs=0)
    mean = masses @ counts
    assert (component.mean, component.variance) == pytest.approx(
        (mean, masses @ (counts - mean) ** 2), rel=1e-3
    )


@pytest.mark.parametrize(("lower", "upper"), [(0.0, inf), (0.0, 3.0), (-inf, 3.0)])
def test_clipped_t_moments_agree_with_quadrature(lower, upper):
    def integrate_power(power):
        def integrand(x):
            return min(max(x, lower), upper) ** power * stats.t.pdf(x, 5, 1, 2)

        return sum(integrate.quad(integrand, *ends)[0] for ends in ((-inf, 0), (0, 3), (3, inf)))

    mean = integrate_power(1)
    actual = NoiseComponent(STUDENT_T, False, 1.0, 2.0, 5.0).get_clipped_moments(lower, upper)
    assert actual == pytest.approx((mean, integrate_power(2) - mean**2))


@pytest.mark.parametrize("values", [[0, 100] * 20, [0, 0, 1, 0] * 10, [3, 40, 7, 19, 2] * 8])
def test_count_predictive_has_masses_that_agree_with_its_cdf_and_quantiles(values):
    predictive = AUTO.predictive(AUTO.batch(values))
    masses = np.cumsum([exp(predictive.log_density(float(k))) for k in range(3000)])
    assert predictive.discrete
    assert masses[-1] == pytest.approx(predictive.cdf(2999.0))
    assert predictive.interval(0.9) == tuple(np.searchsorted(masses, [0.05, 0.95]))


def test_predictive_with_a_mass_at_zero_agrees_with_its_samples():
    rng = np.random.default_rng(0)
    predictive = AUTO.predictive(AUTO.batch(rng.gamma(3, 2, 90) * (rng.random(90) < 0.6)))
    samples = predictive.sample(100_000, rng=1)
    assert predictive.cdf(0.0) == pytest.approx((samples == 0).mean(), abs=0.01)
    assert predictive.above(0.0) == pytest.approx(1 - predictive.cdf(0.0))
    assert predictive.above(5.0) == pytest.approx((samples > 5).mean(), abs=0.01)
    assert predictive.quantile(0.9) == pytest.approx(np.quantile(samples, 0.9), rel=0.02)
    assert predictive.mean == pytest.approx(samples.mean(), rel=0.02)
    assert expectation(predictive, lambda x: abs(x - 3), [3]) == pytest.approx(
        np.abs(samples - 3).mean(), rel=0.02
    )


@pytest.mark.parametrize(
    ("values", "details"), [([9.5, 10.5] * 9, {}), ([0, 0, 1] * 6, {}), ([0, 1] * 3, {"trials": 9})]
)
def test_posterior_agrees_with_its_scipy_form(values, details):
    posterior = AUTO.posterior(AUTO.batch(values, **details))
    reference, x = posterior.to_scipy(), posterior.quantile(0.7)
    actual = posterior.mean, posterior.sd, *posterior.interval(), posterior.cdf(x), posterior.log_density(x)
    assert actual == pytest.approx(
        (reference.mean(), reference.std(), *reference.interval(0.95), 0.7, reference.logpdf(x))
    )


@pytest.mark.parametrize("tail", [1e-70, 1e-9, 1e-5, 0.025, 0.2, 0.44, 0.49])
def test_closed_forms_of_t_agree_with_the_general_ones(tail):
    t = get_t_quantile(3.0, tail)
    assert t == pytest.approx(student_quantile(3.0, tail), rel=1e-11)
    assert get_t_tail(3.0, t) == pytest.approx((tail, stats.t.pdf(t, 3)), rel=1e-11, abs=0)
    assert get_t_log_density(3.0, t) == pytest.approx(stats.t.logpdf(t, 3), rel=1e-12)
