import asyncio
import gzip
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest

from stream.core.errors import StateError
from stream.service.check import check_config
from stream.service.config import ServiceConfig
from stream.service.group_commit import WriteRequest
from stream.service.service import open_service
from stream.service.storage import Database, export, log, open_read_transaction, outbox
from stream.service.storage.database import STORE_FILENAME
from stream.service.storage.options import StreamOptions
from stream.service.storage.schema import VERSION
from tests.service.storage.make_service_fixture import RELEASED_VERSIONS, restore_fixture


@pytest.mark.parametrize("version", RELEASED_VERSIONS)
def test_store_of_every_version_opens_and_continues(tmp_path, version):
    fixture = Path(__file__).with_name(f"version_{version}.sqlite.gz")
    (tmp_path / STORE_FILENAME).write_bytes(gzip.decompress(fixture.read_bytes()))
    with open_read_transaction(tmp_path) as connection:
        assert outbox.count_pending(connection, "hook") == 1

    def get_params(stream, key):
        return stream.history.get_latest_records([key])["posterior"].item()["params"]

    async def check():
        async with open_service(ServiceConfig.load(data=tmp_path)) as service:
            tosses, heights = service.streams["tosses"], service.streams["heights"]
            assert (
                await tosses.submit(WriteRequest([], 0, idempotency=("retry", b"fingerprint")))
            ).accepted == 4
            assert get_params(tosses, None) == {"alpha": 7, "beta": 4} and list(
                tosses.state.active_alerts.active_keys
            ) == [None]
            assert (await tosses.get_key_history(None, 100))["value"].to_list() == [1, 0, 1, 1, 1, 0, 1, 0, 1]
            await tosses.ingest(pl.DataFrame({"value": [0.0]}))
            assert get_params(tosses, None) == {"alpha": 7, "beta": 5} and tosses.last_id == 10

            assert get_params(heights, "a") == {"mu": 1, "kappa": 2, "alpha": 1.5, "beta": 2}
            assert get_params(heights, "b") == {"mu": 2, "kappa": 3, "alpha": 2, "beta": 8}
            assert heights.counts.keys == 2 and heights.positions == {"file": {"offset": 12}}

    asyncio.run(check())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (f"PRAGMA user_version = {VERSION + 1}", "upgrade"),
        ("PRAGMA application_id = 1", "not a bayes-stream"),
    ],
)
def test_database_rejects_a_newer_or_foreign_store_unchanged(tmp_path, change, cause):
    Database(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / STORE_FILENAME)) as connection:
        connection.execute(change)
    before = (tmp_path / STORE_FILENAME).read_bytes()
    with pytest.raises(StateError, match=cause):
        Database(tmp_path)
    assert (tmp_path / STORE_FILENAME).read_bytes() == before


def test_database_rejects_a_corrupt_file(tmp_path):
    (tmp_path / STORE_FILENAME).write_bytes(b"not a database" * 100)
    with pytest.raises(StateError, match="cannot be used"):
        Database(tmp_path)


@pytest.mark.parametrize("open_store", [Database, lambda path: open_read_transaction(path).__enter__()])
def test_database_rejects_an_empty_file_and_keeps_its_wal(tmp_path, open_store):
    (tmp_path / STORE_FILENAME).touch()
    (wal_path := tmp_path / f"{STORE_FILENAME}-wal").write_bytes(b"recoverable")
    with pytest.raises(StateError, match="0 bytes"):
        open_store(tmp_path)
    assert wal_path.read_bytes() == b"recoverable"


def test_database_marks_an_opened_store_with_the_current_version(tmp_path):
    restore_fixture(1, tmp_path)
    with closing(Database(tmp_path / "data")) as database:
        assert database.reader.execute("PRAGMA user_version").fetchone() == (VERSION,)


def test_stored_options_keep_version_1_minutes():
    options, _ = StreamOptions.from_stored({"model": "normal", "half_life": "3M", "silence": "10M"})
    assert (options.half_life, options.build_settings().silence) == ("3m", 600)


@pytest.mark.parametrize("rule", ["max rate above 10%", "above 5"])
def test_stored_stream_runs_without_a_rule_that_only_version_1_accepted(tmp_path, rule):
    fixture = Path(__file__).with_name("version_1.sqlite.gz")
    (tmp_path / STORE_FILENAME).write_bytes(gzip.decompress(fixture.read_bytes()))
    with closing(sqlite3.connect(tmp_path / STORE_FILENAME)) as connection, connection:
        stream_id, options = log.list_streams(connection)["tosses"]
        log.set_options(connection, stream_id, options | {"rules": [rule, "below 1%"]})
    config = ServiceConfig.load(data=tmp_path)

    async def check():
        (error,) = await check_config(config)
        assert rule in error
        async with open_service(config) as service:
            tosses = service.streams["tosses"]
            assert tosses.options.rules == ["below 1%"] and rule in service.stream_errors["tosses"]
            await tosses.ingest(pl.DataFrame({"value": [0.0]}))
            record = tosses.history.get_latest_records([None])
            assert record["posterior"].item()["params"] == {"alpha": 7, "beta": 5}
            await service.update_stream("tosses", {"rules": ["below 1%"]})
            assert service.stream_errors == {}
        assert await check_config(config) == []

    asyncio.run(check())


def test_export_keeps_missing_trials_null_in_every_batch(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "BATCH_ROWS", 1)
    level = {"key": "level", "value": 99.5}

    async def ingest_events():
        async with open_service(ServiceConfig.load(data=tmp_path)) as service:
            await service.create_stream("mixed", StreamOptions.parse({}))
            for events in ([level], [level, {"key": "ratio", "value": 2.0, "trials": 10.0}]):
                await service.streams["mixed"].ingest(pl.DataFrame(events))

    asyncio.run(ingest_events())
    with open_read_transaction(tmp_path) as connection:
        batches = list(export.StreamExport(connection, "mixed").read_events())
    assert [batch["trials"].to_list() for batch in batches] == [[None], [None, 10]]


def test_export_reads_a_read_only_directory(tmp_path):
    restore_fixture(1, tmp_path)
    directory = (tmp_path / "data").rename(tmp_path / "backup #1?")
    (directory / STORE_FILENAME).chmod(0o444)
    directory.chmod(0o555)
    obey_permissions = ["setpriv", "--bounding-set=-dac_override"] if os.getuid() == 0 else []
    command = [*obey_permissions, sys.executable, "-m", "stream", "export", "file", "--data", directory]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert len(result.stdout.splitlines()) == 17, result.stderr
    assert [path.name for path in directory.iterdir()] == [STORE_FILENAME]
