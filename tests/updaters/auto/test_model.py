import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stream
from stream.core.errors import InvalidObservation
from stream.engine.engine import Engine
from stream.engine.options import Settings
from stream.updaters.averaged import Averaged
from tests.support import assert_compiled_monitor_agrees, make_event_frame
from tests.updaters.auto.series import AUTO, HOUR, MONDAY, make_times


def test_update_with_weight_zero_learns_nothing():
    times = make_times(51, HOUR)
    state = AUTO.batch(np.random.default_rng(0).normal(size=50), time=times[:-1])
    assert AUTO.update(state, 1e6, weight=0) == state
    skipped = AUTO.update(state, 1e6, weight=0, time=times[-1])
    later = times[-1] + HOUR
    assert AUTO.predictive(skipped, time=later) == AUTO.predictive(state, time=later)


@pytest.mark.parametrize(
    ("value", "details"),
    [
        (float("nan"), {}),
        (float("inf"), {}),
        (1e200, {}),
        (3, {"trials": 2}),
        (0.5, {"trials": 2}),
        (1, {"exposure": 0}),
        (1, {"trials": 2, "exposure": 1}),
    ],
)
def test_update_rejects_an_invalid_event(value, details):
    with pytest.raises(InvalidObservation):
        AUTO.update(AUTO.initial(), value, **details)


@pytest.mark.parametrize(("event_count", "max_bytes"), [(99, 2048), (300, 12_000)])
def test_key_state_stays_within_its_size(event_count, max_bytes):
    engine = Engine(AUTO, Settings())
    engine.process_batch(make_event_frame([{"value": 1.5 + index % 7} for index in range(event_count)]))
    assert 8 * len(engine.store.get_vector(None)) <= max_bytes


def test_auto_can_be_averaged_past_its_growth():
    model = Averaged((stream.model("auto"), stream.model("poisson")))
    values = np.random.default_rng(1).poisson(np.repeat([5, 50], 75))
    assert model.predictive(model.batch(values)).mean == pytest.approx(50, abs=5)


NUMBERS = st.sampled_from([0.0, 1.0, 100.0, 5e-324, 1e-200, 1e150, -1e150, 2.0**53]) | st.floats(
    -1e150, 1e150
)
WEIGHTS = st.sampled_from([1.0, 1.0, 1.0, 0.0, 1e-300, 0.3, 1e150])
GAPS = st.none() | st.sampled_from([0.0, 1e-6, 60.0, HOUR, 24 * HOUR, -HOUR, 3e6, 3e8])
COVARIATES = st.sampled_from(
    [{}, {}, {}, {"trials": 0}, {"trials": 9}, {"trials": 2.0**53}, {"exposure": 1e-300}, {"exposure": 1e150}]
)
RUNS = st.tuples(
    st.lists(NUMBERS | st.integers(0, 9), min_size=1, max_size=3),
    WEIGHTS,
    GAPS,
    COVARIATES,
    st.integers(1, 30),
)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(RUNS, max_size=8))
def test_update_keeps_the_state_finite_and_the_bounds_ordered(runs):
    state, time = AUTO.initial(), MONDAY
    for values, weight, gap, covariates, repeat_count in runs:
        for value in values * repeat_count:
            time = min(time + (gap or 0.0), 3e10)
            if AUTO.accepts(AUTO.make_event(value, **covariates)):
                state = AUTO.update(
                    state, value, weight=weight, time=None if gap is None else time, **covariates
                )
        assert np.isfinite(np.frombuffer(state.vector)).all()
        for distribution in (
            AUTO.posterior(state),
            AUTO.predictive(state),
            AUTO.predictive(state, time=time + 1e5),
        ):
            low, high = distribution.interval()
            assert low <= high or not distribution.proper


@pytest.mark.parametrize("kind", ["log-normal", "counts", "trials"])
def test_compiled_monitor_gives_the_records_of_python(kind):
    rng, wave = np.random.default_rng(2), np.sin(np.arange(330) * np.pi / 12)
    values = rng.lognormal(wave, 0.4) if kind == "log-normal" else rng.poisson(6 + 5 * wave)
    values[300] = 90
    events = [
        {"value": float(value), "time": time} | ({"trials": 100 + index} if kind == "trials" else {})
        for index, (value, time) in enumerate(zip(values, make_times(330, HOUR).tolist(), strict=True))
    ]
    assert assert_compiled_monitor_agrees(AUTO, events)[300].surprise > 4
