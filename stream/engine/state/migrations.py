"""Reads state format 1, which stored no schema. The layouts here are those of release 0.2.0, and never change.

A model converts its own part of a vector in `migrate_v1_state`. The other parts are mapped by block name, after
which an alert policy may read the old blocks in a `migrate_v1_state` of its own.
"""

from math import nan
from typing import Any

import msgspec

from stream.core.event import Key
from stream.core.model import InPlaceModel
from stream.core.schema import StateSchema
from stream.engine.state.key_table import CounterBaseline, OpenBucket
from stream.engine.state.saved_state import SavedKeyTable, SavedState
from stream.engine.state.timeline import Timeline

V1_HEADER = StateSchema(event_count=1, log_evidence=1, latest_time=1)
V1_ACTIVITY = StateSchema(last_seen_time=1, firing_rules=1)
V1_GLOBAL_COUNTERS = StateSchema(
    calibration=22,
    event_count=1,
    unscored_count=1,
    late_count=1,
    alert_count=1,
    expired_count=1,
    key_limit_rejection_count=1,
    watermark=1,
)

_CUSUM_BLOCKS = {"cusum_up": 1, "cusum_down": 1, "cusum_spread": 1, "cooldown_remaining": 1}
V1_UNORDERED_POLICY = StateSchema(**_CUSUM_BLOCKS, is_changing=1)
V1_MODEL_BASED_POLICY = StateSchema(**_CUSUM_BLOCKS, is_changing=1, run_value=1, run_length=1)
V1_ADAPTIVE_POLICY = StateSchema(
    **_CUSUM_BLOCKS,
    budget_used=1,
    central_run_length=1,
    run_value=1,
    run_length=1,
    longest_run_length=1,
    autocorrelation=5,
    control_charts=110,
)


class PreprocessorStateV1(msgspec.Struct, rename={"last_seen_times": "heard"}):
    counter: dict[Key, tuple[float | None, float, float]] = {}
    """The time of each key's last reading, and its totals of the value and of the trials."""

    last_seen_times: dict[Key, tuple[float]] = {}
    """Under `expire`, the watermark at that reading."""

    bucket: dict[Key, tuple[float, float, float]] = {}
    """The index of each key's open bucket, and its sums of the value and of the trials."""


_V1_STORED_NAMES = {
    "global_counters": "totals",
    "values": "cells",
    "activity": "marks",
    "preprocessor_state": "carried",
    "metadata": "extra",
}


class SavedStateV1(msgspec.Struct, rename=_V1_STORED_NAMES):
    model: dict[str, Any]
    dimensions: tuple[int, int]
    global_counters: list[float]
    keys: list[Key]
    values: memoryview
    sizes: memoryview
    objects: list[tuple[int, Any]]
    activity: memoryview
    rules: list[str]
    counter: bool
    bucket: float
    preprocessor_state: PreprocessorStateV1
    metadata: dict[str, Any]


def decode_v1_body(body: memoryview) -> SavedState:
    """The same data in today's structure. The schema of `state` depends on the model: see `get_v1_state_schema`."""
    old = msgspec.msgpack.decode(body, type=SavedStateV1)
    baselines = {}
    for key, (optional_time, value, trials) in old.preprocessor_state.counter.items():
        time = nan if optional_time is None else optional_time
        baselines[key] = CounterBaseline(
            value, trials, time, *old.preprocessor_state.last_seen_times.get(key, (time,))
        )
    buckets = {key: OpenBucket(*numbers) for key, numbers in old.preprocessor_state.bucket.items()}
    if old.model.get("model") == "auto":  # it took no trials, although buckets counted them
        buckets = {key: OpenBucket(bucket.index, bucket.value, nan) for key, bucket in buckets.items()}
    return SavedState(
        version=1,
        model=old.model,
        dimensions=old.dimensions,
        counter=old.counter,
        bucket=old.bucket,
        aggregate="sum",
        bucket_timezone="UTC",
        rules=old.rules,
        schemas={"activity": V1_ACTIVITY.encode(), "global_counters": V1_GLOBAL_COUNTERS.encode()},
        global_counters=old.global_counters,
        table=SavedKeyTable(old.keys, old.values, old.sizes, old.objects, old.activity, baselines, buckets),
        timeline=Timeline(),
        checkpoint=None,
        metadata=old.metadata,
    )


def get_v1_state_schema(model: InPlaceModel) -> StateSchema:
    """The layout of a key's state vector under this model."""
    if model.options["model"] == "auto":
        policy = V1_ADAPTIVE_POLICY
    else:
        policy = V1_UNORDERED_POLICY if model.traits.takes in ("vector", "label") else V1_MODEL_BASED_POLICY
    return StateSchema(header=V1_HEADER, alert_policy=policy, model=StateSchema(state=model.v1_state_size))
