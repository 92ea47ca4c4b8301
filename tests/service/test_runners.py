import asyncio
import json
import random
import re
import time

import pytest

from stream.service.config import ServiceConfig
from stream.service.service import open_service
from stream.service.supervisor import run_connectors
from tests.connectors.harness import (
    DISABLE_JIT,
    KILL_COUNT,
    EventProducer,
    append_text,
    deduplicate_records,
    read_json_lines,
    replay_records,
    sort_by_key,
    wait_until,
)
from tests.connectors.servers import KafkaMockCluster, NatsServer
from tests.service.harness import ServiceProcess, find_free_port

FIELDS = ["key", "value", "n", "log_evidence"]
"""A short list, because the mock cluster retains only 5 MB."""


def test_runners_deliver_every_record_across_kills(tmp_path):
    kafka, log, rng = KafkaMockCluster(), tmp_path / "app.log", random.Random(5)
    config = f"""
        limits.history = 1000
        [streams.from_kafka]
        model = "normal"
        fields = {json.dumps(FIELDS)}
        source = {{ url = "{kafka.create_topic_url("events")}", key = "key", options.client.id = "test" }}
        sink = {{ url = "{kafka.create_topic_url("first")}" }}
        [streams.from_file]
        model = "normal"
        fields = {json.dumps(FIELDS)}
        source = {{ path = "app.log", key = "key", dead_letters = "bad.jsonl" }}
        sink = {{ url = "{kafka.create_topic_url("second")}" }}
    """

    def send(key, text):
        kafka.producer.produce("events", text, key)
        append_text(log, text + "\n")

    producer, server = EventProducer(send), ServiceProcess(tmp_path, config=config, prelude=DISABLE_JIT)
    producer(1500)  # more than the history holds
    for _ in range(KILL_COUNT - 1):
        with server:
            for _ in range(rng.randrange(80)):
                producer(5)
                time.sleep(0.01)
    with server:
        for name in ("from_kafka", "from_file"):
            wait_until(lambda: server.get(name)["events"] >= len(producer.good_events))  # noqa: B023
            wait_until(lambda: server.get_metric(f'bayes_stream_sink_lag_records{{stream="{name}"}}') == 0)  # noqa: B023
            assert server.get_metric(f'bayes_stream_source_up{{stream="{name}"}}') == 1
        wait_until(
            lambda: server.get_metric('bayes_stream_source_lag{stream="from_kafka",unit="messages"}') == 0
        )
        server.stop()
    expected = sort_by_key(replay_records(producer.good_events, fields=FIELDS))
    for topic in ("first", "second"):
        sent = deduplicate_records(message.value() for message in kafka.read_messages(topic))
        assert sort_by_key(sent) == expected
    assert {dead_letter["text"] for dead_letter in read_json_lines(tmp_path / "bad.jsonl")} == set(
        producer.bad_texts
    )


def run_service(directory, text, condition=lambda service: True):
    (directory / "config.toml").write_text(f'data = "data"\n[streams.s]\n{text}')
    config = ServiceConfig.load(directory / "config.toml")

    async def run():
        async with open_service(config) as service, run_connectors(service):
            await asyncio.to_thread(wait_until, lambda: condition(service))
            return service.stream_errors

    return asyncio.run(run())


def test_source_runner_stores_rejected_event_with_line_number(tmp_path):
    append_text(tmp_path / "app.log", "1\n-5\n2\n")
    text = 'model = "poisson"\nsource.path = "app.log"'
    run_service(tmp_path, text, lambda service: service.streams["s"].last_id == 2)
    (dead_letter_path,) = (tmp_path / "data").glob("*.bad.jsonl")
    dead_letter = json.loads(dead_letter_path.read_text())
    assert (dead_letter["text"], dead_letter["reason"][:7]) == ("-5", "line 2:")


@pytest.mark.parametrize(
    ("max_count", "stderr"), [(10, "no event is processed"), (1, "failed: there is no column 'hots'")]
)
def test_source_runner_with_unknown_key_field_keeps_stream_unchanged(
    tmp_path, caplog, monkeypatch, max_count, stderr
):
    monkeypatch.setattr("stream.connectors.source_loop.MAX_UNVERIFIED_EVENTS", max_count)
    append_text(tmp_path / "app.log", '{"host": "a", "value": 1}\n{"host": "b", "value": 2}\n')
    text = 'model = "normal"\nsource.path = "app.log"\nsource.key = '
    run_service(tmp_path, text + '"hots"', lambda service: stderr in caplog.text)
    assert "no column 'hots'" in caplog.text
    run_service(tmp_path, text + '"host"', lambda service: get_keys(service) == ["a", "b"])


def get_keys(service):
    return list(service.streams["s"].state.engine.keys)


def test_source_runner_buffers_events_until_key_field_occurs(tmp_path, caplog):
    append_text(log := tmp_path / "app.log", '{"value": 1}\n')

    def are_both_processed(service):
        wait_until(lambda: "no event is processed" in caplog.text)
        assert service.streams["s"].last_id == 0
        append_text(log, '{"host": "a", "value": 2}\n')
        return wait_until(lambda: service.streams["s"].last_id == 2)

    run_service(tmp_path, 'model = "normal"\nsource = { path = "app.log", key = "host" }', are_both_processed)


def test_source_runner_rejects_future_timestamp(tmp_path):
    append_text(tmp_path / "app.log", "at,k,value\n2020-01-01,a,1\n2207-01-01,c,1\n2020-01-01,b,1\n")
    text = 'model = "poisson"\nexpire = "1h"\nsource = { path = "app.log", key = "k", time = "at" }'
    run_service(tmp_path, text, lambda service: service.streams["s"].last_id >= 2)
    (dead_letter_path,) = (tmp_path / "data").glob("*.bad.jsonl")
    assert [dead_letter["text"] for dead_letter in read_json_lines(dead_letter_path)] == ["2207-01-01,c,1"]


def test_runners_keep_credentials_out_of_log_and_store(tmp_path, caplog):
    with NatsServer(
        tmp_path / "nats", "--user", "me", "--pass", "hunter2", user="me", password="hunter2"
    ) as server:
        server.add_stream("events")
        server.publish("events", "x", 1)
        url = server.url.replace("//", "//me:hunter2@")
        text = f'model = "normal"\nsource.url = "{url}/events"\nsink.url = "{url}/absent"'
        run_service(tmp_path, text, lambda service: "retrying" in caplog.text)
    assert "skipped" in caplog.text and "hunter2" not in caplog.text
    assert not any(b"hunter2" in path.read_bytes() for path in (tmp_path / "data").iterdir())


def test_sink_runner_applies_alerts_only(tmp_path):
    kafka = KafkaMockCluster()
    append_text(tmp_path / "app.log", "1\n2\n1\n2\n500\n")
    sink = f'sink = {{ url = "{kafka.create_topic_url("out")}", alerts_only = true }}'
    text = f'model = "normal"\nsource.path = "app.log"\n{sink}'
    run_service(tmp_path, text, lambda service: kafka.read_messages("out"))
    assert [json.loads(message.value())["value"] for message in kafka.read_messages("out")] == [500]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('source = { path = "a", colour = 1 }', r"streams\.s\.source: unknown option 'colour'"),
        ("source = { url = 5 }", r"streams\.s\.source: url: .* valid string"),
        ('source = { path = "a", date_order = 3 }', r"streams\.s\.source: date_order: "),
        ('source = { path = "a", separator = [] }', r"streams\.s\.source: separator: .* valid string"),
        ('source = { url = "http://127.0.0.1:1", query = 3 }', r"streams\.s\.source: query: .* valid string"),
        ('model = "binomial"\nsource.path = "a"', r"streams\.s\.source: .* needs each event's trials"),
        ('source = { url = "a.log" }', r"streams\.s\.source: exactly one of path and url"),
        ('source = { url = "http://127.0.0.1:1" }', r"streams\.s\.source: .* requires query"),
        ('sink = { url = "nats://127.0.0.1:1/a.*" }', r"streams\.s\.sink: .* wildcard"),
    ],
)
def test_run_connectors_names_invalid_setting(tmp_path, text, message):
    assert re.search(message, run_service(tmp_path, text)["s"])


def test_sink_runner_continues_after_oversized_record(tmp_path):
    append_text(tmp_path / "app.log", f"key,value\na,1\n{'x' * 600},2\na,3\n")
    with NatsServer(tmp_path / "nats") as server:
        server.add_stream("records", max_msg_size=500)
        text = 'model = "normal"\nfields = ["key", "value"]\nsource = { path = "app.log", key = "key" }\n'
        text += f'sink.url = "{server.url}/records"'
        run_service(tmp_path, text, lambda service: len(server.read_messages("records")) == 2)
        assert [json.loads(message.data)["value"] for message in server.read_messages("records")] == [1, 3]
    (dead_letter,) = read_json_lines(*(tmp_path / "data").glob("*.bad.jsonl"))
    assert (dead_letter["sink"], json.loads(dead_letter["text"])["value"]) == (f"{server.url}/records", 2)


def test_source_outage_raises_no_silence_alert(tmp_path):
    config = f"""
        [streams.disconnected]
        model = "poisson"
        silence = "1s"
        source = {{ url = "nats://127.0.0.1:{find_free_port()}/events" }}
        [streams.idle]
        model = "poisson"
        silence = "1.5s"
        source = {{ path = "empty.jsonl" }}
    """
    (tmp_path / "empty.jsonl").touch()
    with ServiceProcess(tmp_path, config=config, prelude=DISABLE_JIT) as server:
        for name in ("disconnected", "idle"):
            server.post_events(name, [{"value": 1}])
        wait_until(lambda: server.get("idle")["alerting"])
        assert not server.get("disconnected")["alerting"]
