import json
from fractions import Fraction
from math import comb, exp, pi, sqrt

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import integrate, special, stats

import stream
from stream.decisions import compare
from stream.distributions import (
    Beta,
    Dirichlet,
    Gamma,
    InverseGamma,
    Mixture,
    Normal,
    Pareto,
    Poisson,
    StudentT,
    Weighted,
)
from tests.priors.family_fixtures import SCALAR_FAMILY_NAMES, make_model, sample_state


def compare_arms(*posteriors, lifts=False, **options):
    return compare(dict(enumerate(posteriors)), lifts=lifts, **options).arms


def approx_relative(expected, rel=1e-7):
    return approx(expected, rel=rel, abs=0)


def get_bounds(interval):
    return interval.low, interval.median, interval.high


def test_compare_matches_published_births_example():
    first, second = compare_arms(Gamma(219.0, 112.0), Gamma(68.0, 45.0))
    assert first.prob_best == approx(0.972560, abs=5e-7)
    assert second.prob_best == approx_relative(special.betainc(219, 68, 112 / 157))


def test_compare_keeps_precision_for_zero_conversions():
    def integrand(x):
        return stats.beta.pdf(x, 30.5, 970.5) * special.betaincc(0.5, 1000.5, x)

    exact = integrate.quad(integrand, 0, 0.1, epsabs=0, epsrel=1e-11)[0]
    result = compare_arms(Beta(0.5, 1000.5), Beta(30.5, 970.5))[0].prob_best
    assert result == approx_relative(exact, 1e-9)
    assert f"{result:.1e}" == "7.4e-11"


@given(*[st.integers(1, 60)] * 4)
def test_compare_betas_match_exact_sum(a, b, c, d):
    """Beta(a, b) is the a-th smallest of a + b - 1 uniform numbers, so this counts orderings."""
    m, n = a + b - 1, c + d - 1
    below = sum(comb(a - 1 + k, k) * comb(m - a + n - k, n - k) for k in range(c))
    exact = Fraction(below, comb(m + n, n))
    first, second = compare_arms(Beta(float(a), float(b)), Beta(float(c), float(d)))
    assert (first.prob_best, second.prob_best) == approx_relative((float(1 - exact), float(exact)))


@pytest.mark.parametrize(
    ("a", "p", "b", "q"),
    [(0.5, 1e3, 0.5, 3e3), (0.001, 1.0, 0.003, 7.0), (5e7, 1e8, 5.002e7, 1e8), (3.0, 1e-140, 900.0, 2e-138)],
)
def test_compare_gammas_match_beta_function(a, p, b, q):
    first, second = compare_arms(Gamma(a, p), Gamma(b, q))
    lower = special.betainc(a, b, p / (p + q))
    assert (second.prob_best, first.prob_best) == approx_relative((lower, special.betainc(b, a, q / (p + q))))
    shortfall = b / q * special.betainc(a, b + 1, p / (p + q)) - a / p * special.betainc(
        a + 1, b, p / (p + q)
    )
    assert first.expected_loss == approx_relative(shortfall, 1e-6)
    assert compare_arms(InverseGamma(a, p), InverseGamma(b, q), best="low")[1].prob_best == approx_relative(
        lower
    )


@pytest.mark.parametrize(("a", "b"), [(0, 0), (0, 9), (5_000_000, 5_003_000), (50_000_000, 49_950_000)])
def test_compare_is_symmetric_for_large_trial_counts(a, b):
    successes = [Beta(k + 0.5, n - k + 0.5) for k, n in ((a, 1e8), (b, 1e8 if b else 3e8))]
    failures = [Beta(each.beta, each.alpha) for each in successes]
    high, low = compare_arms(*successes), compare_arms(*failures, best="low")
    for original, mirrored in zip(high, low, strict=True):
        assert original.prob_best == approx_relative(mirrored.prob_best)
        assert original.expected_loss == approx_relative(mirrored.expected_loss, 1e-6)
    if a:  # the normal limit, which is this close once the skews cancel
        z = (successes[0].mean - successes[1].mean) / np.hypot(*(each.sd for each in successes))
        assert high[0].prob_best == approx_relative(stats.norm.cdf(z), 1e-5)
    else:
        assert high[1].prob_best == approx_relative(special.betainc(0.5, b + 0.5, 0.5 if b else 0.25), 1e-6)


@pytest.mark.parametrize(
    ("origin", "unit", "z"), [(0, 1, 0.5), (0, 1, 35), (2.0**30, 2.0**-14, 1), (0, 1e-120, 3)]
)
def test_compare_normals_in_any_units(origin, unit, z):
    lower, higher = compare_arms(
        Normal(float(origin), 3.0 * unit), Normal(origin + 5.0 * z * unit, 4.0 * unit)
    )
    assert lower.prob_best == approx_relative(stats.norm.sf(z))
    assert higher.expected_loss == approx_relative(5 * unit * (stats.norm.pdf(z) - z * stats.norm.sf(z)))
    assert lower.expected_loss == approx_relative(higher.expected_loss + 5 * z * unit)


def test_compare_handles_heavy_tails():
    first, second = compare_arms(StudentT(1.0, 0.0, 1.0), StudentT(1.0, 1.0, 2.0), lifts=True)
    assert first.prob_best == approx_relative(stats.cauchy.sf(1 / 3))
    assert get_bounds(second.difference) == approx_relative(stats.cauchy.ppf([0.025, 0.5, 0.975], 1, 3))
    assert first.expected_loss is None
    assert "too heavy" in first.reason
    df = 1.01  # a thousandth of this mean lies beyond the largest float
    half_mean = sqrt(df / pi) / (df - 1) * exp(special.gammaln((df + 1) / 2) - special.gammaln(df / 2))
    assert compare_arms(StudentT(df, 0.0, 1.0), Normal(0.0, 1e-9))[1].expected_loss == approx_relative(
        half_mean
    )
    heavy_tailed, other = compare_arms(Pareto(0.5, 1.0), Pareto(2.0, 1.5))
    assert (heavy_tailed.prob_best, other.expected_loss) == (approx_relative(0.8 / sqrt(1.5)), None)


def test_compare_handles_many_arms():
    """The largest of powers of uniform numbers has a closed form."""
    powers = np.linspace(1, 40, 60)
    result = compare_arms(*(Beta(power, 1.0) for power in powers.tolist()))
    assert [arm.prob_best for arm in result] == approx_relative(powers / powers.sum())
    losses = powers.sum() / (powers.sum() + 1) - powers / (powers + 1)
    assert [arm.expected_loss for arm in result] == approx_relative(losses)
    with pytest.raises(stream.UsageError, match="up to 2,000 arms"):
        compare_arms(*[Beta(1.0, 1.0)] * 2001)


def test_compare_handles_mixture():
    bimodal = Mixture((Weighted(0.3, Normal(-50.0, 0.01)), Weighted(0.7, Normal(1.0, 1.0))))
    assert compare_arms(bimodal, Normal(0.0, 1.0))[0].prob_best == approx_relative(
        0.7 * stats.norm.cdf(sqrt(0.5))
    )


@pytest.mark.parametrize("name", SCALAR_FAMILY_NAMES)
@pytest.mark.parametrize("best", ["high", "low"])
def test_compare_matches_sampling_for_every_family(name, best):
    model, rng = make_model(name), np.random.default_rng(3)
    posteriors = [model.posterior(sample_state(name, size, rng)) for size in (25, 40, 15)]
    draws = np.array([posterior.sample(40_000, rng) for posterior in posteriors])
    scores = draws if best == "high" else -draws
    for index, arm in enumerate(compare_arms(*posteriors, best=best, lifts=best == "high")):
        assert arm.prob_best == approx(np.mean(scores.argmax(axis=0) == index), abs=0.01)
        losses = scores.max(axis=0) - scores[index]
        assert arm.expected_loss == approx(losses.mean(), abs=0.025 * losses.std() + 1e-6)
        for interval, sample in (
            (arm.difference, draws[index] - draws[0]),
            (arm.lift, draws[index] / draws[0] - 1),
        ):
            if interval:
                assert [np.mean(sample < end) for end in get_bounds(interval)] == approx(
                    [0.025, 0.5, 0.975], abs=0.01
                )


@pytest.mark.parametrize(("a", "b"), [(219.0, 68.0), (0.5, 30.5), (30.5, 0.5), (0.5, 0.5), (1e8, 1.0001e8)])
def test_lift_of_gammas_is_beta_prime(a, b):
    result = compare_arms(Gamma(a, 3.0), Gamma(b, 2.0), lifts=True, level=0.9)[1].lift
    assert np.add(get_bounds(result), 1) == approx_relative(
        1.5 * stats.betaprime.ppf([0.05, 0.5, 0.95], b, a), 1e-6
    )


def test_lift_of_normals_matches_fieller_and_requires_positive_baseline():
    arm = compare_arms(Normal(20.0, 1.0), Normal(1.0, 3.0), lifts=True)[1]
    assert [(20 * (end + 1) - 1) / np.hypot(end + 1, 3) for end in get_bounds(arm.lift)] == approx(
        stats.norm.ppf([0.025, 0.5, 0.975]), abs=1e-6
    )
    arm = compare_arms(Normal(1.0, 3.0), Normal(20.0, 4.0), lifts=True)[1]
    assert get_bounds(arm.difference) == approx_relative(stats.norm.ppf([0.025, 0.5, 0.975], 19, 5))
    assert arm.lift is None
    assert "no lift" in arm.reason


def test_compare_gives_null_and_reason_when_undefined():
    for posteriors, reason in [
        ([Gamma(0.5, 0.0), Gamma(3.0, 1.0)], "posterior of 0 is improper"),
        ([Beta(1.0, 1.0)], "two arms"),
        ([Gamma(1e40, 1e40), Gamma(1e40, 1e40)], "too extreme"),
    ]:
        comparison = compare(dict(enumerate(posteriors)))
        assert comparison.leader is None
        for row in json.loads(json.dumps(comparison.to_dicts(), allow_nan=False)):
            assert row["prob_best"] is row["expected_loss"] is None
            assert reason in row["reason"]


shapes = st.floats(-3, 9).map(lambda power: 10**power)


@given(
    st.sampled_from([Beta, Gamma, InverseGamma, Pareto]),
    st.lists(st.tuples(shapes, shapes), min_size=2, max_size=3),
)
def test_compare_does_not_depend_on_arm_order(kind, params):
    result = compare_arms(*(kind(*each) for each in params))
    reversed_result = compare_arms(*(kind(*each) for each in reversed(params)))[::-1]
    assert sum(arm.prob_best for arm in result) == approx(1)
    assert [arm.prob_best for arm in result] == approx([arm.prob_best for arm in reversed_result], abs=1e-6)


def test_compare_selects_baseline_and_rejects_invalid_arguments():
    posteriors_by_arm = {"new": Beta(3.0, 5.0), "Control": Beta(2.0, 6.0)}
    assert compare(posteriors_by_arm).baseline == "Control"
    assert compare(posteriors_by_arm, baseline="new")["Control"].lift.median < 0
    for posteriors, options in [
        (posteriors_by_arm, {"baseline": "old"}),
        (posteriors_by_arm, {"best": "largest"}),
        ({"a": Dirichlet((1.0, 2.0)), "b": Dirichlet((1.0, 2.0))}, {}),
        ({"a": Poisson(1.0), "b": Poisson(2.0)}, {}),
        ({"a": 0.1, "b": 0.2}, {}),
    ]:
        with pytest.raises(stream.UsageError):
            compare(posteriors, **options)
