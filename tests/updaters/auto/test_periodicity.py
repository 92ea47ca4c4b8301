import numpy as np
import pytest
from scipy.signal import lfilter

from stream.updaters.auto.periodicity import find_period

STEPS = np.arange(170)


@pytest.mark.parametrize("coefficient", [0.0, 0.9, 1.0])
def test_find_period_finds_none_in_autocorrelated_noise(coefficient):
    windows = lfilter([1], [1, -coefficient], np.random.default_rng(0).normal(size=(40, 170)))
    assert {find_period(window, 0) for window in windows.tolist()} == {0}


@pytest.mark.parametrize("values", [0.1 * STEPS, 0.0 * STEPS, 1e9 + STEPS**2, 1.0 * (STEPS > 80)])
def test_find_period_finds_none_in_a_noiseless_trend_or_step(values):
    assert find_period(values.tolist(), 0) == 0


@pytest.mark.parametrize("period", [3, 10, 24, 31, 60])
def test_find_period_returns_the_fundamental_under_a_trend(period):
    angles = 2 * np.pi * STEPS / period
    values = np.sin(angles) + 0.8 * np.cos(2 * angles) + STEPS + np.random.default_rng(1).normal(0, 0.1, 170)
    assert find_period(values.tolist(), 0) == period


def test_find_period_keeps_a_current_period_that_explains_the_cycle():
    values = np.sin(2 * np.pi * STEPS / 12).tolist()
    assert [find_period(values, period) for period in (12, 24, 7)] == [0, 0, 12]
