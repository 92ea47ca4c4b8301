from contextlib import closing

import pytest

from stream.connectors.factory import open_sink
from stream.connectors.retry import TransientError
from stream.connectors.sink import SinkMessage
from stream.core.errors import UsageError
from tests.connectors.harness import (
    EventProducer,
    deduplicate_records,
    kill_repeatedly,
    open_reader,
    replay_records,
    wait_until,
)
from tests.connectors.servers import NatsServer


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr("stream.connectors.nats.source.CONSUMER_CHECK_SECONDS", 0.1)
    monkeypatch.setattr("stream.connectors.nats.connection.REQUEST_TIMEOUT_SECONDS", 0.5)
    with NatsServer(tmp_path / "nats") as server:
        server.add_stream("events")
        yield server


def test_nats_source_keys_by_subject_reports_lag_and_resumes(server):
    url, metadata = f"{server.url}/events.*", {}
    server.publish("events.a", 1, 2, "{", 3)
    server.publish("events", 99)
    with open_reader(url, metadata, key="@subject", batch_rows=2) as reader:
        assert reader.poll() == [{"key": "events.a", "value": value} for value in (1, 2)]
        assert reader.results[-1].lag == 2
    with open_reader(url, metadata) as reader:
        assert reader.read_values(1) == [3]
    assert reader.bad_rows[0][0].startswith("sequence 3: '{' is not JSON")


def test_nats_source_reconnects_after_server_restart(server):
    with open_reader(f"{server.url}/events") as reader:
        server.publish("events", 1, 2)
        assert reader.read_values(2) == [1, 2]
        server.stop()
        with pytest.raises(TransientError):
            for _ in range(100):
                reader.poll()
        server.start()
        server.publish("events", 3)
        assert reader.read_values(1) == [3]


def test_nats_source_recreates_consumer_after_deletion_or_lost_delivery(server):
    async def delete_consumers(js):
        for consumer in await js.consumers_info("events"):
            await js.delete_consumer("events", consumer.name)

    async def fetch_one(js):
        for consumer in await js.consumers_info("events"):
            await (await js.pull_subscribe_bind(consumer.name, "events")).fetch(1)

    with open_reader(f"{server.url}/events") as reader:
        assert reader.read_values() == []
        for disrupt, values in ((delete_consumers, [1, 2]), (fetch_one, [3, 4, 5]), (fetch_one, [6])):
            # Otherwise the reader's last pull request, which has not expired yet, would receive the first message.
            wait_until(
                lambda: (
                    not any(
                        c.num_waiting for c in server.run_with_client(lambda js: js.consumers_info("events"))
                    )
                )
            )
            server.publish("events", *values)
            server.run_with_client(disrupt)
            assert reader.read_values(len(values)) == values


def test_nats_source_discards_redelivered_messages(server):
    server.publish("events", 1, 2, 3)
    with open_reader(f"{server.url}/events") as reader:
        subscribe = reader.source._subscribe

        async def subscribe_from_start(js):
            sequence, reader.source._sequence = reader.source._sequence, 0
            await subscribe(js)
            reader.source._sequence = sequence

        assert reader.read_values(3) == [1, 2, 3]
        reader.source._subscribe, reader.source._subscribed_connection = subscribe_from_start, 0
        server.publish("events", 4)
        assert reader.read_values(1) == [4]
        assert reader.source._received_count == 4


@pytest.mark.parametrize("values", [[7], [7, 8, 9]])
def test_nats_source_reads_recreated_stream_from_start(server, values, caplog):
    metadata = {}
    server.publish("events", 1, 2)
    with open_reader(f"{server.url}/events", metadata) as reader:
        reader.read_values(2)
    server.run_with_client(lambda js: js.delete_stream("events"))
    server.add_stream("events")
    server.publish("events", *values)
    with open_reader(f"{server.url}/events", metadata) as reader:
        assert reader.read_values(1) == values
    assert "recreated" in caplog.text


def test_nats_source_reports_expired_messages(server, caplog):
    server.add_stream("short", max_msgs=2)
    metadata = {}
    for values, expected in (([1], [1]), ([2, 3, 4, 5], [4, 5])):
        server.publish("short", *values)
        with open_reader(f"{server.url}/short", metadata) as reader:
            assert reader.read_values(1) == expected
    assert "2 messages expired" in caplog.text


def test_nats_source_rejects_work_queue_and_unknown_subject(server):
    server.add_stream("queue", retention="workqueue")
    with pytest.raises(UsageError, match="retention"), open_reader(f"{server.url}/queue") as reader:
        reader.poll()
    with pytest.raises(TransientError, match="no stream"), open_reader(f"{server.url}/absent") as reader:
        reader.poll()


def test_nats_source_and_sink_are_exactly_once_across_kills_and_restarts(server, tmp_path):
    class BatchedProducer(EventProducer):
        def __call__(self, count=20):
            super().__call__(count)
            server.publish("events", *texts)
            texts.clear()

    texts = []
    producer = BatchedProducer(lambda key, text: texts.append(text))
    server.add_stream("records", duplicate_window=3600)
    arguments = [f"{server.url}/events", "--sink", f"{server.url}/records"]
    records = kill_repeatedly(
        tmp_path, arguments, producer, after_kill=lambda: (server.stop(), server.start())
    )
    sent = server.read_messages("records")
    assert (
        records
        == replay_records(producer.good_events)
        == deduplicate_records(message.data for message in sent)
    )
    assert len(sent) == len(records)


@pytest.mark.parametrize("is_created_later", [False, True])
def test_nats_source_rejects_wildcard_that_spans_two_streams(server, is_created_later):
    def add_stream(name):
        server.run_with_client(lambda js: js.add_stream(name=name, subjects=[f"metrics.{name}"]))

    add_stream("east")
    with open_reader(f"{server.url}/metrics.*") as reader:
        if is_created_later:
            server.publish("metrics.east", 1)
            assert reader.read_values(1) == [1]
        add_stream("west")
        with pytest.raises(UsageError, match="matches east, west"):
            reader.read_values(1)


def test_nats_source_respects_max_request_batch(tmp_path):
    (tmp_path / "config").write_text("jetstream { limits { max_request_batch: 100 } }")
    with NatsServer(tmp_path / "nats", "-c", tmp_path / "config") as server:
        server.add_stream("events")
        server.publish("events", *range(300))
        with open_reader(f"{server.url}/events") as reader:
            assert reader.read_values(300) == list(range(300))


@pytest.mark.parametrize(("max_msg_size", "reason"), [(500, "10054"), (-1, "max_payload")])
def test_nats_sink_rejects_only_oversized_messages(tmp_path, max_msg_size, reason):
    (tmp_path / "config").write_text("max_payload: 2048")
    oversized = b"x" * (600 if max_msg_size > 0 else 2040)  # 2040 bytes exceed 2048 only with the headers
    bodies = [oversized if number % 100 == 7 else b"%d" % number for number in range(300)]
    messages = [SinkMessage(str(number), None, body) for number, body in enumerate(bodies)]
    with NatsServer(tmp_path / "nats", "-c", tmp_path / "config") as server:
        server.add_stream("records", max_msg_size=max_msg_size)
        with closing(open_sink(f"{server.url}/records", {})) as sink:
            rejected = sink.send(messages)
        stored = [message.data for message in server.read_messages("records")]
    assert [(message.id, reason in text) for message, text in rejected] == [
        ("7", True),
        ("107", True),
        ("207", True),
    ]
    assert stored == [body for body in bodies if body != oversized]


def test_nats_source_reads_messages_with_status_header(server):
    for value, status in enumerate(["404", "408", "100", "paid"]):
        server.run_with_client(
            lambda js, value=value, status=status: js.publish(
                "events", b"%d" % value, headers={"Status": status}
            )
        )
    with open_reader(f"{server.url}/events") as reader:
        assert reader.read_values(4) == [0, 1, 2, 3]


def test_nats_source_limits_bytes_of_each_fetch(server, monkeypatch):
    monkeypatch.setattr(
        "stream.connectors.nats.fetcher.MAX_FETCH_BYTES", 1
    )  # so twice the max_payload of 1 MiB
    server.publish("events", *(f"{value}{' ' * 900_000}" for value in range(5)))
    with open_reader(f"{server.url}/events") as reader:
        assert reader.read_values(5) == [0, 1, 2, 3, 4]
        assert max(batch.events.height for result in reader.results for batch in result.batches) == 2
