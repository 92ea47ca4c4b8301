import re
from math import log, nan

import numpy as np
import pytest
from scipy import stats

import stream
from stream.engine.alerts.calibration import (
    BIN_COUNT,
    CALIBRATION_STATE_SIZE,
    get_calibration_advice,
    get_pit_histogram,
    update_calibration,
)
from tests.engine.alerts.streams import generate_stationary


def get_advice(values, model):
    monitor = stream.Monitor(stream.model(model))
    for value in values:
        monitor.observe(float(value))
    return monitor.advice


def test_update_calibration_is_uniform_for_calibrated_discrete_predictive():
    state, counts = np.zeros(CALIBRATION_STATE_SIZE), stats.binom(3, 0.25)
    for value, repeat_count in enumerate([27, 27, 9, 1]):
        for _ in range(repeat_count):
            update_calibration(state, counts.logcdf(value), counts.logsf(value - 1), True)
    assert get_pit_histogram(state) == pytest.approx([1 / BIN_COUNT] * BIN_COUNT)
    assert get_calibration_advice(state * 1e12, "binomial") is None


def test_update_calibration_distributes_censored_value_over_upper_tail():
    state = np.zeros(CALIBRATION_STATE_SIZE)
    update_calibration(state, 0.0, log(0.5), False)
    assert get_pit_histogram(state) == pytest.approx(
        [0] * (BIN_COUNT // 2) + [2 / BIN_COUNT] * (BIN_COUNT // 2)
    )


def test_update_calibration_skips_unscored_events():
    state = np.zeros(CALIBRATION_STATE_SIZE)
    update_calibration(state, nan, nan, False)
    assert (get_pit_histogram(state), get_calibration_advice(state, "normal")) == ([0.0] * BIN_COUNT, None)


def test_calibration_advice_ignores_sampling_error():
    for seed in range(20):
        state = np.zeros(CALIBRATION_STATE_SIZE)
        for count, pit in enumerate(np.random.default_rng(seed).random(1000).tolist()):
            update_calibration(state, log(pit), log(1 - pit), False)
            assert count % 10 or get_calibration_advice(state, "normal") is None


@pytest.mark.parametrize(
    ("model", "name"), [("normal", "gaussian"), ("poisson", "sparse counts"), ("auto", "bursty counts")]
)
def test_calibration_advice_is_none_for_calibrated_model(model, name):
    assert get_advice(generate_stationary(name, 2000), model) is None


@pytest.mark.parametrize(
    ("model", "values", "expected_pattern"),
    [
        ("poisson", [0, 100] * 50, "miscalibrated.*vary more.*Try auto"),
        ("poisson", [20, 21] * 100, "vary less"),
        ("normal", generate_stationary("log-normal", 2000), "above the predicted median.*lognormal"),
        ("normal", generate_stationary("heavy tails", 5000), "extreme values"),
    ],
)
def test_calibration_advice_names_symptom_and_remedy(model, values, expected_pattern):
    assert re.search(expected_pattern, get_advice(values, model))


def test_calibration_advice_suggests_shorter_half_life():
    monitor = stream.Monitor(stream.model("bernoulli", half_life=5000))
    list(monitor.run([0] * 300 + [1] * 300))
    assert "Try a shorter half-life" in monitor.advice
