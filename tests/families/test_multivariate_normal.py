"""The multivariate normal against the scalar one, exact fractions and scipy."""

import json
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

from stream.core.errors import InvalidObservation, UsageError
from stream.core.event import Event
from stream.families.multivariate_normal import MultivariateNormalModel
from stream.families.normal import NormalModel

MODEL = MultivariateNormalModel()
PRIOR = {"mu": [1, -2, 0], "kappa": 0.5, "nu": 9, "psi": [[2, 0.5, 0], [0.5, 1, 0.2], [0, 0.2, 3]]}
VALUES = np.random.default_rng(0).normal(size=(20, 3)) @ np.triu(np.ones((3, 3)))


def make_model(**params):
    return MultivariateNormalModel(MultivariateNormalModel.make_prior(params))


def update_sequentially(model, values):
    state = model.initial()
    for value in values:
        state = model.update(state, value)
    return state


def test_posterior_after_one_value_in_one_dimension():
    model = make_model(mu=0, kappa=1, alpha=1, beta=1)
    posterior = model.posterior(model.update(model.initial(), 2))
    assert (posterior.mu, posterior.kappa, posterior.nu / 2, posterior.psi / 2) == ([1], 2, 1.5, [[2]])


@pytest.mark.parametrize("prior", ["jeffreys", "flat", {"mu": 3, "kappa": 0.5, "alpha": 2, "beta": 7}])
def test_model_in_one_dimension_agrees_with_normal(prior):
    vector, scalar = (
        kind(kind.priors[prior] if isinstance(prior, str) else kind.make_prior(prior))
        for kind in (MultivariateNormalModel, NormalModel)
    )
    for count in range(8):
        ours, theirs = (
            update_sequentially(vector, VALUES[:count, 0]),
            update_sequentially(scalar, VALUES[:count, 0]),
        )
        assert vector.log_evidence(ours) == pytest.approx(scalar.log_evidence(theirs))
        interval = scalar.posterior(theirs).interval()
        assert np.ravel(vector.posterior(ours).interval()) == pytest.approx(interval, nan_ok=True)
        for ask in "log_density", "surprise":
            expected = getattr(scalar.predictive(theirs), ask)(40.0)
            assert getattr(vector.predictive(ours), ask)([40]) == pytest.approx(expected, nan_ok=True)


def test_posterior_is_accurate_with_large_offset():
    model = make_model(mu=1e9, kappa=1, alpha=1, beta=1)
    assert model.posterior(
        update_sequentially(model, 1e9 + np.array([4, 7, 13, 16]))
    ).psi / 2 == pytest.approx(86, rel=1e-15)
    values = 1e12 + VALUES
    exact = np.array([[Fraction(x) for x in row] for row in values])
    exact -= exact.sum(axis=0) / len(exact)
    assert MODEL.posterior(update_sequentially(MODEL, values)).psi == pytest.approx(
        (exact.T @ exact).astype(float), rel=1e-14
    )


def test_update_and_evidence_match_textbook():
    model = make_model(**PRIOR)
    state, gap = update_sequentially(model, VALUES), VALUES.mean(axis=0) - PRIOR["mu"]
    posterior = model.posterior(state)
    assert (posterior.kappa, posterior.nu) == (20.5, 29)
    assert posterior.mu == pytest.approx(PRIOR["mu"] + gap * 20 / 20.5)
    assert posterior.psi == pytest.approx(
        PRIOR["psi"] + 19 * np.cov(VALUES.T) + np.outer(gap, gap) * 10 / 20.5
    )
    scores = [model.predictive(model.batch(VALUES[:n])).to_scipy().logpdf(VALUES[n]) for n in range(20)]
    assert model.log_evidence(state) == pytest.approx(sum(scores))


def test_default_prior_gives_hotelling_prediction_region():
    predictive, point = MODEL.predictive(update_sequentially(MODEL, VALUES)), np.array([3.0, -2.0, 5.0])
    gap = point - VALUES.mean(axis=0)
    statistic = gap @ np.linalg.solve(np.cov(VALUES.T), gap) * 20 / 21 * 17 / (3 * 19)
    assert predictive.surprise(point) == pytest.approx(-np.log10(stats.f(3, 17).sf(statistic)))
    scipy_distribution = stats.multivariate_t(VALUES.mean(axis=0), np.cov(VALUES.T) * 19 * 21 / (20 * 17), 17)
    assert predictive.log_density(point) == pytest.approx(scipy_distribution.logpdf(point))
    assert predictive.entropy == pytest.approx(scipy_distribution.entropy())
    assert predictive.sd == pytest.approx(np.sqrt(scipy_distribution.shape.diagonal() * 17 / 15))
    assert np.cov(predictive.sample(40_000, 1).T) == pytest.approx(predictive.covariance, abs=0.1)
    assert (
        0
        == predictive.surprise(predictive.mode)
        < predictive.surprise(9 * point)
        < predictive.surprise(900 * point)
    )
    assert np.isfinite(predictive.surprise(1e100 * point))


def test_joint_posterior_and_marginals():
    model = make_model(**PRIOR)
    before, after = (model.posterior(model.batch(VALUES[:n])) for n in (5, 9))
    covariance, scipy_distribution, matrix = (
        after.marginal("covariance"),
        stats.invwishart(after.nu, after.psi),
        np.eye(3) + 0.3,
    )
    assert covariance.mean == pytest.approx(scipy_distribution.mean())
    assert covariance.variance == pytest.approx(scipy_distribution.var())
    assert covariance.mode == pytest.approx(scipy_distribution.mode())
    assert covariance.log_density(-matrix) == -np.inf
    given = stats.multivariate_normal(after.mu, matrix / after.kappa).logpdf([0, 1, 0])
    assert after.joint_log_density([0, 1, 0], matrix) == pytest.approx(
        scipy_distribution.logpdf(matrix) + given
    )
    assert after.marginal("mean_2").sd == after.sd[1]
    many = after.joint_sample(20_000, 1)
    assert many["covariance"].mean(axis=0) == pytest.approx(scipy_distribution.mean(), abs=0.02)
    assert np.cov(many["mean"].T) == pytest.approx(scipy_distribution.mean() / after.kappa, abs=0.01)
    draws = list(zip(many["mean"][:1000], many["covariance"], strict=False))
    ours, theirs = (np.array([each.joint_log_density(*draw) for draw in draws]) for each in (after, before))
    assert after.joint_entropy == pytest.approx(-ours.mean(), abs=4 * stats.sem(ours))
    assert after.kl(before) == pytest.approx((ours - theirs).mean(), abs=4 * stats.sem(ours - theirs))
    assert after.joint_log_density(**after.joint_mode) > ours.max()


def test_likelihood_and_fisher_information():
    estimate = MODEL.mle(MODEL.batch(VALUES[:, :2]))
    assert np.array(estimate["covariance"]) == pytest.approx(np.cov(VALUES[:, :2].T, ddof=0))
    known, scipy_distribution = (
        MODEL.likelihood(estimate, Event(np.nan)),
        stats.multivariate_normal(*estimate.values()),
    )
    assert known.log_density([1, 2]) == pytest.approx(scipy_distribution.logpdf([1, 2]))
    assert known.entropy == pytest.approx(scipy_distribution.entropy())
    assert known.surprise([1, 2]) == pytest.approx(
        (scipy_distribution.logpdf(scipy_distribution.mean) - scipy_distribution.logpdf([1, 2])) / np.log(10)
    )
    step = 1e-5 * np.array([1, -2, 3, 1, -1])
    moved = scipy_distribution.cov + step[[[2, 3], [3, 4]]]
    ratio = np.linalg.solve(moved, scipy_distribution.cov)
    divergence = (
        np.trace(ratio) - 2 - np.log(np.linalg.det(ratio)) + step[:2] @ np.linalg.solve(moved, step[:2])
    )
    assert step @ MODEL.fisher(estimate, Event(np.nan)) @ step == pytest.approx(divergence, rel=1e-3)


def test_improper_error_names_dependent_component():
    posterior = MODEL.posterior(update_sequentially(MODEL, VALUES @ [[1, 0.1, 0], [0, 0, 1], [0, 0, 0]]))
    assert not posterior.proper and np.isnan(posterior.sd).all()
    assert "component 2 is constant, or collinear" in repr(posterior)


@pytest.mark.parametrize("first", [1, 2, 10])
def test_posterior_works_as_next_prior_even_if_improper(first):
    model = make_model(**json.loads(json.dumps(MODEL.posterior(MODEL.batch(VALUES[:first])).params)))
    after, whole = model.posterior(model.batch(VALUES[first:])), MODEL.posterior(MODEL.batch(VALUES))
    for name, value in whole.params.items():
        assert np.array(after.params[name]) == pytest.approx(np.array(value))


def test_prior_without_dimension_scores_first_value():
    model = make_model(mu=0, kappa=1, alpha=1, beta=1)
    predictive = model.predictive(model.initial())
    assert predictive.log_density([1, 2]) == pytest.approx(model.log_evidence(model.batch([[1, 2]])))
    with pytest.raises(UsageError, match="give the model a dimension"):
        _ = predictive.mean


@pytest.mark.parametrize("value", [[1, 2], [1, 2, np.nan], [1, 2, np.inf], "abc", [[1, 2, 3]], None])
def test_update_rejects_invalid_values(value):
    with pytest.raises(InvalidObservation):
        MODEL.update(MODEL.batch(VALUES), value)


def test_dimension_must_match_prior_and_limit():
    with pytest.raises(UsageError, match="prior is for 3 components"):
        MultivariateNormalModel(MultivariateNormalModel.make_prior(PRIOR), dimension=2)
    with pytest.raises(UsageError, match="1 to 256 components"):
        MultivariateNormalModel(dimension=257)
