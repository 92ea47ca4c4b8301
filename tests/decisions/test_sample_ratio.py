from math import log

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import stream
from stream.decisions import Experiment, check_sample_ratio


def test_check_sample_ratio_is_dirichlet_multinomial_bayes_factor():
    counts, shares = [880, 70, 50], np.array([0.8, 0.1, 0.1])
    mixed = np.mean([stats.dirichlet_multinomial.pmf(counts, c * shares, 1000) for c in (10, 1e3, 1e5)])
    result = check_sample_ratio(dict(zip("abc", counts, strict=True)), {"a": 8, "b": 1, "c": 1})
    assert log(result.p_value) == approx(stats.multinomial.logpmf(counts, 1000, shares) - log(mixed))
    assert result.mismatch
    assert not check_sample_ratio({"a": 9000, "b": 1010}, {"a": 90, "b": 10}).mismatch
    assert check_sample_ratio({"a": 100}, {"a": 1, "lost": 1}).mismatch
    assert check_sample_ratio({"a": 50_030_000, "b": 49_970_000}).mismatch


def test_check_sample_ratio_controls_error_rate_under_peeking():
    paths = np.random.default_rng(9).binomial(50, 0.5, (100, 60)).cumsum(axis=1).tolist()
    minima = [
        min(check_sample_ratio({"a": a, "b": 50 * i - a}).p_value for i, a in enumerate(path, 1))
        for path in paths
    ]
    assert np.mean(np.array(minima) <= 0.1) <= 0.1


def test_sample_ratio_counts_trials():
    experiment = Experiment(stream.model("binomial"))
    experiment.observe(5, "a", trials=700)
    experiment.observe(5, "b", trials=300)
    assert experiment.sample_ratio.observed == {"a": 0.7, "b": 0.3}


@pytest.mark.parametrize(
    ("exposures", "shares", "expected"),
    [((900, 100), {"a": 90, "b": 10}, False), ((1000, 3000), None, True), ((900, 100), None, True)],
)
@pytest.mark.parametrize("row_count", [1, 20])
def test_sample_ratio_counts_exposure_of_aggregated_rows(exposures, shares, expected, row_count):
    table = {"key": ["a", "b"] * row_count, "value": [5, 5] * row_count, "exposure": exposures * row_count}
    comparison = stream.compare(table, "poisson", key="key", exposure="exposure", shares=shares)
    assert comparison.sample_ratio.mismatch is expected


@pytest.mark.parametrize("unit", [1e-3, 1e6])
@pytest.mark.parametrize(("share", "expected"), [(0.5, False), (0.58, True)])
def test_sample_ratio_is_unit_invariant_for_exposure_per_user(unit, share, expected):
    rng = np.random.default_rng(10)
    table = {
        "key": rng.random(4000) < share,
        "value": np.zeros(4000),
        "exposure": unit * rng.exponential(size=4000),
    }
    assert stream.compare(table, "poisson", key="key", exposure="exposure").sample_ratio.mismatch is expected
