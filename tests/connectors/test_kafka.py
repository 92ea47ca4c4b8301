import json
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from stream.connectors.factory import open_sink
from stream.connectors.kafka import merging
from stream.connectors.kafka.assignment import PartitionAssignment
from stream.connectors.kafka.client import KafkaClientFactory
from stream.connectors.retry import TransientError
from stream.connectors.sink import SinkMessage
from stream.core.errors import StateError, UsageError
from tests.connectors.harness import (
    FREQUENT_CHECKPOINTS,
    EventProducer,
    WatchProcess,
    append_text,
    deduplicate_records,
    find_free_port,
    kill_repeatedly,
    open_reader,
    read_json_lines,
    replay_records,
    sort_by_key,
)
from tests.connectors.servers import KafkaMockCluster


@pytest.fixture(scope="module")
def kafka():
    return KafkaMockCluster()


def test_kafka_source_decodes_nested_json_reports_bad_messages_and_resumes(kafka):
    url, metadata, columns = (
        kafka.create_topic_url("nested"),
        {},
        {"value": "request.duration", "key": "@key"},
    )
    good_events = json.dumps({"request": {"duration": 1.5}})
    kafka.publish(
        "nested", good_events, b"\xff{", None, "[" * 100_000, "[1]", good_events, key="a", partition=2
    )
    with open_reader(url, metadata, **columns) as reader:
        assert reader.read_events(2) == [{"key": "a", "value": 1.5}] * 2
    assert [reason.split(":")[0] for reason, _ in reader.bad_rows] == [
        "partition 2, offset 1",
        "partition 2, offset 3",
        "partition 2, offset 4, column 'request.duration'",
    ]
    assert reader.bad_rows[0][1] == b"\xff{"
    kafka.publish("nested", 7, key="b")
    with open_reader(url.replace("127.0.0.1", "localhost"), metadata, **columns) as reader:
        assert reader.read_events(1) == [{"key": "b", "value": 7}]


def test_kafka_source_keeps_offsets_when_value_field_is_unknown(kafka, tmp_path):
    kafka.publish("typo", 99, *(json.dumps({"value": n}) for n in range(3)), partition=0)
    arguments = [kafka.create_topic_url("typo"), "--model", "normal", "--state", "state", "--value"]
    with WatchProcess(tmp_path, *arguments, "valeu", prelude=FREQUENT_CHECKPOINTS) as process:
        process.wait_until(lambda: "no column 'valeu'" in process.log)
        assert process.stop() == 2
    with WatchProcess(tmp_path, *arguments, "value") as process:
        assert [process.read_record()["value"] for _ in range(4)] == [99, 0, 1, 2]


def test_kafka_source_merges_backlog_by_broker_timestamp(kafka, monkeypatch):
    monkeypatch.setattr("stream.connectors.kafka.source.MAX_BUFFERED_MESSAGES", 20)
    url, start = kafka.create_topic_url("backlog"), 1_700_000_000
    for partition in range(3):
        for first in range(partition, 600, 60):
            for n in range(first, first + 60, 3):
                kafka.producer.produce("backlog", str(n), partition=partition, timestamp=(start + n) * 1000)
            kafka.producer.flush()
    options = {"fetch.max.bytes": 1000, "message.max.bytes": 1000, "max.partition.fetch.bytes": 100}
    with open_reader(url, options=options, silence="1h", batch_rows=25) as reader:
        events = reader.read_events(600)
    assert [(e["value"], e["time"].timestamp() - start) for e in events] == [(n, n) for n in range(600)]
    assert max(batch.events.height for result in reader.results for batch in result.batches) <= 25
    assert max(result.lag for result in reader.results if result.batches) > 100


def test_pop_ready_messages_times_out_stalled_partition():
    live, stalled = (
        merging.PartitionBuffer(0, 0, 1, 1, 5, [(5, 0, 0, "message")]),
        merging.PartitionBuffer(1, 0, 0, 9),
    )
    assert merging.pop_ready_messages([live, stalled], merging.IDLE_PARTITION_TIMEOUT_SECONDS / 2, 100) == []
    assert merging.pop_ready_messages([live, stalled], merging.IDLE_PARTITION_TIMEOUT_SECONDS / 2, 100) == [
        (5, 0, 0, "message")
    ]


@pytest.mark.parametrize(
    ("partitioner", "producers"), [("murmur2", "murmur2"), ("crc32", "consistent"), ("fnv1a", "fnv1a")]
)
def test_kafka_source_assigns_each_key_to_one_consumer(partitioner, producers):
    kafka, keys = KafkaMockCluster(partitioner=producers), [f"key {n}" for n in range(40)]
    url = kafka.create_topic_url("shared")
    for key in keys:
        kafka.producer.produce("shared", "1", key)
    for partition in range(4):
        kafka.publish("shared", 2, key="everywhere", partition=partition)
    processed, rejected = [], []
    for partitions in ("0-1", "2,3"):
        with open_reader(url, key="@key", partitions=partitions, partitioner=partitioner) as reader:
            processed.append({event["key"] for event in reader.read_events(1)})
            rejected += reader.bad_rows
    assert processed[0] | processed[1] == {*keys, "everywhere"}
    assert not processed[0] & processed[1]
    assert len(rejected) == 2
    assert all("'everywhere' belongs to partition" in reason for reason, _ in rejected)


def test_kafka_source_rejects_state_of_other_partitions_or_cluster(kafka):
    url, metadata = kafka.create_topic_url("owned"), {}
    assignment = {"key": "host", "partitions": "0", "partitioner": "crc32"}
    with open_reader(url, metadata, **assignment) as reader:
        reader.read_events()
    for other in (
        {"key": "host"},
        assignment | {"partitions": "0,1"},
        assignment | {"partitioner": "murmur2"},
    ):
        with (
            pytest.raises(StateError, match=r"assigned partitions \[0\]"),
            open_reader(url, metadata, **other),
        ):
            pass
    other_cluster = KafkaMockCluster()
    with (
        pytest.raises(StateError, match="another cluster"),
        open_reader(other_cluster.create_topic_url("owned"), metadata, **assignment) as reader,
    ):
        reader.read_events()
    metadata["positions"]["kafka:owned"]["ownership"]["of"] = 2
    with (
        pytest.raises(StateError, match="4 partitions, not 2"),
        open_reader(url, metadata, **assignment) as reader,
    ):
        reader.read_events()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("0", None, True), "partitioner"),
        (("0", "crc32", False), "requires key"),
        (("3-1", "", True), "must be a list"),
    ],
)
def test_partition_assignment_rejects_invalid_options(arguments, message):
    with pytest.raises(UsageError, match=message):
        PartitionAssignment(None, *arguments)


def test_kafka_source_reports_out_of_range_offsets(kafka, caplog):
    url, metadata = kafka.create_topic_url("expiring"), {}
    with open_reader(url, metadata) as reader:
        reader.read_events()
    for n in range(16):  # the mock keeps 5 MB
        kafka.publish("expiring", f"{n}" + " " * 500_000, partition=0)
    with open_reader(url, metadata) as reader:
        values = reader.read_values(1)
    assert values == list(range(16 - len(values), 16))
    assert f"{16 - len(values)} messages expired" in caplog.text
    metadata["positions"]["kafka:expiring"]["offsets"]["0"] = 99
    with pytest.raises(StateError, match="recreated"), open_reader(url, metadata) as reader:
        reader.read_events(1)


def test_kafka_source_applies_latest_once_and_commits_to_group(kafka):
    url, metadata, options = (
        kafka.create_topic_url("latest"),
        {},
        {"auto.offset.reset": "latest", "group.id": "shown"},
    )
    kafka.publish("latest", 1, partition=0)
    with open_reader(url, metadata, options=options) as reader:
        assert reader.read_values() == []
    kafka.publish("latest", 2, partition=0)
    with open_reader(url, metadata, options=options) as reader:
        assert reader.read_values(1) == [2]
        reader.source.commit_position(metadata["positions"]["kafka:latest"])
    with closing(kafka.create_consumer("shown")) as consumer:
        assert consumer.committed([TopicPartition("latest", 0)], 10)[0].offset == 2


def test_kafka_source_rejects_only_message_with_future_timestamp(kafka, tmp_path):
    for value, timestamp in enumerate((1.7e12, 1.7e18, 1.7e12 + 2000, 1.7e12 + 1000)):
        kafka.publish("timestamps", value, partition=0, timestamp=int(timestamp))
    with WatchProcess(
        tmp_path, kafka.create_topic_url("timestamps"), "--model", "normal", "--half-life", "1h"
    ) as process:
        process.wait_until(lambda: "in the future" in process.log)
        assert process.log.count("skipped") == 1
        assert [process.read_record()["time"][17:19] for _ in range(3)] == ["20", "22", "21"]


def test_kafka_source_loses_no_message_when_pause_fails(kafka, monkeypatch):
    kafka.publish("pausing", 1, 2, partition=0)
    with open_reader(kafka.create_topic_url("pausing")) as reader:
        throttle, failures = (
            reader.source._apply_backpressure,
            [KafkaException(KafkaError(KafkaError._TIMED_OUT))],
        )

        def fail_once():
            if failures and reader.source._partitions[0].fetch_offset:
                raise failures.pop()
            throttle()

        monkeypatch.setattr(reader.source, "_apply_backpressure", fail_once)
        assert (reader.read_values(2), failures) == ([1, 2], [])


def test_kafka_sink_raises_transient_error_without_brokers(monkeypatch):
    monkeypatch.setattr("stream.connectors.kafka.sink.REQUEST_TIMEOUT_SECONDS", 0.3)
    with (
        closing(open_sink(f"kafka://127.0.0.1:{find_free_port()}/out", {})) as sink,
        pytest.raises(TransientError),
    ):
        sink.send([SinkMessage("1", None, b"{}")])


def test_kafka_source_names_missing_client_library(kafka, monkeypatch):
    url = kafka.create_topic_url("any")
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    with pytest.raises(UsageError, match="pip install confluent-kafka"), open_reader(url):
        pass


def test_kafka_source_and_sink_survive_kills(kafka, tmp_path):
    producer = EventProducer(lambda key, text: kafka.producer.produce("events", text, key))
    records = kill_repeatedly(
        tmp_path, [kafka.create_topic_url("events"), "--sink", kafka.create_topic_url("records")], producer
    )
    sent = kafka.read_messages("records")
    assert (
        sort_by_key(records)
        == sort_by_key(replay_records(producer.good_events))
        == sort_by_key(deduplicate_records(m.value() for m in sent))
    )
    body = json.loads(sent[0].value())
    assert (sent[0].key(), sent[0].headers()) == (body["key"].encode(), [("id", body["id"].encode())])


@pytest.mark.parametrize(("partitioner", "producer_name"), [("murmur2", "murmur2"), ("crc32", "consistent")])
def test_kafka_source_hashes_binary_keys_as_bytes(partitioner, producer_name):
    kafka = KafkaMockCluster(partitioner=producer_name)
    url, values = kafka.create_topic_url("binary"), []
    for number in range(128, 168):
        kafka.publish("binary", number, key=number.to_bytes(4))
    for partitions in ("0-1", "2-3"):
        with open_reader(url, key="@key", partitions=partitions, partitioner=partitioner) as reader:
            values += reader.read_values(1)
            assert reader.bad_rows == []
    assert sorted(values) == list(range(128, 168))


def test_kafka_source_combines_message_key_with_value_columns():
    kafka, keys = KafkaMockCluster(partitioner="murmur2"), set()
    url = kafka.create_topic_url("wide")
    for host in "abcdef":
        kafka.publish("wide", '{"cpu": 1, "disk": 2}', key=host)
    for partitions in ("0-1", "2-3"):
        with open_reader(
            url, key="@key", value="cpu,disk", partitions=partitions, partitioner="murmur2"
        ) as reader:
            keys |= {event["key"] for event in reader.read_events(1)}
            assert reader.bad_rows == []
    assert keys == {f"{host}/{column}" for host in "abcdef" for column in ("cpu", "disk")}


@pytest.mark.parametrize("key", [None, "@key", "host"])
def test_kafka_source_does_not_count_tombstones(kafka, key):
    url = kafka.create_topic_url(topic := f"tombstones-{key}".replace("@", ""))
    kafka.publish(topic, '{"host": "a"}', None, None, '{"host": "a"}', key="a", partition=0)
    with open_reader(url, model="poisson", bucket="1m", key=key) as reader:
        assert reader.read_values(2) == [1, 1]
    assert sum(batch.missing_count for result in reader.results for batch in result.batches) == 2


def test_kafka_source_names_schema_registry_framing(kafka):
    url, framed = kafka.create_topic_url("framed"), b"\0" + (1337).to_bytes(4) + b'{"value": 1}'
    kafka.publish("framed", framed, 2, partition=0)
    with open_reader(url) as reader:
        assert reader.read_values(1) == [2]
    ((reason, payload),) = reader.bad_rows
    assert ("offset 0: the message has Schema Registry framing (schema id 1337)" in reason, payload) == (
        True,
        framed,
    )


def test_kafka_sink_sends_oversized_record_to_dead_letters(kafka, tmp_path):
    append_text(tmp_path / "log", f"key,value\na,1\n{'x' * 2000},2\na,3\n")
    arguments = ["log", "--model", "normal", "--key", "key", "--fields", "key,value", "--dead-letters", "bad"]
    arguments += ["--sink", kafka.create_topic_url("limited"), "--sink-option", "message.max.bytes=1000"]
    with WatchProcess(tmp_path, *arguments) as process:
        process.wait_until(lambda: read_json_lines(tmp_path / "bad"))
        assert process.stop() == 0
    assert [json.loads(message.value())["value"] for message in kafka.read_messages("limited")] == [1, 3]
    (dead_letter,) = read_json_lines(tmp_path / "bad")
    assert "too large" in dead_letter["reason"] and json.loads(dead_letter["text"])["value"] == 2


def test_kafka_sink_isolates_record_when_broker_rejects_its_batch(monkeypatch):
    """The mock cluster has no size limit. This producer applies a broker's, which is for a whole batch."""
    batch, stored = [], []

    def flush(timeout):
        is_too_large = sum(len(body) for body, _ in batch) > 10
        for body, on_delivery in batch:
            stored.extend([] if is_too_large else [body])
            on_delivery(KafkaError(KafkaError.MSG_SIZE_TOO_LARGE) if is_too_large else None, None)
        batch.clear()
        return 0

    def produce(topic, body, key, headers, on_delivery):
        batch.append((body, on_delivery))

    monkeypatch.setattr(
        KafkaClientFactory, "create_client", lambda *_: SimpleNamespace(produce=produce, flush=flush)
    )
    messages = [SinkMessage(str(index), None, body) for index, body in enumerate((b"a", b"x" * 11, b"b"))]
    rejected = open_sink("kafka://127.0.0.1:1/out", {}).send(messages)
    assert ([message for message, _ in rejected], stored) == ([messages[1]], [b"a", b"b"])
