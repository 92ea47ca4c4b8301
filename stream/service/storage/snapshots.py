"""Snapshots of a stream's state, and log truncation.

Recovery reads the latest snapshot and the entries after it. The log is truncated only at a pinned snapshot, which
becomes its base: the state from which the retained events reproduce the published records.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from io import BytesIO
from sqlite3 import Connection
from typing import NamedTuple

from stream.service.storage import log
from stream.service.storage.database import Database, StoreWriteError

PART_BYTES = 512 << 10
"""Each part is its own transaction, so a large snapshot does not block other commits for long."""

STATE_SECTION = "state"
"""The section in the format of `--state`, and the only one that older snapshots retain."""


class StoredSnapshot(NamedTuple):
    id: int
    entry_id: int
    last_record_id: int


class SnapshotContent(NamedTuple):
    """The data of a snapshot. Writing it consumes both iterables."""

    sections: Iterable[tuple[str, bytes]]
    """Pairs of section name and data. Data with the same name is concatenated."""

    pages: Iterable[tuple[int, int, bytes]]
    """The first id, last id and encoded records of each page that is not stored yet."""

    retained_ids: range
    """The ids of the recent records."""


class RetentionPolicy(NamedTuple):
    seconds: float
    size_bytes: int
    """Bytes of log, over all streams."""


def get_last_entry_id(connection: Connection, stream_id: int) -> int:
    (entry_id,) = connection.execute("SELECT max(id) FROM entries WHERE stream = ?", (stream_id,)).fetchone()
    return int(entry_id or (get_latest_snapshot(connection, stream_id) or StoredSnapshot(0, 0, 0)).entry_id)


def save_snapshot(
    database: Database, stream_id: int, entry_id: int, content: SnapshotContent, pinned: bool, now: float
) -> None:
    """Store the state as of `entry_id`, and delete the snapshots that it supersedes. Blocks until committed."""

    def execute(query: str, *values: object) -> None:
        database.write(lambda connection: connection.execute(query, values).close()).result()

    snapshot = database.write(
        partial(_begin_snapshot, stream_id=stream_id, entry_id=entry_id, retained_ids=content.retained_ids)
    ).result()
    try:
        for section, data in content.sections:
            for start in range(0, len(data), PART_BYTES):
                part = memoryview(data)[start : start + PART_BYTES]
                execute("INSERT INTO parts VALUES (NULL, ?, ?, ?)", snapshot, section, part)
        for page in content.pages:
            execute("INSERT INTO pages VALUES (?, ?, ?, ?)", stream_id, *page)
        finish = partial(
            _finish_snapshot,
            stream_id=stream_id,
            snapshot=snapshot,
            retained_ids=content.retained_ids,
            pinned=pinned,
            now=now,
        )
        database.write(finish).result()
    except StoreWriteError:
        database.write(partial(_drop_unfinished, stream_id=stream_id)).exception()
        raise


def _drop_unfinished(connection: Connection, stream_id: int) -> None:
    connection.execute("DELETE FROM snapshots WHERE stream = ? AND taken IS NULL", (stream_id,))
    connection.execute(
        "DELETE FROM pages WHERE stream = ? AND first > ?",
        (stream_id, get_last_record_id(connection, stream_id)),
    )


def _begin_snapshot(connection: Connection, stream_id: int, entry_id: int, retained_ids: range) -> int:
    _drop_unfinished(connection, stream_id)
    query = "INSERT INTO snapshots (stream, entry, last_record) VALUES (?, ?, ?)"
    return connection.execute(query, (stream_id, entry_id, retained_ids.stop - 1)).lastrowid or 0


def _finish_snapshot(
    connection: Connection, stream_id: int, snapshot: int, retained_ids: range, pinned: bool, now: float
) -> None:
    connection.execute("UPDATE snapshots SET taken = ?, pinned = ? WHERE id = ?", (now, pinned, snapshot))
    connection.execute("DELETE FROM pages WHERE stream = ? AND last < ?", (stream_id, retained_ids.start))
    older = "FROM snapshots WHERE stream = ? AND id < ?"
    connection.execute(f"DELETE {older} AND NOT pinned", (stream_id, snapshot))
    connection.execute(
        f"DELETE FROM parts WHERE snapshot IN (SELECT id {older}) AND section != ?",
        (stream_id, snapshot, STATE_SECTION),
    )


def get_latest_snapshot(connection: Connection, stream_id: int) -> StoredSnapshot | None:
    query = (
        "SELECT id, entry, last_record FROM snapshots WHERE stream = ? AND taken NOT NULL ORDER BY id DESC"
    )
    row = connection.execute(query + " LIMIT 1", (stream_id,)).fetchone()
    return StoredSnapshot(*row) if row else None


def get_last_record_id(connection: Connection, stream_id: int) -> int:
    snapshot = get_latest_snapshot(connection, stream_id)
    return snapshot.last_record_id if snapshot else 0


def read_pages(
    connection: Connection, stream_id: int, snapshot: StoredSnapshot
) -> Iterator[tuple[int, bytes]]:
    query = "SELECT first, data FROM pages WHERE stream = ? AND last <= ? ORDER BY first"
    return connection.execute(query, (stream_id, snapshot.last_record_id))


def get_base_snapshot(connection: Connection, stream_id: int) -> StoredSnapshot | None:
    """The snapshot before the first retained entry, or None if the log has never been truncated."""
    row = connection.execute(
        "SELECT id, entry, last_record FROM snapshots WHERE stream = ?1 AND pinned"
        " AND NOT EXISTS (SELECT 1 FROM entries WHERE stream = ?1 AND id <= entry) ORDER BY id DESC LIMIT 1",
        (stream_id,),
    ).fetchone()
    return StoredSnapshot(*row) if row else None


def read_section(connection: Connection, snapshot: StoredSnapshot, name: str) -> bytes:
    query = "SELECT data FROM parts WHERE snapshot = ? AND section = ? ORDER BY id"
    buffer = BytesIO()  # `bytes.join` would hold all parts and the result at once
    buffer.writelines(data for (data,) in connection.execute(query, (snapshot.id, name)))
    return buffer.getvalue()


def needs_pin(connection: Connection, stream_id: int, retention: RetentionPolicy, now: float) -> bool:
    """Whether the entries since the last pinned snapshot span more than half of `retention`."""
    first = connection.execute(
        "SELECT id, written FROM entries WHERE stream = ?1"
        " AND id > (SELECT ifnull(max(entry), 0) FROM snapshots WHERE stream = ?1 AND pinned)"
        " ORDER BY id LIMIT 1",
        (stream_id,),
    ).fetchone()
    return bool(first) and (
        log.get_end_offset(connection) - first[0] > retention.size_bytes / 2
        or now - first[1] > retention.seconds / 2
    )


def find_truncation_points(
    connection: Connection, retention: RetentionPolicy, now: float
) -> Iterator[tuple[int, int]]:
    """Yield the id of each stream whose log can be truncated, and the last entry id to delete."""
    yield from connection.execute(
        "SELECT stream, max(entry) FROM snapshots AS pin WHERE pinned AND (entry < ? OR taken < ?)"
        " AND EXISTS (SELECT 1 FROM entries WHERE stream = pin.stream AND id <= pin.entry) GROUP BY stream",
        (log.get_end_offset(connection) - retention.size_bytes, now - retention.seconds),
    ).fetchall()


def truncate_log(connection: Connection, stream_id: int, entry_id: int) -> None:
    connection.execute("DELETE FROM entries WHERE stream = ? AND id <= ?", (stream_id, entry_id))
    connection.execute("DELETE FROM snapshots WHERE stream = ? AND entry < ?", (stream_id, entry_id))


def count_excess_free_pages(connection: Connection) -> int:
    """The number of free pages beyond those that the next snapshots and entries will reuse."""
    free, total = connection.execute("SELECT * FROM pragma_freelist_count, pragma_page_count").fetchone()
    return max(int(free - (total - free)) - 128, 0)


def release_pages(connection: Connection, count: int) -> None:
    """Return free pages to the file system."""
    for _ in range(count):  # the sqlite3 module steps this pragma once, which releases one page
        connection.execute("PRAGMA incremental_vacuum(1)").close()
