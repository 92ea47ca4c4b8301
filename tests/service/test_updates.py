"""Server-Sent Events."""

import socket
from itertools import islice

import httpx

from tests.service.conftest import DISABLE_COMPILATION
from tests.service.harness import ServiceProcess, wait_until


def test_subscription_yields_all_records_or_one_key(server, name):
    server.create_stream(name, model="normal")
    server.post_events(name, {"value": 0, "key": "a"})
    with server.subscribe(name) as all_keys, server.subscribe(name, key="b\n") as one_key:
        events = [{"value": value, "key": key} for value, key in enumerate(["a", "b\n", None, "b\n"])]
        records = server.post_events(name, events, records=True)["records"]
        assert list(islice(all_keys, 4)) == [("record", id, record) for id, record in enumerate(records, 2)]
        assert [id for _, id, _ in islice(one_key, 2)] == [3, 5]
    wait_until(lambda: server.get_metric("bayes_stream_subscribers") == 0)


def test_subscription_reports_an_unknown_id_as_a_gap(server, name):
    server.create_stream(name, model="normal")
    server.post_events(name, {"value": 1})
    with server.subscribe(name, last_id=99) as events:
        assert next(events) == ("gap", 0, {"missed": None}) and next(events)[:2] == ("record", 1)


def test_subscription_ends_when_its_stream_is_deleted(server, name):
    server.create_stream(name, model="normal")
    with server.subscribe(name) as events:
        server.client.delete(f"/streams/{name}")
        assert list(events) == []


def test_subscription_resumes_across_restarts_and_reports_gaps(tmp_path):
    with ServiceProcess(tmp_path, config="limits.history = 1000", prelude=DISABLE_COMPILATION) as server:
        server.create_stream("s", model="bernoulli", fields="key,n")
        server.post_events("s", [{"value": 1}] * 5)
        for shut_down in (server.kill, server.stop):
            shut_down()
            with server.start().subscribe("s", last_id=3) as events:
                assert [(id, data["n"]) for _, id, data in islice(events, 2)] == [(4, 4), (5, 5)]

        # 20 MB of records, for a subscriber that reads nothing and whose socket holds little.
        small_buffer_transport = httpx.HTTPTransport(
            socket_options=[(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)], verify=False
        )
        with (
            httpx.Client(base_url=server.url, transport=small_buffer_transport) as slow_client,
            server.subscribe("s", client=slow_client) as events,
        ):
            for _ in range(40):
                server.post_events("s", [{"value": 1, "key": "k" * 1000}] * 500)
            cursor, gaps = 5, 0
            while cursor < 20_005:
                kind, id, data = next(events)
                assert id == cursor + (data["missed"] if kind == "gap" else 1)
                cursor, gaps = id, gaps + (kind == "gap")
            assert gaps

            server.process.terminate()
            assert list(events) == [] and server.process.wait(30) == 0


def test_subscription_that_reconnects_before_its_first_record_misses_nothing(server, name):
    server.create_stream(name, model="normal")
    server.post_events(name, [{"value": 1}, {"value": 2}])
    with server.client.stream("GET", f"/streams/{name}/updates") as response:
        field, last_id = next(response.iter_lines()).split(": ")
    server.post_events(name, {"value": 3})
    with server.subscribe(name, last_id=last_id) as events:
        assert field == "id" and next(events)[2]["value"] == 3
