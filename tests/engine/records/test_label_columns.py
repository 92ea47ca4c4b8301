"""Tables of records by label agree with the records of `Monitor`."""

import io
import json

import numpy as np
import polars as pl
import pytest

import stream
from stream.engine.engine import Engine
from stream.engine.options import Settings
from stream.engine.records.label_columns import LabelEntries
from stream.io.label_json import MAX_ROW_WISE_ROWS
from stream.io.writers import write_json_lines

SPECIAL_LABELS = ['say "hi"', "back\\slash", "two\nlines\x01", "é😀", '"},{"label":', "{}"]


def make_events(labels, row_count):
    rng = np.random.default_rng(0)
    values = [labels[index] for index in rng.integers(0, len(labels), row_count)]
    return pl.DataFrame(
        {
            "key": rng.choice(["a", 'b"}'], row_count),
            "value": values,
            "weight": rng.choice([0, 1, 1, 2.5], row_count),
        }
    )


def round_trip_json(records):
    text = io.BytesIO()
    write_json_lines(records, text)
    return [json.loads(line) for line in text.getvalue().splitlines()]


@pytest.mark.parametrize(
    ("options", "fields"),
    [
        ({}, "default,forecast,info_gain,posterior.median,predictive.median"),
        ({"half_life": 9}, "default"),
        ({"window": 9}, "n,posterior.high,posterior.params.unseen,predictive.params"),
        ({"prior": {"labels": SPECIAL_LABELS}}, "posterior,predictive.sd"),
        ({"prior": {"alpha": {"listed": 3}, "unseen": 1e-9}}, "default"),
        ({"changepoints": True}, "posterior.mean,predictive.high"),
    ],
)
def test_label_records_agree_with_monitor(options, fields):
    model, events = stream.model("categorical", **options), make_events(SPECIAL_LABELS, MAX_ROW_WISE_ROWS + 9)
    monitor = stream.Monitor(model, fields=fields)
    expected = [monitor.observe(**event).to_dict() for event in events.iter_rows(named=True)]
    records = Engine(model, Settings.parse(fields=fields), compile=False).process_batch(events).records
    assert round_trip_json(records) == expected
    assert round_trip_json(records[:9]) == expected[:9]


def test_compiled_label_summaries_agree_with_monitor():
    model, events = stream.model("categorical"), make_events([f"/page/{index}" for index in range(90)], 400)
    monitor = stream.Monitor(model)
    *_, last = (monitor.observe(**event) for event in events.iter_rows(named=True))
    assert round_trip_json(Engine(model, compile=True).process_batch(events).records[-1:]) == [last.to_dict()]


def test_empty_records_have_the_schema_of_label_records():
    engine = Engine(stream.model("categorical"))
    assert engine.make_empty_records().schema == engine.process_batch(make_events("ab", 3)).records.schema


@pytest.mark.parametrize("selection", ["final", "alerts_only"])
def test_replay_summarizes_a_number_of_labels_that_is_linear_in_the_rows(selection, monkeypatch):
    entry_counts, initialize = [], LabelEntries.__init__

    def count_entries(entries, dicts):
        entry_counts.append(sum(map(len, dicts)))
        initialize(entries, dicts)

    monkeypatch.setattr(LabelEntries, "__init__", count_entries)
    labels = [f"/page/{index}" for index in range(1500)]
    stream.replay(labels, "categorical", fields="n,posterior.mean,posterior.params", **{selection: True})
    assert sum(entry_counts) < 5 * len(labels)  # summarizing every record would take 750 times as many


@pytest.mark.parametrize("name", ["categorical", "poisson"])
def test_row_filter_selects_the_same_records_as_filtering_afterwards(name):
    rng = np.random.default_rng(0)
    events = pl.DataFrame(
        {
            "key": rng.choice(list("aaaabbbcd"), 600),
            "time": np.cumsum(rng.choice([1.0, 2.0, 100.0], 600, p=[0.7, 0.28, 0.02])),
            "value": rng.choice([3, 4, 5, 60], 600, p=[0.33, 0.33, 0.33, 0.01]),
        }
    )
    options = {
        "key": "key",
        "time": "time",
        "silence": "20s",
        "alert_rate": 0.02,
        "fields": "default,resolved",
    }
    records = stream.replay(events, name, **options)
    alerts = stream.replay(events, name, alerts_only=True, **options)
    assert alerts.equals(records.filter(pl.col("alert") | pl.col("resolved").is_not_null()))
    assert alerts["reason"].drop_nulls().n_unique() > 1
    expected = records.drop_nulls("value").filter(pl.col("key").is_last_distinct())
    assert stream.replay(events, name, final=True, **options).equals(expected)


def test_episodes_filter_adds_first_records_and_the_latest_time():
    engine = Engine(stream.model("categorical"), compile=False)
    engine.row_filter = "episodes"
    times = [1.0, 2.0, 3.0, 6.0, 4.0, 5.0]
    events = pl.DataFrame({"key": list("aabbab"), "time": times, "value": ["GET"] * 6})
    assert engine.process_batch(events).records["time"].to_list() == [1.0, 3.0, 6.0]
