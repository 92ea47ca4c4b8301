"""Saving an `Experiment` in the format of `--state`: its arms are the keys, and the rest is metadata."""

from typing import Any

import msgspec
import numpy as np

from stream.core.errors import StateError
from stream.core.frozen import replace
from stream.decisions.experiment import Experiment, ExperimentSnapshot
from stream.engine.engine import Engine
from stream.engine.state_access import StateAccessor
from stream.families.bernoulli import BernoulliModel


def serialize_experiment(experiment: Experiment) -> bytes:
    """Return the contents of a state file. Without a model it has no keys, and names `bernoulli` as a placeholder."""
    snapshot, has_model = experiment.get_snapshot(), experiment.model is not None
    engine = Engine(experiment.model if has_model else BernoulliModel(), compile=False)
    for key, arm in snapshot.arms.items():
        if has_model:
            engine.set_state(key, arm.state, arm.event_count)
    stateless = replace(snapshot, arms={key: replace(arm, state=None) for key, arm in snapshot.arms.items()})
    contents = msgspec.to_builtins(stateless, enc_hook=lambda array: array.tolist())
    return engine.serialize({"experiment": {"has_model": has_model, "snapshot": contents}})


def restore_experiment(engine: StateAccessor, saved: Any) -> Experiment:
    """Return the experiment whose states are in `engine` and whose metadata is `saved`."""
    try:
        has_model = saved["has_model"]
        snapshot = msgspec.convert(
            saved["snapshot"], ExperimentSnapshot, dec_hook=lambda _, values: np.array(values, float)
        )
    except (msgspec.ValidationError, KeyError, TypeError) as error:
        raise StateError(f"the saved experiment is invalid: {error}") from None
    saved_counts = {
        key: arm.event_count for key, arm in snapshot.arms.items() if has_model and arm.event_count
    }
    if {key: engine.get_event_count(key) for key in engine.keys} != saved_counts:
        raise StateError(
            "the saved experiment has since been continued with --state, which omits its samples"
        )
    if not has_model:
        return Experiment.from_snapshot(None, snapshot)
    arms = {key: replace(arm, state=engine.get_state(key)) for key, arm in snapshot.arms.items()}
    return Experiment.from_snapshot(engine.updater, replace(snapshot, arms=arms))
