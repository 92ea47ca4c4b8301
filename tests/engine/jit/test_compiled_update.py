"""A busy `update` moves to compiled code, and gives the same states."""

import numpy as np
import pytest

import stream
from stream.core import model_state
from stream.core.update_dispatch import get_dispatcher
from stream.engine.engine import Engine


def make_compiled_model(name, **options):
    model = stream.model(name, **options)
    Engine(model, compile=True).jit.get_compiled_function()
    model.batch(range(100), time=range(100))
    assert get_dispatcher(model).compiled
    return model


def interpret_update(state, value, **details):
    return state.apply_event(state.model.make_event(value, **details))


@pytest.mark.parametrize(("name", "options"), [("auto", {}), ("normal", {"changepoints": True})])
def test_compiled_update_matches_python_for_interleaved_states(name, options):
    model, rng = make_compiled_model(name, **options), np.random.default_rng(0)
    pairs = [(model.initial(), model.initial())] * 2
    for index in range(900):
        key, value = int(index % 7 == 0), rng.normal() + 9.0 * (index > 500)
        details = {"time": 3600.0 * index, "weight": 2.0} if index % 3 else {}
        actual, expected = pairs[key]
        pairs[key] = model.update(actual, value, **details), interpret_update(expected, value, **details)
        assert actual == expected  # also shows that the parent is unchanged
    assert all(actual == expected for actual, expected in pairs)


def test_compiled_update_runs_no_python_and_rejects_invalid_values(monkeypatch):
    model = make_compiled_model("auto")
    state = model.batch([1.0, 2.0])
    expected = interpret_update(state, 3.0)
    monkeypatch.delattr(model_state.ModelState, "apply_event")
    with pytest.raises(stream.InvalidObservation):
        model.update(state, float("nan"))
    with pytest.raises(stream.InvalidObservation, match="weight"):
        model.update(state, 3.0, weight=-1.0)
    with pytest.raises(stream.UsageError, match="another model"):
        model.update(stream.model("normal", window=5).initial(), 3.0)
    assert model.update(state, 3) == expected
