from collections import defaultdict
from itertools import chain

import polars as pl
import pytest

import stream
from tests.spark.cases import CASES, make_events
from tests.spark.cluster import assert_records_equal, read_files, run_stream, to_spark, write_files

EVENTS = make_events()


class FakeGroupState:
    """A bucket's state between micro-batches, as Spark presents it."""

    exists = False

    def update(self, state):
        self.exists, self.get = True, state


def run_in_process(spark, model, options, batch_rows=10):
    """What the stateful step sends over three micro-batches. It needs no query, which takes seconds."""
    from stream.spark import api, streaming

    frame = to_spark(spark, EVENTS[:1])
    _, plan = api._build_plan(frame, model, None, False, None, dict(options))
    states, outputs = defaultdict(FakeGroupState), []
    for table in EVENTS.select(plan.reader.selected_columns).iter_slices(30):
        buckets = streaming.HashBucketProcessor(plan, 3, batch_rows)
        tasks = (
            streaming.encode_payloads(plan, 3, part.iter_slices(4))
            for part in table.reverse().iter_slices(10)
        )
        payloads = pl.concat(chain.from_iterable(tasks))
        for group, rows in payloads.partition_by("bucket", as_dict=True).items():
            outputs += buckets.process_bucket(
                group, [rows[:1].to_pandas(), rows[1:].to_pandas()], states[group]
            )
    return outputs


def decode_records(outputs):
    return pl.concat(pl.read_ipc_stream(payload) for rows in outputs for payload in rows["payload"].dropna())


@pytest.mark.parametrize("name", CASES)
def test_hash_bucket_resumes_every_model(spark, name, tmp_path):
    model, options = CASES[name]
    expected = stream.replay(EVENTS, model, state=tmp_path / "state", **options)
    assert_records_equal(decode_records(run_in_process(spark, model, options)), expected)


def test_hash_bucket_flushes_large_output(spark, monkeypatch):
    monkeypatch.setattr("stream.spark.streaming.BYTES_PER_PADDING_ROW", 1)
    monkeypatch.setattr("stream.spark.arrow.OUTPUT_BATCH_BYTES", 600)
    model, options = CASES["normal"]
    outputs = run_in_process(spark, model, options, batch_rows=10)
    assert all(len(rows) > 10 for rows in outputs)
    assert_records_equal(decode_records(outputs), stream.replay(EVENTS, model, **options))


@pytest.mark.parametrize("name", ["auto", "window"])
def test_streaming_query_matches_local_replay(stream_spark, spark, name, tmp_path):
    model, options = CASES[name]
    write_files(tmp_path / "events", EVENTS.iter_slices(45))
    records = stream_spark.replay(read_files(spark, tmp_path / "events"), model, hash_buckets=3, **options)
    assert_records_equal(run_stream(records, tmp_path), stream.replay(EVENTS, model, **options))


def test_checkpoint_rejects_changed_options_and_stays_usable(stream_spark, spark, tmp_path):
    def run(model="poisson", hash_buckets=1):
        source = read_files(spark, tmp_path / "events")
        records = stream_spark.replay(source, model, order="seq", hash_buckets=hash_buckets, **options)
        return run_stream(records, tmp_path)

    options = {"value": "count", "key": "host"}
    # With 1,000 buckets, the second micro-batch meets only a bucket that has no state to compare with.
    first, second = EVENTS[:45], EVENTS[45:].filter(host="host-1")
    write_files(tmp_path / "events", [first])
    run()
    write_files(tmp_path / "events", [second], first=1)
    with pytest.raises(Exception, match="checkpoint was made with hash_buckets=1, not 1000"):
        run(hash_buckets=1000)
    with pytest.raises(Exception, match="checkpoint was made with half_life=None, not "):
        run(stream.model("poisson", half_life=50))
    assert_records_equal(run(), stream.replay(pl.concat([first, second]), "poisson", **options))


def test_key_hash_is_stable(stream_spark):
    from stream.spark.reader import _hash_keys

    keys = pl.DataFrame({"key": ["123456789", None]})
    assert _hash_keys(keys).tolist() == [0xCBF43926 >> 1, 0]  # the check value of CRC-32
    assert _hash_keys(pl.DataFrame({"key": [123456789]})).tolist() == [0xCBF43926 >> 1]
