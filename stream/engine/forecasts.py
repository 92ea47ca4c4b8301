"""Forecasts for the keys of a store."""

from math import inf, isnan, nan
from typing import Any

from stream.core.event import Key
from stream.core.forecast import Forecaster
from stream.core.model_state import ModelState
from stream.core.sequential import SequentialModel
from stream.engine.processor import KEY_LATEST_TIME, KEY_TYPICAL_GAP
from stream.engine.state.keyed_store import KeyedStateStore


def make_key_forecaster(store: KeyedStateStore, key: Key) -> Forecaster:
    """Return a forecaster from a copy of the key's state at its latest event. An unknown key has the initial state."""
    model: Any = store.bound_model
    if key not in store.slots:
        forecaster: Forecaster = model.make_forecaster(store.get_state(key))
        return forecaster
    vector = store.get_vector(key)
    if isinstance(model, SequentialModel):
        forecaster = model.make_forecaster(
            ModelState.from_vector(model, vector[store.processor.model_offset :])
        )
    else:
        forecaster = model.make_forecaster(store.get_state(key))
    if isnan(forecaster.latest_time) and vector[KEY_LATEST_TIME] > -inf:
        forecaster.latest_time = vector[KEY_LATEST_TIME]
    forecaster.timezone = store.settings.timezone or forecaster.timezone
    if isnan(forecaster.interval):
        forecaster.interval = vector[KEY_TYPICAL_GAP] or store.settings.bucket or nan
    baseline = store.counter_baselines.get(key)
    if baseline and store.default_exposure and not store.settings.bucket:
        forecaster.exposure_per_second = store.default_exposure / baseline.interval
    return forecaster
