import subprocess
import sys
import threading
from contextlib import closing
from functools import partial

import pytest

from stream.core.errors import UsageError
from stream.service.storage import (
    Database,
    StoreWriteError,
    backup_store,
    idempotency,
    log,
    outbox,
    snapshots,
)
from stream.service.storage.idempotency import StoredResponse
from stream.service.storage.snapshots import RetentionPolicy, SnapshotContent
from tests.service.harness import count_events_after

DAY = 86400.0


@pytest.fixture
def database(tmp_path):
    with closing(Database(tmp_path / "data")) as database:
        database.write(partial(log.add_stream, name="s", options={})).result()
        yield database


def append_entry(database, size=10, now=0.0):
    return database.write(
        partial(log.append_entries, stream_id=1, entries=[log.LogEntry("events", 1, bytes(size))], now=now)
    )


def apply_retention(database, retention, now):
    """One iteration of the service's retention loop."""
    reader = database.reader
    if snapshots.needs_pin(reader, 1, retention, now):
        content = SnapshotContent(
            [(snapshots.STATE_SECTION, b"state"), ("latest", b"records")], [], range(1, 1)
        )
        snapshots.save_snapshot(database, 1, snapshots.get_last_entry_id(reader, 1), content, True, now)
    for stream, entry in snapshots.find_truncation_points(reader, retention, now):
        database.write(partial(snapshots.truncate_log, stream_id=stream, entry_id=entry)).result()
    database.write(partial(snapshots.release_pages, count=snapshots.count_excess_free_pages(reader))).result()


def run_pragma(database, name):
    return database.write(lambda connection: connection.execute(f"PRAGMA {name}").fetchone()[0]).result()


def test_database_commits_queued_writes_together(database):
    started, release = threading.Event(), threading.Event()
    database.write(lambda _: started.set() or release.wait(30))
    started.wait(30)
    before, futures = database.commit_count, [append_entry(database) for _ in range(50)]
    release.set()
    assert [write.result() for write in futures] == [None] * 50 and database.commit_count == before + 2
    assert run_pragma(database, "synchronous") == 2


def test_database_rolls_back_when_full_and_recovers(database):
    run_pragma(database, "max_page_count = 40")
    with pytest.raises(StoreWriteError, match="full"):
        append_entry(database, 1 << 20).result()
    with pytest.raises(StoreWriteError, match="full"):
        snapshots.save_snapshot(
            database,
            1,
            0,
            SnapshotContent([("small", b"x"), ("large", bytes(1 << 20))], [], range(1, 1)),
            False,
            0.0,
        )
    assert (
        count_events_after(database.reader, 1, 0) == 0
        and snapshots.get_latest_snapshot(database.reader, 1) is None
    )
    append_entry(database).result()
    assert count_events_after(database.reader, 1, 0) == 1 and not database.is_failing


def test_retention_bounds_the_age_of_the_log(database):
    for day in range(40):
        append_entry(database, now=day * DAY).result()
        apply_retention(database, RetentionPolicy(10 * DAY, 10**9), day * DAY)
        assert min(day + 1, 10) <= count_events_after(database.reader, 1, 0) <= 18
    base, shut_down = snapshots.get_base_snapshot(database.reader, 1), log.get_end_offset(database.reader)
    assert snapshots.read_section(database.reader, base, snapshots.STATE_SECTION) == b"state"
    assert snapshots.read_section(database.reader, base, "latest") == b""
    for day in (100, 200):
        apply_retention(database, RetentionPolicy(10 * DAY, 10**9), day * DAY)
    assert count_events_after(database.reader, 1, 0) == 0
    append_entry(database).result()
    assert count_events_after(database.reader, 1, shut_down) == 1


def test_retention_bounds_the_file_size(database):
    for _ in range(100):
        append_entry(database, 200_000).result()
        apply_retention(database, RetentionPolicy(DAY, 3_000_000), 0.0)
    assert (
        count_events_after(database.reader, 1, 0) >= 15
        and run_pragma(database, "page_count") * 8192 < 6_000_000
    )
    database.write(partial(log.remove_stream, stream_id=1)).result()
    apply_retention(database, RetentionPolicy(DAY, 3_000_000), 0.0)
    assert run_pragma(database, "page_count") * 8192 < 1_500_000


def test_stored_responses_expire_by_age_and_size(database, monkeypatch):
    def get_keys_at(now):
        database.write(
            partial(idempotency.remove_responses, up_to=idempotency.find_expired_id(database.reader, now))
        ).result()
        return [key for key in "abc" if idempotency.find_response(database.reader, 1, key)]

    for now, key in enumerate("abc"):
        database.write(
            partial(
                idempotency.add_responses,
                stream_id=1,
                responses=[StoredResponse(key, b"", bytes(900))],
                now=now,
            )
        ).result()
    assert get_keys_at(DAY) == ["a", "b", "c"] and get_keys_at(DAY + 1) == ["b", "c"]
    monkeypatch.setattr(idempotency, "RETENTION_BYTES", 900)
    assert get_keys_at(0) == ["c"]


def test_outbox_overflow_drops_the_oldest_messages(database, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_PENDING_MESSAGES", 2)
    database.write(
        partial(outbox.add_messages, messages=[(hook, b"%d" % n) for n in range(4) for hook in "ab"])
    ).result()
    database.write(
        partial(
            outbox.remove_oldest_messages, webhook="a", last_id=outbox.find_overflow_id(database.reader, "a")
        )
    ).result()
    assert [message for _, message in outbox.read_messages(database.reader, "a", 0, 9)] == [b"2", b"3"]
    assert outbox.count_pending(database.reader, "b") == 4


def test_backup_never_replaces_a_store(database, tmp_path):
    with pytest.raises(UsageError, match="already holds"):
        backup_store(database.directory, database.directory)
    with pytest.raises(UsageError, match="no store"):
        backup_store(tmp_path / "nowhere", tmp_path / "copy")


def test_interrupted_snapshot_leaves_the_previous_one_intact(database):
    def pages():
        return [
            first
            for first, _ in snapshots.read_pages(
                database.reader, 1, snapshots.get_latest_snapshot(database.reader, 1)
            )
        ]

    def interrupt_pages():
        yield 31, 40, b""
        raise KeyboardInterrupt

    snapshots.save_snapshot(
        database, 1, 0, SnapshotContent([], [(1, 10, b""), (11, 20, b"")], range(1, 21)), False, 0.0
    )
    with pytest.raises(KeyboardInterrupt):
        snapshots.save_snapshot(
            database, 1, 0, SnapshotContent([], interrupt_pages(), range(31, 51)), False, 0.0
        )
    assert pages() == [1, 11]
    snapshots.save_snapshot(database, 1, 0, SnapshotContent([], [(21, 45, b"")], range(15, 46)), False, 0.0)
    assert pages() == [11, 21]


READ_WHILE_ENCODING = """
import sys, threading, polars as pl
from stream.service.storage.log import encode_frame
sys.setswitchinterval(0.0002)
table = pl.DataFrame({"n": range(300)})
encoder = threading.Thread(target=lambda: [encode_frame(table) for _ in range(100)])
encoder.start()
while encoder.is_alive():
    table.height
"""


def test_encode_frame_allows_concurrent_reads():
    """In a process of its own, since the failure is a deadlock that holds the GIL."""
    assert subprocess.run([sys.executable, "-c", READ_WHILE_ENCODING], timeout=30).returncode == 0
