import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stream
from stream.updaters import windowed

PRIOR = {"mu": 1.0, "kappa": 0.5, "alpha": 2.0, "beta": 3.0}
NORMAL = stream.model("normal", PRIOR)

value_lists = st.lists(st.floats(-100, 100), max_size=60)


def assert_same_params(posterior, expected):
    assert posterior.params == pytest.approx(expected.params, rel=1e-9, abs=1e-9)


def compute_batch_posterior(values, **details):
    return NORMAL.posterior(NORMAL.batch(values, **details))


def generate_unordered_events(seed, count=300):
    """Values with times that repeat, decrease by small and large steps, and have occasional gaps."""
    rng = np.random.default_rng(seed)
    times = np.cumsum(rng.choice([0, 1, 1, 2, 45], count, p=[0.3, 0.3, 0.3, 0.09, 0.01]))
    times -= rng.integers(0, 45, count) * (rng.random(count) < 0.4)
    return rng.normal(size=count), times.astype(float)


@given(value_lists, st.floats(0.1, 50))
def test_half_life_in_events_equals_weighted_batch(values, half_life):
    model = stream.model("normal", PRIOR, half_life=half_life)
    weights = 0.5 ** (np.arange(len(values))[::-1] / half_life)
    assert_same_params(model.posterior(model.batch(values)), compute_batch_posterior(values, weight=weights))


def test_half_life_in_time_weights_events_by_age_in_any_order():
    values, times = generate_unordered_events(0)
    model = stream.model("normal", PRIOR, half_life="20s")
    state = model.initial()
    for count, (value, time) in enumerate(zip(values, times, strict=True), 1):
        state = model.update(state, value, time=time, weight=2)
        ages = times[:count].max() - times[:count]
        assert_same_params(
            model.posterior(state), compute_batch_posterior(values[:count], weight=2 * 0.5 ** (ages / 20))
        )


def test_half_life_returns_to_prior_after_long_gap():
    model = stream.model("poisson", {"shape": 1, "rate": 1}, half_life="1s")
    state = model.update(model.initial(), 3, time=0)
    assert model.posterior(state).params == {"shape": 4, "rate": 2}
    assert model.posterior(state, time=1100).params == {"shape": 1, "rate": 1}
    assert model.posterior(model.update(state, 2, time=1100)).params == {"shape": 3, "rate": 2}


@given(value_lists, st.integers(1, 20))
def test_window_in_events_equals_batch_of_last_events(values, window):
    model = stream.model("normal", PRIOR, window=window)
    assert_same_params(model.posterior(model.batch(values)), compute_batch_posterior(values[-window:]))


def test_window_has_no_rounding_error_from_evicted_outlier():
    model, family = stream.model("normal", window=3), stream.model("normal")
    assert model.posterior(model.batch([1e12, 1, 2, 3, 1, 2, 3])) == family.posterior(family.batch([1, 2, 3]))


@pytest.mark.parametrize("seed", range(4))
def test_window_in_time_holds_exactly_its_timestamps_in_any_order(seed):
    values, times = generate_unordered_events(seed)
    model = stream.model("normal", PRIOR, window="40s")
    state = model.initial()
    for count, (value, time) in enumerate(zip(values, times, strict=True), 1):
        state = model.update(state, value, time=time, weight=0.5)
        is_inside = times[:count] > times[:count].max() - 40
        assert_same_params(
            model.posterior(state), compute_batch_posterior(values[:count][is_inside], weight=0.5)
        )
    assert_same_params(model.posterior(state, time=times.max() + 40), compute_batch_posterior([]))


def test_window_counts_event_before_cutoff_as_late():
    monitor = stream.Monitor(stream.model("poisson", window="10s"))
    first = monitor.observe(1, time="2024-01-01T12:00:00")
    late = monitor.observe(101, time="2024-01-01T11:00:00")
    assert (late.n, late.posterior, monitor.counts.late) == (2, first.posterior, 1)
    assert monitor.observe(2, time="2024-01-01T12:00:09").posterior.params == {"shape": 3.5, "rate": 2}


@pytest.mark.parametrize("is_reversed", [False, True])
def test_window_bounds_state_size_at_its_time_resolution(monkeypatch, is_reversed):
    monkeypatch.setattr(windowed, "MAX_DISTINCT_TIMESTAMPS", 10)  # a resolution of a second
    model = stream.model("poisson", window="10s")
    state = model.initial()
    for time in np.linspace(0.01, 10, 1000)[:: -1 if is_reversed else 1]:
        state = model.update(state, 1, time=time)
    assert len(state.vector) < 300
    assert model.posterior(state).rate == 1000
    for now in (12.5, 15, 17.5):
        assert abs(model.posterior(state, time=now).rate - 100 * (20 - now)) <= 200


def test_window_state_size_follows_event_count():
    large_model = stream.model("normal", window=5_000_000)
    assert len(large_model.batch(range(10)).vector) < 150
    for model in (stream.model("normal", window=8), stream.model("normal", window="8s")):
        state = model.initial()
        for time in range(400):
            state = model.update(state, 1.0, time=time // 2)
        assert len(state.vector) < 150


@pytest.mark.parametrize("option", ["half_life", "window", "season"])
def test_timed_wrapper_rejects_event_without_time(option):
    model = stream.model("normal", **{option: "1h"})
    with pytest.raises(stream.InvalidObservation, match="it has no time"):
        model.update(model.initial(), 1.0)


def test_window_is_unchanged_by_label_over_limit():
    monitor = stream.Monitor(stream.model("categorical", max_labels=2, window=5))
    for label in "ab":
        monitor.observe(label)
    with pytest.raises(stream.InvalidObservation, match="max_labels=2"):
        monitor.observe("c")
    assert [monitor.observe("a") for _ in range(4)][-1].posterior.params["alpha"] == {"a": 4, "b": 1}
