from itertools import product
from math import inf, log

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats
from scipy.special import digamma

import stream
from stream.distributions import Beta, Gamma, Normal, Pareto
from stream.priors import maximum_entropy, maximum_entropy_over

FACES = range(1, 7)


def test_maximum_entropy_matches_closed_forms():
    assert maximum_entropy(0, 1) == Beta(1.0, 1.0)
    assert maximum_entropy(-2, 6).log_density(-1.0) == approx(-log(8))
    assert maximum_entropy(0, inf, mean=4) == Gamma(1.0, 0.25)
    assert maximum_entropy(3, inf, mean=4).cdf(5.0) == approx(stats.expon.cdf(2))
    assert maximum_entropy(mean=1, variance=9) == maximum_entropy(mean=1, sd=3) == Normal(1.0, 3.0)
    assert maximum_entropy(2, inf, mean_log=log(2) + 0.25).params == approx(Pareto(4.0, 2.0).params)


@pytest.mark.parametrize(("a", "b"), [(0.01, 5.0), (2.5, 0.3), (4000.0, 900.0)])
def test_maximum_entropy_recovers_gamma_and_beta(a, b):
    gamma = maximum_entropy(0, inf, mean=a / b, mean_log=digamma(a) - log(b))
    assert gamma.params == approx({"shape": a, "rate": b}, rel=1e-7)
    logs = digamma([a, b]) - digamma(a + b)
    beta = maximum_entropy(0, 1, mean_log=logs[0], mean_log_complement=logs[1])
    assert beta.params == approx({"alpha": a, "beta": b}, rel=1e-6)


def test_maximum_entropy_exceeds_other_feasible_distributions():
    assert maximum_entropy(0, inf, mean=2).entropy > max(Gamma(a, a / 2).entropy for a in (0.8, 1.2))
    assert maximum_entropy(mean=0, variance=2).entropy > stats.laplace().entropy()


@pytest.mark.parametrize(
    ("ends", "constraints", "message"),
    [
        ((), {}, "no closed form, or no solution"),
        ((), {"mean": 1}, "no closed form, or no solution"),
        ((0, inf), {"mean": -1}, "above 0"),
        ((0, inf), {"mean": 1, "mean_log": 0}, "impossible"),
        ((0, 1), {"mean_log": -0.1, "mean_log_complement": -0.1}, "impossible"),
        ((), {"mean": 0, "variance": -1}, "above 0"),
        ((3, 2), {}, "above 3"),
    ],
)
def test_maximum_entropy_rejects_infeasible_constraints(ends, constraints, message):
    with pytest.raises(stream.UsageError, match=message):
        maximum_entropy(*ends, **constraints)


def solve_probabilities(*problem):
    return list(maximum_entropy_over(*problem).probabilities.values())


def test_maximum_entropy_over_solves_kangaroo_problem():
    traits = [(lambda kind: kind[0], 1 / 3), (lambda kind: kind[1], 1 / 3)]
    assert solve_probabilities(product((True, False), repeat=2), traits) == approx(
        [1 / 9, 2 / 9, 2 / 9, 4 / 9], abs=1e-13
    )


def test_maximum_entropy_over_ignores_redundant_constraints():
    assert maximum_entropy_over("abc").entropy == approx(log(3))
    redundant = [(FACES, 4.5), ([2 * face + 1 for face in FACES], 10), ([1] * 6, 1)]
    assert solve_probabilities(FACES, redundant) == approx(
        solve_probabilities(FACES, redundant[:1]), abs=1e-12
    )


def test_maximum_entropy_over_gives_zero_to_excluded_outcomes():
    assert solve_probabilities(FACES, [(FACES, 6)]) == [0, 0, 0, 0, 0, 1]
    assert solve_probabilities(FACES, [(FACES, 2.5), (lambda face: face**2, 6.5)]) == approx(
        [0, 0.5, 0.5, 0, 0, 0], abs=1e-12
    )
    assert solve_probabilities([0, 1], [([0, 1], 1e-12)])[1] == approx(1e-12, rel=1e-3, abs=0)


@given(st.integers(2, 30), st.integers(1, 5), st.integers(0, 10**6), st.sampled_from([1e-6, 1.0, 1e9]))
def test_maximum_entropy_over_recovers_exponential_family(count, constraints, seed, unit):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(constraints, count))
    truth = np.exp(rng.normal(size=constraints) @ features)
    truth /= truth.sum()
    assert solve_probabilities(
        range(count), [(unit * row, unit * row @ truth) for row in features]
    ) == approx(truth, abs=1e-8)


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        ([(FACES, 7)], "constraint 1 asks for a mean of 7, but its values run from 1 to 6"),
        ([(FACES, 5), (lambda face: face**2, 20)], "no distribution meets them all"),
        ([(FACES, 3), (FACES, 3.0001)], "no distribution meets them all"),
        ([([1, 2], 1.5)], "2 values for 6 outcomes"),
    ],
)
def test_maximum_entropy_over_rejects_infeasible_constraints(constraints, message):
    with pytest.raises(stream.UsageError, match=message):
        maximum_entropy_over(FACES, constraints)


def test_outcome_probabilities_convert_to_dirichlet_prior():
    die = maximum_entropy_over(FACES, [(FACES, 4.5)])
    labels, counts = (stream.model(name, die.prior(12)) for name in ("categorical", "multinomial"))
    expected = [12 * p for p in die.probabilities.values()]
    assert list(labels.prior.alpha.values()) == counts.prior.params["alpha"] == approx(expected)
    assert labels == stream.model("categorical", "maxent: outcomes=[1,2,3,4,5,6], mean=4.5, strength=12")
    assert labels.predictive(labels.batch([6])).mean["6"] == approx((expected[5] + 1) / 13)
