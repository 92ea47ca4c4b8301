from collections import defaultdict
from itertools import pairwise, product
from math import exp, log

import numpy as np
import pytest
from scipy.signal import lfilter

import stream
from stream.core.event import Event
from stream.core.model import allocate_state
from stream.updaters.trend_changepoints import TrendSegment
from tests.support import REPLAY_DATA

NORMAL_PRIOR = {"mu": 0, "kappa": 1, "alpha": 1, "beta": 1}
STEP = [0, 0.1, -0.1] * 5 + [10, 10.1, 9.9]


def generate_noise(count, seed=0):
    return np.random.default_rng(seed).normal(size=count)


def find_changepoints(model, values):
    """Return the index at which each declared regime starts."""
    state = allocate_state(model.state_size, True)
    model.initialize_state(state)
    starts = []
    for count, value in enumerate(values, 1):
        model.update_state(state, Event(float(value)))
        if model.get_new_regime_length(state):
            starts.append(count - model.get_new_regime_length(state))
    return starts


def find_auto_changepoints(values, **options):
    """Return the same for `auto`, running only the detector, which does not depend on the model."""
    model = stream.model("auto", **{"changepoints": True, **options})
    state = allocate_state(model.state_size, True)
    model.initialize_state(state)
    lengths = []
    for value in values:
        model.detector.detect_change(state, float(value))
        lengths.append(model.get_new_regime_length(state))
    return [count - length for count, length in enumerate(lengths, 1) if length]


def find_normal_changepoints(values):
    return find_changepoints(stream.model("normal", changepoints=True), values)


with_both_models = pytest.mark.parametrize("find_starts", [find_normal_changepoints, find_auto_changepoints])


@pytest.mark.parametrize(
    ("name", "prior", "values"),
    [
        ("normal", NORMAL_PRIOR, [0.3, -0.2, 0.1, 40, 0.2, 5.1, 4.7, 5.3, 4.9, -1]),
        ("poisson", {"shape": 2, "rate": 0.5}, [1, 0, 2, 9, 12, 8, 0, 1]),
        ("bernoulli", None, [0, 0, 0, 1, 1, 1, 1, 0]),
        ("categorical", None, list("aaabcbcc")),
    ],
)
def test_run_lengths_match_full_enumeration(name, prior, values):
    family, hazard, count = stream.model(name, prior), 1 / 7, len(values)
    joint = defaultdict(float)
    for boundary_flags in product([False, True], repeat=count - 1):
        edges = [0, *(index + 1 for index, is_boundary in enumerate(boundary_flags) if is_boundary), count]
        evidence = sum(family.log_evidence(family.batch(values[a:b])) for a, b in pairwise(edges))
        joint[count - edges[-2]] += (
            exp(evidence) * hazard ** sum(boundary_flags) * (1 - hazard) ** (count - 1 - sum(boundary_flags))
        )
    total = sum(joint.values())

    model = stream.model(name, prior, changepoints=7)
    expected = {0: hazard, **{length: (1 - hazard) * mass / total for length, mass in joint.items()}}
    assert model.run_lengths(model.batch(values)) == pytest.approx(expected, rel=1e-9, abs=0)
    assert list(stream.Monitor(model).run(values))[-1].log_evidence == pytest.approx(log(total), rel=1e-11)


@pytest.mark.parametrize(("name", "prior"), [("normal", None), ("normal", NORMAL_PRIOR), ("auto", None)])
def test_changepoints_declare_step_once_at_first_event(name, prior):
    records = stream.Monitor(stream.model(name, prior, changepoints=True)).run(STEP + STEP[-3:] * 4)
    assert [(record.n, record.changepoint) for record in records if record.changepoint] == [(18, 16)]


def test_changepoint_posterior_covers_current_regime_without_outliers():
    model, plain = stream.model("normal", changepoints=True), stream.model("normal")
    later = 20 + generate_noise(60, 1)
    state = model.batch([*generate_noise(80), *later[:30], 1e6, *later[30:]])
    assert model.posterior(state).params == pytest.approx(plain.posterior(plain.batch(later)).params)
    assert model.predictive(state).interval() == pytest.approx((18, 22), abs=0.5)


@with_both_models
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-9, 0), (1e9, -1e12), (1e140, 0)])
def test_changepoints_are_independent_of_units(find_starts, scale, offset):
    values = generate_noise(400) + np.repeat([0, 8, 1, -9], 100)
    assert find_starts(offset + scale * values) == [100, 200, 300]


@with_both_models
@pytest.mark.parametrize("background", [generate_noise(150), np.zeros(150)])
@pytest.mark.parametrize("outlier", [9, -900, 1e12])
def test_changepoints_ignore_single_outlier(find_starts, background, outlier):
    values = np.concatenate([background, 7 + background[:30]])
    values[70] = outlier
    assert find_starts(values) == [150]


@with_both_models
@pytest.mark.parametrize("position", range(14))
@pytest.mark.parametrize("outlier", [12, 1e6])
def test_changepoints_ignore_early_outlier(find_starts, position, outlier):
    values = generate_noise(80)
    values[position] = outlier
    assert find_starts(values) == []


@pytest.mark.parametrize("name", ["normal", "auto"])
def test_changepoints_find_nile_drop_near_1899(name):
    records = stream.replay(REPLAY_DATA / "nile.csv", stream.model(name, changepoints=True), value="volume")
    assert records["changepoint"].drop_nulls().to_list() == [pytest.approx(29, abs=1)]


@with_both_models
def test_changepoints_find_small_step_after_large_step(find_starts):
    assert find_starts(generate_noise(450) + np.repeat([1e9, 0, 8], 150)) == [150, 300]


@with_both_models
def test_changepoints_find_variance_change(find_starts):
    assert find_starts(generate_noise(500, 2) * np.repeat([1, 8], 250)) == [pytest.approx(250, abs=5)]


@with_both_models
def test_changepoints_are_strictly_increasing(find_starts):
    jumps = np.repeat(60 * generate_noise(15, 5), 100)
    starts = find_starts(jumps + generate_noise(1500, 3).cumsum() + generate_noise(1500, 4) ** 3)
    assert len(starts) > 5
    assert starts == sorted(set(starts))


def test_changepoints_find_changes_in_counts_and_flags():
    rng = np.random.default_rng(5)
    counts, flags = rng.poisson(np.repeat([1000, 1300], 80)), rng.random(400) < np.repeat([0.05, 0.8], 200)
    assert find_changepoints(stream.model("poisson", changepoints=True), counts) == [80]
    assert find_changepoints(stream.model("bernoulli", changepoints=True), flags) == [
        pytest.approx(200, abs=3)
    ]


def test_run_lengths_treat_censored_value_as_lower_bound():
    model = stream.model("exponential", {"shape": 1, "rate": 1}, changepoints=2)
    state = model.update(model.update(model.initial(), 1), 3, censored=True)
    same_run, new_run = (2 / 5) ** 2, 1 / 4
    assert model.run_lengths(state)[2] == pytest.approx(0.5 * same_run / (same_run + new_run))


STATIONARY_STREAMS = {
    "noise": generate_noise(1500),
    "counts": np.random.default_rng(0).poisson(5, 1500),
    "sparse": np.random.default_rng(0).poisson(0.05, 1500),
    "trend": generate_noise(1500) + 0.1 * np.arange(1500),
    "line": 1e6 + 0.1 * np.arange(1500),
    "cycle": generate_noise(1500) + 5 * np.sin(np.arange(1500) * 2 * np.pi / 24),
    "alternating": [0, 100] * 200,
}


@pytest.mark.parametrize("name", STATIONARY_STREAMS)
def test_annotator_finds_no_change_in_stationary_stream(name):
    assert find_auto_changepoints(STATIONARY_STREAMS[name]) == []


@pytest.mark.parametrize(
    "transform", [lambda x: lfilter([1], [1, -0.7], x), np.exp], ids=["autocorrelated", "skewed"]
)
def test_annotator_rarely_finds_change_in_irregular_noise(transform):
    streams = (transform(generate_noise(1500, seed)) for seed in range(2))
    assert sum(len(find_auto_changepoints(values)) for values in streams) <= 1


def test_changepoint_model_finds_no_change_in_white_noise():
    assert find_normal_changepoints(generate_noise(1500)) == []


def test_annotator_finds_slope_change_and_step_in_trend():
    time = np.arange(400)
    assert find_auto_changepoints(generate_noise(400) + 0.5 * np.maximum(time - 200, 0)) == [
        pytest.approx(200, abs=6)
    ]
    assert find_auto_changepoints(generate_noise(400) + 0.2 * time + 12 * (time >= 200)) == [200]


CHANGING_STREAMS = {
    "step in autocorrelated noise": lambda noise, after: lfilter([0.71], [1, -0.7], noise) + 4 * after,
    "turning point of a smooth series": lambda noise, after: (1 - 2 * after + 0.3 * noise).cumsum(),
    "rate of flags": lambda noise, after: noise > np.where(after, -0.8, 1.6),
}


@pytest.mark.parametrize("name", CHANGING_STREAMS)
def test_annotator_locates_change_in_most_runs(name):
    streams = (CHANGING_STREAMS[name](generate_noise(200, seed), np.arange(200) >= 100) for seed in range(10))
    assert sum(find_auto_changepoints(values) == [pytest.approx(100, abs=5)] for values in streams) >= 8


def test_trend_statistics_match_least_squares_prediction():
    values, segment = 1e4 * np.arange(30) + generate_noise(30), TrendSegment()
    summary = segment.initial()
    for index, value in enumerate(values):
        summary = segment.add_event(summary, Event(value, 1.0, float(index)))
    coefficients, [squares], *_ = np.polyfit(np.arange(30), values, 1, full=True)
    assert summary.residual_variance == pytest.approx(squares / 28, rel=1e-4)
    predictive = summary.predict_value(30.0, 1.0, 0.0)
    assert predictive.loc == pytest.approx(np.polyval(coefficients, 30), abs=0.01)


def test_annotator_stops_reporting_slow_cycle():
    values = generate_noise(4000) + 5 * np.sin(np.arange(4000) * 2 * np.pi / 200)
    assert max(find_auto_changepoints(values), default=0) < 1500


def test_annotator_ignores_cycle_that_model_has_learnt():
    values = generate_noise(900) + 10 * (np.arange(900) % 100 < 50)
    records = stream.replay(values, stream.model("auto", changepoints=True, season=100), fields="changepoint")
    assert 0 < records["changepoint"].max() < 500


def test_expected_run_length_sets_detection_threshold():
    values = generate_noise(160) + 1.5 * (np.arange(160) >= 100)
    assert (
        len(find_auto_changepoints(values, changepoints=50)),
        len(find_auto_changepoints(values, changepoints=1e12)),
    ) == (1, 0)


def test_annotator_leaves_other_record_fields_unchanged():
    plain, annotated = (
        list(stream.Monitor(stream.model("auto", changepoints=on)).run(STEP)) for on in (False, True)
    )
    for one, other in zip(plain, annotated, strict=True):
        assert {**other.to_dict(), "changepoint": None} == one.to_dict()
