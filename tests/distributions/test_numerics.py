import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream.distributions import numerics
from stream.distributions.numerics.gamma import log_minus_digamma
from stream.distributions.numerics.incomplete_beta import StandardBetaPrime
from stream.distributions.numerics.incomplete_gamma import StandardGamma
from tests.distributions import exact
from tests.distributions.exact import log_error, mp, quantile_error

# Each list has a value on both sides of every change of method.
SHAPES = [1e-3, 0.02, 0.5, 1.0, 3.0, 7.5, 9.9, 24.0, 26.0, 40.0, 70.0, 5000.0, 1e6, 1e9]
DFS = [
    1e-3,
    0.3,
    1.0,
    2.0,
    2.5,
    3.5,
    5.0,
    15.5,
    19.9,
    21.0,
    27.0,
    100.0,
    251.0,
    267.0,
    481.0,
    501.0,
    1400.0,
    3000.0,
    1e6,
    1e9,
]
PAIRS = [
    *[(1e-3, 1e-3), (1e-3, 1e9), (0.5, 0.5), (0.5, 1e9), (1e9, 0.5), (1.0, 1.0), (2.5, 7.0), (3.0, 5000.0)],
    *[(5000.5, 3.5), (12.0, 20.0), (30.0, 5000.0), (55.0, 55.0), (200.0, 90.0), (1e4, 1e9), (1e9, 3e8)],
]
TAILS = [1e-100, 1e-12, 1e-4, 0.025, 0.3, 0.47]
DISTANCES = [-900.0, -40.0, -5.0, -1.0, 0.2, 2.0, 8.0, 40.0, 900.0]
TOLERANCE = 1e-11


def assert_tails(found, expected):
    """Far tails are judged on their logs, and tails near one on their distance from it."""
    for one, truth in zip(found, expected, strict=True):
        assert log_error(one, truth) < TOLERANCE
        if -1e-3 < truth < -1e-300:
            assert one == pytest.approx(float(truth), rel=1e-9, abs=0)


def assert_quantile(point, side, tail, log_tails, log_term, least_shape):
    if 1e-300 < point < 1e300:
        error = quantile_error(log_tails(point)[side], log_term(mp.mpf(point)), tail)
        assert error < TOLERANCE / min(1.0, 10.0 * least_shape)  # a tiny shape magnifies the rounding of p
    else:  # the true point must be out of range too
        small = point < 1.0
        assert point >= 0.0
        assert (log_tails(1e-300 if small else 1e300)[side] > math.log(tail)) == (small == (side == 0))


def points_around(centre, log_sd):
    return [centre * math.exp(max(min(z * log_sd, 300.0), -300.0)) for z in DISTANCES]


def test_reference_agrees_with_mpmath():
    assert (
        abs(exact.odds_log_tails(2.5, 7, 1)[0] - mp.log(mp.betainc(2.5, 7, 0, 0.5, regularized=True))) < 1e-19
    )
    assert abs(exact.gamma_log_tails(3.5, 9)[1] - mp.log(mp.gammainc(3.5, 9, regularized=True))) < 1e-19
    assert abs(exact.student_log_tails(1, 3)[1] - mp.log(mp.acot(3) / mp.pi)) < 1e-19


@pytest.mark.parametrize("a", SHAPES)
def test_gamma_tails(a):
    for x in [*points_around(a, a**-0.5), a + 1.9, a + 4.1][:: 1 if a < 1e7 else 2]:
        if x < 1e20:
            assert_tails(numerics.gamma_log_tails(a, x), exact.gamma_log_tails(a, x))
        assert (
            log_error(numerics.gamma_log_term(a, x), exact.gamma_log_term(mp.mpf(a), mp.mpf(x))) < TOLERANCE
        )


@pytest.mark.parametrize(("a", "b"), PAIRS)
def test_beta_tails(a, b):
    for odds in points_around(a / b, math.sqrt(1 / a + 1 / b)):
        x, y = odds / (1 + odds), 1 / (1 + odds)
        assert_tails(numerics.beta_log_tails(a, b, x, y), exact.odds_log_tails(a, b, odds))
        assert log_error(numerics.beta_log_term(a, b, x, y), exact.odds_log_term(a, b, odds)) < TOLERANCE


@pytest.mark.parametrize("a", [1e-9, 1e-3, 0.5, 7.0, 10.0, 20.0])
def test_beta_tails_where_continued_fraction_starts_at_pole(a):
    for expected_count in (a + 1 - 1e-7, a + 1, a + 1.9):
        x = expected_count / 1e9
        tails = exact.odds_log_tails(a, 1e9, x / (1 - mp.mpf(x)))
        assert_tails(numerics.beta_log_tails(a, 1e9, x, 1 - x), tails)
        assert_tails(numerics.beta_log_tails(1e9, a, 1 - x, x), tails[::-1])


@pytest.mark.parametrize("df", DFS)
def test_student_tails_and_density(df):
    for t in [*DISTANCES, 0.0, 1e-9, 3.5, 1e100, -1e300]:
        assert log_error(numerics.student_log_density(df, t), exact.student_log_density(df, t)) < 1e-14
        expected = exact.student_log_tails(df, t) if t else (-mp.ln2, -mp.ln2)
        assert_tails(numerics.student_log_tails(df, t), expected)
        plain = mp.exp(min(expected)), mp.exp(exact.student_log_density(df, t))
        assert numerics.student_tail(df, t) == pytest.approx(tuple(map(float, plain)), rel=1e-11, abs=1e-290)


def test_student_density_at_zero_across_interpolated_range():
    for df in [1e-100, *(0.07 * step for step in range(1, 300))]:
        assert log_error(numerics.student_log_density(df, 0.0), exact.student_log_density(df, 0)) < 3e-15


@pytest.mark.parametrize("z", [*DISTANCES, 0.0, 36.9, 37.1, 1e8])
def test_normal_tails(z):
    far = mp.ncdf(-abs(z))
    assert_tails(numerics.normal_log_tails(z)[:: 1 if z < 0 else -1], (mp.log(far), mp.log1p(-far)))


@pytest.mark.parametrize("a", SHAPES)
def test_gamma_quantiles(a):
    for tail in TAILS[: None if a < 1e7 else 4]:
        for side, x in enumerate(StandardGamma(a).bounds(tail, True, True)):
            assert_quantile(
                x, side, tail, lambda x: exact.gamma_log_tails(a, x), lambda x: exact.gamma_log_term(a, x), a
            )


@pytest.mark.parametrize(("a", "b"), PAIRS)
def test_beta_quantiles(a, b):
    def tails(odds):
        return exact.odds_log_tails(a, b, odds)

    for tail in TAILS[: None if min(a, b) < 1e7 else 4]:
        for side, odds in enumerate(StandardBetaPrime(a, b).bounds(tail, True, True)):
            assert_quantile(odds, side, tail, tails, lambda x: exact.odds_log_term(a, b, x), min(a, b))


@pytest.mark.parametrize("df", DFS)
def test_student_quantiles(df):
    def log_term(t):
        return exact.student_log_density(df, t) + mp.log(t)

    for tail in TAILS:
        t = -numerics.student_quantile(df, tail)
        assert_quantile(t, 1, tail, lambda t: exact.student_log_tails(df, t), log_term, df)
    assert numerics.student_quantile(df, 0.5) == 0.0
    assert numerics.student_quantile(df, 1 - 2.0**-40) == -numerics.student_quantile(df, 2.0**-40)


shapes = st.floats(-1.0, 9.0).map(lambda power: 10.0**power)


@given(shapes, shapes, st.floats(-12.0, -0.31))
def test_beta_quantiles_invert_the_tails(a, b, power):
    for side, odds in enumerate(StandardBetaPrime(a, b).bounds(10.0**power, True, True)):
        found = numerics.beta_log_tails(a, b, odds / (1 + odds), 1 / (1 + odds))[side]
        assert found == pytest.approx(power * math.log(10), rel=1e-9)


@pytest.mark.parametrize("x", [*SHAPES, 1e15])
def test_log_gamma_differences(x):
    precise = mp.mpf(x)
    stirling = (precise - 0.5) * mp.log(x) - x + mp.log(2 * mp.pi) / 2
    assert numerics.stirling_error(x) == pytest.approx(float(mp.loggamma(x) - stirling), rel=1e-12, abs=0)
    assert log_minus_digamma(x) == pytest.approx(float(mp.log(x) - mp.digamma(x)), rel=1e-13, abs=0)
    for step in [-0.9 * x, 1e-3, 0.5, 1.0, 30.0, 1e9]:
        assert (
            log_error(numerics.log_gamma_ratio(x, step), mp.loggamma(precise + step) - mp.loggamma(x)) < 1e-13
        )
    for other in SHAPES:
        assert log_error(numerics.log_beta(x, other), exact.log_beta(precise, other)) < 1e-13


@pytest.mark.parametrize("mean", [1e-9, 0.87e9, 0.9e9, 1e9 - 1, 1e9 + 1, 1.12e9, 1.13e9, 1e15])
def test_deviance_is_accurate_near_zero(mean):
    expected = 10**9 * mp.log(mp.mpf(10**9) / mean) + mean - 10**9
    assert numerics.deviance(1e9, mean) == pytest.approx(float(expected), rel=1e-13, abs=0)


def test_count_tails_are_finite_near_float_max():
    assert numerics.beta_log_tails(3.0, 1e300, 0.5, 0.5)[1] == pytest.approx(1e300 * math.log(0.5))
    assert numerics.gamma_log_tails(1e300, 1.0)[0] == pytest.approx(-1e300 * (math.log(1e300) - 1))
