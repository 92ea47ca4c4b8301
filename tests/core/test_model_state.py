import copy
import random

import numpy as np
import pandas as pd
import pytest

import stream
from stream.core import model_state


@pytest.mark.parametrize("name", ["normal", "categorical"])
def test_model_state_is_immutable_despite_buffer_reuse(name, monkeypatch):
    """States are updated, dropped and copied in a random order, and each is checked against its own history."""
    model, rng = stream.model(name, window=5), random.Random(0)
    monkeypatch.setattr(model_state, "MIN_REUSED_BUFFER_SIZE", 1)
    live_states = [(model.initial(), ())]
    for _ in range(400):
        index, value = rng.choice([-1, -1, rng.randrange(len(live_states))]), rng.randrange(9)
        state, history = live_states.pop(index) if rng.random() < 0.8 else live_states[index]
        if rng.random() < 0.1:
            live_states.append((rng.choice([copy.copy, copy.deepcopy])(state), history))
        live_states.append((model.update(state, value), (*history, value)))
    monkeypatch.undo()
    assert len(live_states) > 50
    for state, history in live_states:
        assert state == model.batch(history)


def test_model_state_does_not_copy_large_window_per_event(monkeypatch):
    model = stream.model("normal", window=5000)
    state = model.batch(range(5100))
    monkeypatch.delattr(model_state.ModelState, "_copy_buffer")
    for value in range(5100, 5200):
        state = model.update(state, value)
    assert model.posterior(state).mean == pytest.approx(np.mean(range(200, 5200)))


@pytest.mark.parametrize("container", [list, np.array, pd.Series, iter])
def test_batch_is_identical_for_any_container(container):
    model = stream.model("binomial")
    state = model.batch(container([1, 0, 4]), trials=np.array([5, 2, 4]), weight=[1, 0, 2])
    assert model.posterior(state).params == {"alpha": 9.5, "beta": 4.5}


@pytest.mark.parametrize(
    ("values", "details", "message"),
    [
        (np.array([1.0, 2.5]), {}, "index 1: value 2.5"),
        (np.ma.masked_array([1.0, 2.0], [False, True]), {}, "index 1: value"),
        (np.array([1.0, 2.0]), {"exposure": np.array([1.0, np.nan])}, "index 1: exposure must be .* got nan"),
        (np.array([1.0, 2.0]), {"weight": [1.0, -1.0]}, "index 1: weight -1"),
        (np.array([1.0, 2.0]), {"exposure": [1.0]}, "1 entries for 2"),
        (np.array([1.0, 2.0]), {"trials": 3}, "does not use trials"),
        (np.ones((2, 2)), {}, "index 0: value"),
    ],
)
def test_batch_error_names_invalid_element(values, details, message):
    with pytest.raises(stream.InvalidObservation, match=message):
        stream.model("poisson").batch(values, **details)


def test_update_error_names_unknown_keyword():
    model = stream.model("poisson")
    with pytest.raises(TypeError, match=r"no 'exposur'; its keywords are .*exposure"):
        model.update(model.initial(), 1, exposur=2)


def test_posterior_rejects_state_of_another_model():
    model = stream.model("normal", half_life=5)
    for other in (stream.model("normal", "flat", half_life=5), stream.model("normal")):
        with pytest.raises(stream.UsageError, match="state of another model"):
            model.posterior(other.batch([1, 2, 4]))
    assert model.posterior(stream.model("normal", half_life=5).batch([3, 3])).mu == 3
