"""Labels give the same records and states on the compiled row loop as in Python."""

import numpy as np
import polars as pl
import pytest

import stream
from stream.engine.engine import Engine
from stream.engine.jit import encoded_labels
from stream.engine.options import Settings

FIELDS = "key,n,log_score,surprise,log_evidence,anomaly_score,alert,reason,firing,resolved"
ROW_COUNT = 3000


def make_events(label_count):
    """Skewed labels, with an invalid one, an incident, and a key that is idle for the middle third."""
    rng, rows = np.random.default_rng(label_count), np.arange(ROW_COUNT)
    codes = (rng.zipf(1.4, ROW_COUNT) - 1) % label_count
    codes[950:1100] = label_count - 1
    labels = np.where(rows % 701 == 3, "(unseen)", codes.astype(str))
    keys = rng.integers(0, np.where(rows // 1000 == 1, 2, 3))
    return pl.DataFrame({"key": keys.astype(str), "time": rows.astype(float), "value": labels})


@pytest.fixture
def outcomes(monkeypatch):
    """Whether each batch ran compiled."""
    outcomes, try_run = [], encoded_labels.EncodedBatch.try_run

    def record_outcome(*arguments):
        outcomes.append(try_run(*arguments))
        return outcomes[-1]

    monkeypatch.setattr(encoded_labels.EncodedBatch, "try_run", record_outcome)
    return outcomes


def assert_tiers_agree(model, batches, row_filter=None, **options):
    settings = Settings.parse(fields=None if row_filter else FIELDS, alert_rate=0.01, **options)
    compiled, interpreted = (Engine(model, settings, compile=mode) for mode in (True, False))
    compiled.row_filter = interpreted.row_filter = row_filter
    for events in batches:
        actual, expected = compiled.process_batch(events), interpreted.process_batch(events)
        assert actual.records.equals(expected.records)
        assert actual.rejections == expected.rejections
    assert compiled.counts == interpreted.counts
    for key in interpreted.keys:
        assert compiled.store.get_state(key) == interpreted.store.get_state(key)
    return compiled.counts


@pytest.mark.parametrize("row_filter", [None, "alerts", "final"])
@pytest.mark.parametrize(
    ("label_count", "prior", "options"),
    [
        (6, "jeffreys", {}),
        (300, "flat", {"expire": "500s", "mute": "100/200"}),
        (6, {"alpha": {"0": 0.5, "1": 4, "2": 1, "5": 0.25}}, {"accept_after": 20}),
        (80, {"alpha": {"3": 0.5, "1": 4}, "unseen": 3}, {"silence": "300s"}),
    ],
)
def test_encoded_labels_match_python(label_count, prior, options, row_filter, outcomes):
    batches = make_events(label_count).iter_slices(250)
    assert (
        assert_tiers_agree(stream.model("categorical", prior=prior), batches, row_filter, **options).alerts
        > 0
    )
    assert outcomes == [True] * 12


def test_encoded_labels_are_not_used_with_inexact_weights_or_at_the_label_limit(outcomes):
    first, second, third = make_events(6).iter_slices(1000)
    assert_tiers_agree(stream.model("categorical"), [first, second.with_columns(weight=0.3), third])
    assert_tiers_agree(stream.model("categorical", max_labels=4), [first])
    assert outcomes == [True, False, False, False]


def test_python_continues_from_a_decoded_state_with_many_labels(outcomes):
    first, second = make_events(300).iter_slices(1500)
    assert_tiers_agree(stream.model("categorical"), [first, second.head(300).with_columns(weight=0.3)])
    assert outcomes == [True, False]
