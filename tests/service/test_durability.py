"""Kills, failed writes, retention, export and backup, on the real service."""

import asyncio
import json
import resource
import sys

import numpy as np
import polars as pl
import pytest

from stream.cli import main
from stream.service.config import ServiceConfig
from stream.service.service import open_service
from stream.service.storage import StoreWriteError, log
from stream.service.storage.options import StreamOptions
from tests.service import crash_recovery
from tests.service.conftest import DISABLE_COMPILATION
from tests.service.fleet_crash_recovery import run_fleet_crash_test
from tests.service.harness import ServiceProcess, count_events_after, wait_until


def test_service_counts_each_acknowledged_event_once_across_kills(tmp_path):
    assert crash_recovery.run_crash_test(tmp_path, 10) > 0


def test_remote_write_incidents_and_notifications_survive_kills(tmp_path):
    assert run_fleet_crash_test(tmp_path, 5)["incidents"] > 0


def test_serve_rejects_a_locked_data_directory(server, capsys):
    assert main(["serve", "--data", str(server.data_directory), "--port", "0"]) == 2
    assert "in use by another service" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="it limits another process's files with prlimit")
def test_failed_write_changes_nothing(tmp_path):
    def limit_files(size):
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    def get_state():
        return server.get("s"), server.get("s/keys"), server.get("s/predictive", key="a")

    with ServiceProcess(tmp_path) as server:
        server.create_stream("s", model="normal")
        server.post_events("s", [{"value": x, "key": "a"} for x in (1.0, 2.0, 4.0, 3.0, 2.0)])
        before, events = get_state(), [{"value": 1e6, "key": "a"}, {"value": 1.0, "key": "new"}]
        with server.subscribe("s") as updates:
            limit_files(4096)
            for _ in range(2):
                response = server.client.post(
                    "/streams/s/events", json=events, headers={"idempotency-key": "k"}
                )
                assert response.status_code == 503 and "could not be written" in response.text
                assert get_state() == before
            assert server.client.put("/streams/t", json={}).status_code == 503
            assert server.client.delete("/streams/s/keys?key=a").status_code == 503
            assert get_state() == before and server.get_metric("bayes_stream_store_failing") == 1
            assert server.client.get("/readyz").status_code == 503
            limit_files(resource.RLIM_INFINITY)
            wait_until(lambda: server.client.get("/readyz").status_code == 200)
            records = server.post_events("s", events, key="k", records=True)["records"]
            assert [record["n"] for record in records] == [6, 1]
            assert next(updates) == ("record", 6, records[0])
        after = get_state()
        limit_files(4096)
        assert server.client.delete("/streams/s").status_code == 503 and get_state() == after
        server.kill()
        server.start()
        assert get_state() == after and server.client.get("/streams/t").status_code == 404


def test_retention_truncates_the_log_and_export_reproduces_the_records(tmp_path):
    rng = np.random.default_rng(0)
    config = 'retention_size = "40KB"\nlimits.history = 100'
    with ServiceProcess(tmp_path, config=config, prelude=DISABLE_COMPILATION) as server:
        server.create_stream(
            "s", model="poisson", half_life="1s", fields="key,time,n,log_score,posterior.params"
        )
        published = []

        def post():
            covariate_sets = [{"exposure": x} if x > 0.5 else {} for x in rng.random(300).tolist()]
            events = [
                {"value": int(rng.poisson(3)), "key": f"k{rng.integers(4)}", **covariates}
                for covariates in covariate_sets
            ]
            published.extend(server.post_events("s", events, records=True)["records"])

        def count_exported():
            assert (
                main(
                    [
                        "export",
                        "s",
                        "--data",
                        str(server.data_directory),
                        "--output",
                        str(tmp_path / "log.csv"),
                    ]
                )
                == 0
            )
            return pl.read_csv(tmp_path / "log.csv").height

        wait_until(lambda: post() or count_exported() < len(published) / 2, 60)
        server.client.delete("/streams/s/keys?key=k0")
        published = [record for record in published if record["key"] != "k0"]
        post()

        assert main(["backup", str(tmp_path / "copy" / "data"), "--data", str(server.data_directory)]) == 0
        before = server.get("s/keys")
        post()

    events, start, out = (str(tmp_path / name) for name in ("log.jsonl", "start.state", "records.jsonl"))
    assert (
        main(["export", "s", "--data", str(server.data_directory), "--output", events, "--state", start]) == 0
    )
    columns = ["--key", "key", "--time", "time", "--exposure", "exposure", "--weight", "weight"]
    model = ["--model", "poisson", "--half-life", "1s", "--fields", "key,time,n,log_score,posterior.params"]
    assert main(["replay", events, *columns, *model, "--state", start, "--output", out]) == 0
    replayed = [json.loads(line) for line in (tmp_path / "records.jsonl").read_text().splitlines()]
    assert 600 <= len(replayed) < len(published) and replayed == published[-len(replayed) :]
    with ServiceProcess(tmp_path / "copy") as copy:
        assert copy.get("s/keys") == before


def test_recovery_restores_every_state_type_from_log_and_snapshot(tmp_path):
    streams = {
        "auto": ({}, lambda i: {"value": i % 7 + 0.5}),
        "labels": ({"model": "categorical"}, lambda i: {"value": "abc"[i % 3]}),
        "vectors": ({"model": "multivariate-normal", "window": 9}, lambda i: {"value": [i % 5, i % 3]}),
        "line": ({"model": "regression"}, lambda i: {"value": i % 4, "features": [i]}),
        "rule": ({"model": "bernoulli", "rules": "above 10%", "silence": "1w"}, lambda i: {"value": 1}),
        "totals": ({"model": "poisson", "counter": True}, lambda i: {"value": i * i}),
        "buckets": ({"model": "poisson", "bucket": "1d"}, lambda i: {}),
    }

    def post(name, rows):
        events = [streams[name.rstrip("+")][1](i) | {"time": i * 20_000, "key": "ab"[i % 2]} for i in rows]
        return server.post_events(name, events, records=True)

    with ServiceProcess(tmp_path, prelude=DISABLE_COMPILATION) as server:
        expected = {}
        for name, (options, _) in streams.items():
            server.create_stream(name + "+", **options)
            expected[name] = [post(name + "+", range(start, start + 10)) for start in (0, 10, 20)]
            server.create_stream(name, **options)
            post(name, range(10))
        for step, shut_down in enumerate((server.kill, server.stop), 1):
            before = {name: server.get(f"{name}/keys") for name in streams}
            shut_down()
            server.start()
            for name in streams:
                assert server.get(f"{name}/keys") == before[name]
                assert post(name, range(10 * step, 10 * step + 10)) == expected[name][step]
        assert server.get("rule")["alerting"] == 2


@pytest.mark.parametrize("failing_index", [None, 0, 1])
def test_pipelined_commit_fails_with_its_predecessor(tmp_path, monkeypatch, failing_index):
    monkeypatch.setattr("stream.service.durable_stream.COMPILE_MODE", False)
    monkeypatch.setattr("stream.service.durable_stream.MAX_INLINE_EVENTS", 5)
    monkeypatch.setattr("stream.service.write_queue.MAX_GROUP_EVENTS", 10)
    events, append, visible_ids = pl.DataFrame({"value": [1.0] * 10}), log.append_entries, []

    async def scenario():
        async with open_service(ServiceConfig.load(data=tmp_path)) as service:
            await service.create_stream("s", StreamOptions.parse({"model": "bernoulli"}))
            stream = service.streams["s"]

            def append_after_next_group(*arguments):
                wait_until(lambda: stream.state.history.last_id >= min(10 * len(visible_ids) + 20, 30))
                visible_ids.append(stream.last_id)
                if len(visible_ids) - 1 == failing_index:
                    raise OSError("the disk is full")
                append(*arguments)

            with monkeypatch.context() as patch:
                patch.setattr(log, "append_entries", append_after_next_group)
                patch.setattr(log, "probe_free_space", lambda *_, **__: None)
                ingests = (stream.ingest(events) for _ in range(3 if failing_index != 0 else 2))
                results = await asyncio.gather(*ingests, return_exceptions=True)
            stored = 3 if failing_index is None else failing_index
            assert [result.accepted for result in results[:stored]] == [10] * stored
            assert all(isinstance(result, StoreWriteError) for result in results[stored:])
            assert visible_ids == [0, 10, 20][: stored + 1]  # readers see only what is on disk
            await stream.ingest(events)
            assert (await stream.get_key_history(None, 100))["n"].to_list() == list(
                range(1, 10 * stored + 11)
            )
            assert count_events_after(service.database.reader, stream.id, 0) == 10 * stored + 10

    asyncio.run(scenario())


def test_snapshot_restores_chunked_latest_records(tmp_path, monkeypatch):
    monkeypatch.setattr("stream.service.durable_stream.COMPILE_MODE", False)
    monkeypatch.setattr("stream.service.state.history.CHUNK_ROWS", 3)
    keys = [f"a key too long to be stored in its view, {index}" for index in range(10)]

    async def get_latest(new_keys):
        async with open_service(ServiceConfig.load(data=tmp_path)) as service:
            await service.create_stream("s", StreamOptions.parse({"model": "poisson"}))
            await service.streams["s"].ingest(pl.DataFrame({"key": new_keys, "value": [2.0] * len(new_keys)}))
            return service.streams["s"].history.get_latest_records(keys).sort("key")

    before = asyncio.run(get_latest(keys + keys[:4]))
    assert before["n"].to_list() == [2] * 4 + [1] * 6 and asyncio.run(get_latest([])).equals(before)
