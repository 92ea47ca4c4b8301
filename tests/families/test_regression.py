"""Regression against exact arithmetic, classical least squares and Bayes' rule."""

import itertools
import json
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from scipy import stats

import stream
from stream.core.errors import Improper, InvalidObservation, UsageError
from stream.core.event import Event
from stream.distributions.numerics import triangular
from stream.families.regression import RegressionModel

MODEL = RegressionModel()
PRIOR = {"mu": [1, -2, 0.5], "kappa": [[2, 0.5, 0], [0.5, 1, 0.2], [0, 0.2, 3]], "alpha": 3, "beta": 2}


def make_model(**params):
    return RegressionModel(RegressionModel.make_prior(params))


def update_sequentially(model, features, values, state=None):
    state = model.initial() if state is None else state
    for row, value in zip(features, values, strict=True):
        state = model.update(state, float(value), features=row)
    return state


def generate_noisy_data(count, size=2, seed=0):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(count, size))
    return features, 1 + features @ np.arange(size) + rng.normal(size=count)


def solve_exactly(features, values):
    """The coefficients, their standard errors and the residual sum of squares, to 60 digits."""
    rows = np.array([[Fraction(x) for x in (1.0, *row, y)] for row, y in zip(features, values, strict=True)])
    with mpmath.workdps(100):
        products = mpmath.matrix(
            [[mpmath.mpf(x.numerator) / x.denominator for x in r] for r in rows.T @ rows]
        )
        last = products.rows - 1
        inverse = products[:last, :last] ** -1
        fit = inverse * products[:last, last]
        squares = products[last, last] - (fit.T * products[:last, last])[0]
        errors = [mpmath.sqrt(abs(squares) / (len(rows) - last) * inverse[i, i]) for i in range(last)]
        return np.array(fit.tolist(), float).ravel(), np.array(errors, float), float(squares)


def generate_polynomial(seed, count=120):
    rng = np.random.default_rng(seed)
    x = rng.uniform(1, 2.5, count)
    x = np.sort(x) if seed % 2 else x
    return np.vander(x, 11, increasing=True)[:, 1:], np.sin(x) + 10.0 ** -(seed % 4) * rng.normal(size=count)


@pytest.mark.parametrize("seed", range(4))
def test_regression_is_accurate_for_degree_ten_polynomials(seed):
    features, values = generate_polynomial(seed)
    design = np.column_stack([np.ones(len(values)), features])
    assert np.linalg.cond(design / np.linalg.norm(design, axis=0)) > 1e10
    fit, errors, squares = solve_exactly(features, values)
    shards = [update_sequentially(MODEL, features[part], values[part]) for part in (slice(7), slice(7, None))]
    for state in (
        update_sequentially(MODEL, features, values),
        MODEL.batch(values, features=features),
        MODEL.merge(*shards),
    ):
        posterior = MODEL.posterior(state)
        assert posterior.mean == pytest.approx(fit, rel=1e-10)
        assert posterior.scale == pytest.approx(errors, rel=1e-9)
        assert posterior.beta == pytest.approx(squares / 2, rel=1e-12)


def test_regression_is_accurate_with_large_residuals():
    x = np.arange(21.0)
    features = np.vander(x, 6, increasing=True)[:, 1:]
    # Sixth differences are orthogonal to every quintic, so each coefficient is exactly 1.
    noise = np.convolve(np.random.default_rng(0).integers(-1e6, 1e6, 15), [1, -6, 15, -20, 15, -6, 1])
    state = update_sequentially(MODEL, features, 1 + features.sum(axis=1) + noise)
    assert MODEL.posterior(state).mean == pytest.approx(np.ones(6), rel=1e-8)


def test_regression_accepts_timestamp_feature():
    features, values = generate_noisy_data(200)
    features[:, 0] = 1.8e9 + np.arange(200) / 7
    fit, errors, _ = solve_exactly(features, values + 1e9)
    posterior = MODEL.posterior(update_sequentially(MODEL, features, values + 1e9))
    assert posterior.mean == pytest.approx(fit, rel=1e-12)
    assert posterior.scale == pytest.approx(errors, rel=1e-12)


def test_default_prior_gives_classical_intervals():
    features, values = generate_noisy_data(15)
    fit, errors, squares = solve_exactly(features, values)
    state = update_sequentially(MODEL, features, values)
    low, high = MODEL.posterior(state).interval(0.9)
    assert low == pytest.approx(stats.t(12, fit, errors).ppf(0.05))
    assert high == pytest.approx(stats.t(12, fit, errors).ppf(0.95))
    assert MODEL.posterior(state).above(0.5) == pytest.approx(stats.t(12, fit, errors).sf(0.5))
    design, row = np.column_stack([np.ones(15), features]), np.array([1, 3, -1])
    scale = np.sqrt(squares / 12 * (1 + row @ np.linalg.solve(design.T @ design, row)))
    expected = {"df": 12, "loc": row @ fit, "scale": scale}
    assert MODEL.predictive(state, features=[3, -1]).params == pytest.approx(expected)
    assert MODEL.mle(state) == {"coefficients": pytest.approx(fit), "variance": pytest.approx(squares / 15)}
    assert MODEL.log_evidence(state) is None


@pytest.mark.parametrize("units", [1e-100, 1e100])
def test_regression_is_scale_equivariant(units):
    features, values = generate_noisy_data(30)
    plain = MODEL.posterior(update_sequentially(MODEL, features, values))
    scaled = MODEL.posterior(update_sequentially(MODEL, features * [units, 1 / units], values))
    assert scaled.sd * [1, units, 1 / units] == pytest.approx(plain.sd)


@pytest.mark.parametrize(
    "third",
    [
        lambda a, b: np.full_like(a, 0.1),
        lambda a, b: a,
        lambda a, b: 0.1 * a - 0.7 * b + 273.15,
        lambda a, b: 1 - a - b,
    ],
)
def test_improper_error_names_collinear_feature(third):
    features, values = generate_noisy_data(500)
    features = np.column_stack([features, third(*features.T)])
    for state in update_sequentially(MODEL, features, values), MODEL.batch(values, features=features):
        posterior = MODEL.posterior(state)
        assert not posterior.proper and not MODEL.predictive(state, features=features[0]).proper
        assert np.isnan([posterior.mean, posterior.sd, *posterior.interval(), posterior.mu]).all()
        assert "feature 3 is constant, or collinear" in repr(posterior)
        with pytest.raises(Improper, match="feature 3"):
            posterior.sample()
        fit, _, _ = solve_exactly([*features, [1, 2, 4]], [*values, 5])
        assert MODEL.posterior(MODEL.update(state, 5, features=[1, 2, 4])).mean == pytest.approx(fit)


def test_regression_detects_collinear_difference_of_large_features():
    start, length = 1.8e9 + 1e3 * np.random.default_rng(0).random((2, 50))
    length = (length - 1.8e9) / 3
    state = update_sequentially(
        MODEL, np.column_stack([start, start + length, length]), generate_noisy_data(50)[1]
    )
    assert "feature 3" in repr(MODEL.posterior(state))


def test_proper_prior_identifies_collinear_features():
    model = make_model(mu=0, kappa=1e-6, alpha=1, beta=1)
    features, values = generate_noisy_data(50)
    posterior = model.posterior(update_sequentially(model, features[:, [1, 1]], values))
    assert posterior.proper and posterior.mean[1] == pytest.approx(posterior.mean[2])


def test_exact_fit_has_coefficients_but_no_variance():
    x = np.arange(10.0)
    posterior = MODEL.posterior(update_sequentially(MODEL, x[:, None], 0.3 + 0.1 * x))
    assert posterior.params["mu"] == pytest.approx([0.3, 0.1], rel=1e-14)
    assert posterior.beta == 0 and "fit the values exactly" in repr(posterior)


def test_improper_error_reports_too_few_events():
    features, values = generate_noisy_data(4)
    for count in range(4):
        assert "too few" in repr(
            MODEL.posterior(update_sequentially(MODEL, features[:count], values[:count]))
        )
    assert MODEL.posterior(update_sequentially(MODEL, features, values)).proper


def test_update_and_evidence_match_textbook():
    model, (features, values) = make_model(**PRIOR), generate_noisy_data(6)
    design, mu, kappa = (
        np.column_stack([np.ones(6), features]),
        np.array(PRIOR["mu"]),
        np.array(PRIOR["kappa"]),
    )
    state = update_sequentially(model, features, values)
    posterior, precision = model.posterior(state), kappa + design.T @ design
    fit = np.linalg.solve(precision, kappa @ mu + design.T @ values)
    assert posterior.kappa == pytest.approx(precision)
    assert posterior.mu == pytest.approx(fit)
    assert posterior.alpha == 6
    assert posterior.beta == pytest.approx(
        2 + (values @ values + mu @ kappa @ mu - fit @ precision @ fit) / 2
    )
    shape = 2 / 3 * (np.eye(6) + design @ np.linalg.solve(kappa, design.T))
    assert model.log_evidence(state) == pytest.approx(
        stats.multivariate_t(design @ mu, shape, 6).logpdf(values)
    )


def test_joint_posterior_and_marginals():
    model, (features, values) = make_model(**PRIOR), generate_noisy_data(12)
    before, after = (model.posterior(update_sequentially(model, features[:n], values[:n])) for n in (8, 12))
    covariance, point = np.linalg.inv(after.kappa), [1, 0, 1]
    scipy_distribution = stats.multivariate_t(
        after.mu, after.beta / after.alpha * covariance, 2 * after.alpha
    )
    assert after.log_density(point) == pytest.approx(scipy_distribution.logpdf(point))
    assert after.to_scipy().shape == pytest.approx(scipy_distribution.shape)
    assert after.entropy == pytest.approx(scipy_distribution.entropy())
    assert after.marginal("feature_2").scale == pytest.approx(np.sqrt(scipy_distribution.shape[2, 2]))
    assert after.marginal("intercept").mean == after.mean[0]
    of_variance = stats.invgamma(after.alpha, scale=after.beta).logpdf(2)
    given = stats.multivariate_normal(after.mu, 2 * covariance).logpdf(point)
    assert after.joint_log_density(point, 2) == pytest.approx(of_variance + given)
    draws = list(zip(*after.joint_sample(4000, 1).values(), strict=True))
    ours, theirs = (np.array([each.joint_log_density(*draw) for draw in draws]) for each in (after, before))
    assert after.joint_entropy == pytest.approx(-ours.mean(), abs=4 * stats.sem(ours))
    assert after.kl(before) == pytest.approx((ours - theirs).mean(), abs=4 * stats.sem(ours - theirs))
    assert after.joint_log_density(**after.joint_mode) > ours.max()
    assert after.kl(after) == pytest.approx(0, abs=1e-20)


@pytest.mark.parametrize(
    "data", [generate_noisy_data(40), generate_polynomial(1)], ids=["plain", "ill-conditioned"]
)
def test_posterior_works_as_next_prior(data):
    features, values = data
    half = len(values) // 2
    first = MODEL.posterior(update_sequentially(MODEL, features[::2], values[::2]))
    model = make_model(**json.loads(json.dumps(first.params)))
    after = model.posterior(update_sequentially(model, features[1::2], values[1::2]))
    assert model.dimension == features.shape[1] and after.alpha == first.alpha + half / 2
    fit, errors, _ = solve_exactly(features, values)
    assert np.abs((after.mean - fit) / errors).max() < 1e-4
    assert make_model(**model.options["prior"]) == model


def test_proper_prior_is_accurate_for_degree_ten_polynomials():
    """A prior with kappa 4^-30 is eleven rows of 2^-30, which exact arithmetic can add to the data."""
    features, values = generate_polynomial(1)
    model = make_model(mu=0, kappa=4.0**-30, alpha=1, beta=1)
    rows = np.vstack([np.column_stack([np.ones(120), features, values]), 2.0**-30 * np.eye(11, 12)])
    with mpmath.workdps(100):
        fit, misfit = mpmath.qr_solve(mpmath.matrix(rows[:, :11].tolist()), rows[:, 11].tolist())
    half = model.batch(values[:60], features=features[:60])
    for state in (
        update_sequentially(model, features, values),
        update_sequentially(model, features[60:], values[60:], half),
    ):
        assert model.posterior(state).mean == pytest.approx([float(x) for x in fit], rel=1e-10)
        assert model.posterior(state).beta == pytest.approx(1 + float(misfit) ** 2 / 2, rel=1e-13)


def test_update_adds_prior_rows_only_once(monkeypatch):
    model, (features, values) = make_model(**PRIOR), generate_noisy_data(20)
    state, monitor = update_sequentially(model, features[:1], values[:1]), stream.Monitor(model)
    monitor.observe(values[0], features=features[0])
    monkeypatch.delattr(triangular.TriangularFactor, "merge")
    for row, value in zip(features[1:], values[1:], strict=True):
        expected = model.predictive(state, features=row).log_density(value)
        assert monitor.observe(value, features=row).log_score == expected
        state = model.update(state, value, features=row)
    assert monitor.state() == state


def test_state_is_independent_of_prior():
    features, values = generate_noisy_data(12)
    models = MODEL, make_model(**PRIOR), make_model(**PRIOR | {"mu": 5})
    for maker, reader in itertools.permutations(models, 2):
        made, own = (update_sequentially(each, features[:8], values[:8]) for each in (maker, reader))
        assert reader.mle(made) == reader.mle(own)
        assert reader.posterior(made).mean == pytest.approx(reader.posterior(own).mean, rel=1e-12)
        made, own = (update_sequentially(reader, features[8:], values[8:], each) for each in (made, own))
        assert reader.posterior(made).mean == pytest.approx(reader.posterior(own).mean, rel=1e-12)


@pytest.mark.parametrize(
    ("option", "weights"),
    [({"window": 5}, np.arange(12) > 6), ({"half_life": 1}, 0.5 ** np.arange(12)[::-1])],
)
def test_scale_does_not_discount_prior(option, weights):
    model, (features, values) = stream.model("regression", PRIOR, **option), generate_noisy_data(12)
    plain, found = make_model(**PRIOR), model.posterior(update_sequentially(model, features, values))
    expected = plain.posterior(plain.batch(values, features=features, weight=1.0 * weights))
    assert found.kappa == pytest.approx(expected.kappa, rel=1e-12)
    assert found.mu == pytest.approx(expected.mu, rel=1e-12)


def test_weight_equals_repetition():
    features, values = generate_noisy_data(8)
    weights = [3, 1, 0, 2, 1, 1, 4, 1]
    state = MODEL.initial()
    for row, value, weight in zip(features, values, weights, strict=True):
        state = MODEL.update(state, value, features=row, weight=weight)
    fit, errors, _ = solve_exactly(np.repeat(features, weights, axis=0), np.repeat(values, weights))
    for each in state, MODEL.batch(values, features=features, weight=weights):
        assert MODEL.posterior(each).mean == pytest.approx(fit)
        assert MODEL.posterior(each).scale == pytest.approx(errors)


def test_state_stays_finite_for_extreme_values():
    rng = np.random.default_rng(0)
    for _ in range(60):
        rows = rng.choice([0, 1e-300, 1e-150, 1e-139, 1e-20, 1, 3, -1e9, 1e150, -1e150], (12, 4))
        state = update_sequentially(MODEL, rows[:, :3], rows[:, 3])
        state = MODEL.merge(MODEL.scale(state, 1e-200), update_sequentially(MODEL, rows[:3, 1:], rows[:3, 0]))
        assert np.isfinite(state.data.entries).all()


def test_dimension_is_fixed_by_first_event():
    state = MODEL.update(MODEL.initial(), 1.0, features=[1, 2])
    assert MODEL.merge(MODEL.initial(), state) == MODEL.merge(state, MODEL.initial()) == state
    assert MODEL.bind_dimensions(Event(1.0, features=np.ones(2))).options["dimension"] == 2
    with pytest.raises(InvalidObservation, match="takes 2 features, not 3"):
        MODEL.update(state, 1.0, features=[1, 2, 3])
    with pytest.raises(InvalidObservation, match=r"index 1: .* takes 2 features, not 1"):
        MODEL.batch([1, 2], features=[[1, 2], [3]])
    with pytest.raises(InvalidObservation, match="expected 2 finite numbers"):
        MODEL.predictive(state, features=[1])
    with pytest.raises(InvalidObservation, match="different dimensions"):
        MODEL.merge(state, MODEL.update(MODEL.initial(), 1.0, features=[1]))


@pytest.mark.parametrize(
    "features",
    [None, [], [1, np.nan], [np.inf, 1], [1, 1e151], "ab", ["a", 1], [None, 1], [[1, 2]], [0] * 257],
)
def test_update_rejects_invalid_features(features):
    for state in MODEL.initial(), MODEL.update(MODEL.initial(), 1.0, features=[1, 2]):
        with pytest.raises(InvalidObservation):
            MODEL.update(state, 1.0, features=features)
        with pytest.raises(InvalidObservation):
            MODEL.predictive(state, features=features)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mu": [0, 0]}, "lengths disagree"),
        ({"mu": None}, "mu must be a finite number"),
        ({"mu": [[0], 0]}, "mu must be a finite number"),
        ({"kappa": -1}, "must be non-negative"),
        ({"beta": -1}, "must be non-negative"),
        ({"kappa": [[1, 2, 0], [2, 1, 0], [0, 0, 1]]}, "positive semidefinite"),
        ({"kappa": [[1, 0.5, 0], [0, 1, 0], [0, 0, 1]]}, "symmetric"),
        ({"sigma": 1}, "takes mu, kappa, alpha, beta"),
    ],
)
def test_model_rejects_invalid_priors(change, message):
    with pytest.raises(UsageError, match=message):
        make_model(**PRIOR | change)


def test_replay_without_features_reports_missing_option():
    with pytest.raises(stream.StreamError, match="features"):
        stream.replay(np.arange(5.0), MODEL)


def test_prior_matrix_overrides_stale_root():
    kappa = [[4, 1, 0], [1, 3, 0], [0, 0, 2]]
    model = make_model(**PRIOR | {"kappa": kappa, "kappa_root": np.eye(3).tolist()})
    assert model.posterior(model.initial()).kappa == pytest.approx(np.array(kappa))
