import numpy as np
import polars as pl
import pytest

import stream
from stream.engine.engine import Engine
from stream.engine.jit import executor, sharding
from stream.engine.options import Settings


@pytest.fixture
def shard_counts(monkeypatch):
    """Shard every batch, with small allocation buffers. Returns the number of shards of each batch."""
    counts, run = [], sharding.ShardedRun.run
    monkeypatch.setattr(executor, "MIN_SAMPLE_ROWS", 10)
    monkeypatch.setattr(executor, "MIN_SHARDED_SECONDS_PER_EVENT", 0.0)
    monkeypatch.setattr(executor, "MIN_SHARD_SECONDS", 1e-12)
    monkeypatch.setattr(sharding, "ALLOCATION_BUFFER_SIZE", 64)
    monkeypatch.setattr(
        sharding.ShardedRun,
        "run",
        lambda self, ranges, row: counts.append(len(ranges)) or run(self, ranges, row),
    )
    return counts


def make_events(seed, row_count=3000):
    """Skewed keys, invalid values, late events and jumps in time."""
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "key": rng.zipf(1.3, row_count).clip(max=60).astype(str),
            "time": np.cumsum(rng.choice([-1.0, 1.0, 2.0, 200.0], row_count, p=[0.1, 0.6, 0.29, 0.01])),
            "value": rng.choice([0.0, 1.0, 2.0, 40.0, -1.0], row_count, p=[0.3, 0.4, 0.26, 0.02, 0.02]),
        }
    )


@pytest.mark.parametrize("seed", range(3))
def test_sharded_run_matches_one_thread_with_a_growing_arena_silence_and_expiry(seed, shard_counts):
    model, events = stream.model("poisson", window=9), make_events(seed)
    options = {"silence": "90s", "expire": "400s", "rules": "above 4 with 80%", "max_keys": 40}
    reference, engine = (
        Engine(model, Settings.parse(threads=n, **options), compile=True) for n in (1, 2 + seed)
    )
    for batch in events.iter_slices(1000):
        expected, result = reference.process_batch(batch), engine.process_batch(batch)
        assert result.records.equals(expected.records)
        assert (result.rejections, result.expired_keys) == (expected.rejections, expected.expired_keys)
    assert max(shard_counts) == 2 + seed
    assert (engine.counts, engine.watermark) == (reference.counts, reference.watermark)
    assert min(engine.counts.late, engine.counts.expired, engine.counts.alerts) > 0
    assert engine.get_calibration_counts() == pytest.approx(reference.get_calibration_counts())
    assert all(engine.get_state(key) == reference.get_state(key) for key in reference.keys)


def test_sharded_run_matches_one_thread_with_fixed_size_states(shard_counts):
    model, events = stream.model("bernoulli"), make_events(0)
    expected, records = (
        Engine(model, Settings.parse(threads=n), compile=True).process_batch(events).records for n in (1, 3)
    )
    assert records.equals(expected)
    assert shard_counts == [3]


@pytest.mark.parametrize(
    ("row_slots", "shard_count", "expected"),
    [
        ([0, 1, 2, 3] * 5, 2, [(0, 2), (2, 4)]),
        ([0] * 6 + [1, 2, 3, 4, 5, 6], 2, [(0, 1), (1, 7)]),
        ([0, 0, -1, 0], 4, [(0, 1)]),
    ],
)
def test_split_slots_balances_rows(row_slots, shard_count, expected):
    assert sharding.split_slots(np.array(row_slots, np.int32), shard_count) == expected
