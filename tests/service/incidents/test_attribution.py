from math import comb, log

import numpy as np
import pytest
from pytest import approx

from stream.service.incidents.attribution import _compute_log_bayes_factor, attribute_keys
from tests.service.incidents.fleet import make_labels

FLEET = make_labels(250)


def attribute(is_affected, fleet=FLEET):
    flags = [is_affected(labels) for labels in fleet]
    pairs = list(zip(fleet, flags, strict=True))
    return attribute_keys([x for x, flag in pairs if flag], [x for x, flag in pairs if not flag])


def test_bayes_factor_matches_counting_formula():
    """Under a uniform prior, one sequence with k failures in n has probability 1 / ((n + 1) C(n, k))."""
    expected = 211 * comb(210, 24) / (25 * comb(24, 23) * 187 * comb(186, 1))
    assert _compute_log_bayes_factor(23, 24, 24, 210) == approx(log(expected))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("selector", [{"az": "b"}, {"host": "host-7"}, {"az": "c", "service": "web"}])
def test_attribute_keys_finds_selector_despite_misses_and_false_alerts(selector, seed):
    rng = np.random.default_rng(seed)
    miss_rate, false_alert = 0.0 if "host" in selector else 0.2, FLEET[rng.integers(100, 1000)]
    result = attribute(
        lambda x: x is false_alert or (selector.items() <= x.items() and rng.random() >= miss_rate)
    )
    assert (result.labels, result.is_fleet_wide) == (selector, False)


@pytest.mark.parametrize(("rate", "is_fleet_wide"), [(1.0, True), (0.8, True), (0.03, False)])
def test_attribute_keys_names_no_label_for_scattered_failures(rate, is_fleet_wide):
    rng = np.random.default_rng(0)
    result = attribute(lambda _: rng.random() < rate)
    assert (result.labels, result.is_fleet_wide) == ({}, is_fleet_wide)
    assert result.describe().startswith("fleet-wide") == is_fleet_wide


def test_attribute_keys_gives_equivalent_labels_and_counts():
    fleet = [{**labels, "address": labels["host"] + ":9100"} for labels in FLEET]
    assert attribute(lambda labels: labels["host"] == "host-3", fleet).describe() == (
        "address=host-3:9100, host=host-3: 4 of 4 keys, against 0 of 996 elsewhere"
    )
