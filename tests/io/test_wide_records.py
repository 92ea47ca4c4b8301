"""Records that grow with the labels or components come in tables of a bounded size."""

import polars as pl
import pytest

import stream
from stream.engine.engine import Engine
from stream.io import pipeline
from stream.io.replay import ReplayRun


def test_pipeline_bounds_table_size_as_labels_grow(monkeypatch):
    monkeypatch.setattr(pipeline, "CHUNK_BYTES", 1 << 18)
    model, events = stream.model("categorical"), pl.DataFrame({"value": [f"{n % 99}" for n in range(400)]})
    input_options, settings = pipeline.split_options({"fields": "n,predictive"})
    tables = list(ReplayRun(events, input_options, pipeline.Pipeline(model, settings)))
    sizes = [table.estimated_size() for table in tables]
    assert max(sizes) < 4 * pipeline.CHUNK_BYTES < sum(sizes)
    assert pl.concat(tables).equals(Engine(model, settings).process_batch(events).records)


def test_pipeline_reports_each_bad_row_once_and_raises_first(tmp_path, caplog):
    rows = ["1,2"] * 200
    rows[10], rows[99], rows[150], rows[160] = "1,", "1,0.5", "1,x", "-1,1"
    (log := tmp_path / "counts.csv").write_text("\n".join(["a,b", *rows, ""]))
    options = {"value": ["a", "b"], "fields": "n"}
    with pytest.raises(stream.InvalidObservation, match="line 101"):
        stream.replay(log, "multinomial", **options)
    assert stream.replay(log, "multinomial", skip_bad=True, **options)["n"].to_list() == list(range(1, 197))
    assert "1 missing (skipped), 3 bad (skipped)" in caplog.text


@pytest.mark.parametrize("key", ["key", None])
def test_replay_final_returns_last_accepted_records(key):
    events = pl.DataFrame({"key": list("abc" * 40), "value": [*"wxyz" * 29, "w", "x", "y", "(unseen)"]})
    options = {"value": "value", "key": key, "skip_bad": True, "fields": "key,value,n,posterior.mean"}
    all_records = stream.replay(events, "categorical", **options)
    assert stream.replay(events, "categorical", final=True, **options).equals(
        all_records.tail(3 if key else 1)
    )
