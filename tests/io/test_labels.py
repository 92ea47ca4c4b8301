"""Labels, from each kind of input to the record and the saved state."""

import io
import json
import pickle

import pandas as pd
import polars as pl
import pytest

import stream
from stream.cli import main
from stream.core.labels import format_series_key
from stream.engine.engine import Engine
from stream.engine.options import Settings

LABELS = [{"host": "a", "az": "x"}, {"host": 'b"', "az": "y"}, {"az": "x", "host": "a"}]
KEYS = ['{az="x",host="a"}', r'{az="y",host="b\""}', '{az="x",host="a"}']
EVENTS = [{"value": float(index), "labels": labels} for index, labels in enumerate(LABELS)]


def replay_rows(source, fields="key,labels", model="normal", **options):
    return stream.replay(source, model, fields=fields, **options).rows()


@pytest.mark.parametrize(
    "convert",
    [
        list,
        pl.DataFrame,
        pl.LazyFrame,
        pd.DataFrame,
        lambda events: pl.DataFrame(events, schema_overrides={"labels": pl.Map(pl.String, pl.String)}),
        lambda events: io.BytesIO("\n".join(map(json.dumps, events)).encode()),
    ],
)
def test_label_objects_determine_key(convert):
    assert replay_rows(convert(EVENTS), labels="labels") == list(zip(KEYS, LABELS, strict=True))


def test_key_columns_and_label_columns_become_labels():
    table = pl.DataFrame({"host": ["a", None], "port": [80, 81], "az": ["x", ""], "value": 1.0, "cpu": 2.0})
    assert replay_rows(table, key="host,port") == [
        ("a/80", {"host": "a", "port": "80"}),
        ("/81", {"port": "81"}),
    ]
    assert replay_rows(table, key="port", labels="az") == [
        ("80", {"port": "80", "az": "x"}),
        ("81", {"port": "81"}),
    ]
    assert replay_rows(table, key="host", fields="labels") == [({"host": "a"},), (None,)]
    assert replay_rows(table[:1], key="host", value="value,cpu")[1] == (
        "a/cpu",
        {"host": "a", "metric": "cpu"},
    )
    assert replay_rows(table) == [(None, None)] * 2


@pytest.mark.parametrize(
    "labels",
    [
        {"a": [1]},
        {"a": {"b": 1}},
        {"": "x"},
        [1],
        dict.fromkeys(map(str, range(65)), "x"),
        {"a": "x" * 20_000},
    ],
)
def test_invalid_labels_reject_only_their_event(labels):
    with pytest.raises(stream.InvalidObservation, match="labels must"):
        stream.Monitor("normal").observe(1.0, labels=labels)
    events = [{"value": 1.0, "labels": labels}, *EVENTS]
    with pytest.raises(stream.DataError, match=r"row 1, column 'labels'.*labels must"):
        replay_rows(events, labels="labels")
    assert replay_rows(events, "key", labels="labels", skip_bad=True) == [(key,) for key in KEYS]


def test_format_series_key_distinguishes_lookalike_labels():
    label_sets = [{"a": "1", "b": "2"}, {"a": '1",b="2'}, {'a="1",b': "2"}, {"__name__": '{a="1",b="2"}'}]
    assert len(set(map(format_series_key, label_sets))) == 4


@pytest.mark.parametrize(
    ("options", "reasons"),
    [
        ({"silence": "10s", "expire": "20s"}, {None, "silent"}),
        ({"bucket": "30s"}, {None}),
        ({"counter": True}, {None}),
    ],
)
def test_derived_records_have_labels(options, reasons):
    table = pl.DataFrame({"host": ["a", "a", *"b" * 8], "t": range(0, 50, 5), "value": range(10)})
    rows = replay_rows(
        table, "key,labels,reason", "poisson", key="host", time="t", alert_rate=1e-9, **options
    )
    assert {key for key, _, _ in rows} == {"a", "b"} and {reason for *_, reason in rows} >= reasons
    assert [labels for _, labels, _ in rows] == [{"host": key} for key, _, _ in rows]


def test_saved_state_keeps_labels(tmp_path):
    stream.replay(EVENTS, "normal", labels="labels", state=tmp_path / "state")
    rows = replay_rows([], state=tmp_path / "state", final=True)
    assert rows == list(zip(KEYS[:2], LABELS[:2], strict=True))
    assert stream.load(tmp_path / "state").observe(1.0, KEYS[1]).labels == LABELS[1]


def test_engine_keeps_labels_of_latest_accepted_event_until_key_is_gone():
    engine = Engine(stream.model("poisson"), Settings.parse(expire="10s"))
    labels = ['{"v":"1"}', '{"v":"2"}', None, '{"v":"3"}', '{"v":"4"}', '{"v":"5"}']
    events = pl.DataFrame(
        {"key": list("aaaabc"), "value": [1.0, 1, 1, -1, -1, 1], "time": 0.0, "labels": labels}
    )
    engine.process_batch(events)
    assert list(map(engine.get_labels, "abc")) == [{"v": "2"}, {}, {"v": "5"}]
    engine.delete_keys(["c"])
    assert (engine.has_labels("a"), engine.has_labels("c")) == (True, False)
    engine.tick(11.0)
    assert not engine.has_any_labels


def test_monitor_records_have_labels():
    monitor = stream.Monitor("normal", silence="10s", expire="20s")
    assert "labels" not in monitor.observe(1.0, time=0).to_dict()
    records = [monitor.observe(**event, time=0) for event in EVENTS]
    assert [(record.key, record.to_dict()["labels"]) for record in records] == list(
        zip(KEYS, LABELS, strict=True)
    )
    assert pickle.loads(pickle.dumps(monitor)).observe(1.0, KEYS[0], time=0).labels == LABELS[0]
    assert {alert.key: alert.labels for alert in monitor.tick(30)}[KEYS[1]] == LABELS[1]
    assert monitor.observe(1.0, KEYS[1], time=31).labels is None


@pytest.mark.parametrize("model", ["normal", "categorical"])
@pytest.mark.parametrize("repeats", [1, 200])
def test_replay_command_writes_labels_in_each_format(tmp_path, model, repeats):
    (log := tmp_path / "log.csv").write_text("host,value\n" + "a,1\n" * repeats)
    for suffix in ("jsonl", "csv", "parquet"):
        options = ["--model", model, "--key", "host", "--fields", "default,labels", "-q"]
        assert main(["replay", str(log), *options, "-o", str(tmp_path / f"out.{suffix}")]) == 0
    expected = {"host": "a"}
    assert json.loads((tmp_path / "out.jsonl").read_text().splitlines()[-1])["labels"] == expected
    assert json.loads(pl.read_csv(tmp_path / "out.csv")["labels"][0]) == expected
    assert pl.read_parquet(tmp_path / "out.parquet")["labels"].to_list()[0] == expected
