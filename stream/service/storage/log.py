"""The stream table, and each stream's write-ahead log."""

from collections.abc import Iterator, Sequence
from sqlite3 import Connection
from typing import Any, NamedTuple

import msgspec
import polars as pl

from stream.core.event import Key

ROW_OVERHEAD_BYTES = 64
"""Approximate bytes that SQLite adds for a row and its index entry."""


class DeleteKeys(NamedTuple):
    keys: list[Key]


class Tick(NamedTuple):
    time: float


class Resume(NamedTuple):
    time: float


class SetMutes(NamedTuple):
    matchers: list[Any]
    """Each `MuteMatcher`, or its JSON value."""


ControlChange = DeleteKeys | Tick | Resume | SetMutes
"""Deleted keys, event time that passed without an event, event time that passed during downtime, or new mutes."""

Change = pl.DataFrame | ControlChange
CONTROL_TYPES: dict[str, type[ControlChange]] = {
    "forget": DeleteKeys,
    "tick": Tick,
    "resume": Resume,
    "mutes": SetMutes,
}
"""By the value of the column `entries.kind`, which is part of the stored format."""

_KIND_BY_TYPE = {cls: kind for kind, cls in CONTROL_TYPES.items()}


class LogEntry(NamedTuple):
    kind: str
    event_count: int
    body: bytes

    @classmethod
    def from_change(cls, change: Change) -> LogEntry:
        if isinstance(change, pl.DataFrame):
            return cls("events", change.height, encode_frame(change))
        return cls(_KIND_BY_TYPE[type(change)], 0, msgspec.json.encode(change[0]))

    def to_change(self) -> Change:
        if self.kind == "events":
            return decode_frame(self.body)
        return CONTROL_TYPES[self.kind](msgspec.json.decode(self.body))


def encode_frame(frame: pl.DataFrame) -> bytes:
    """Encode a table as an Arrow IPC stream."""
    # Polars locks the frame while writing and needs the GIL meanwhile. A thread that reads the frame's height
    # waits for that lock while holding the GIL: a deadlock. A clone shares the data but not the lock.
    return frame.clone().write_ipc_stream(None, compression="lz4").getvalue()


def encode_frames_incrementally(frames: list[pl.DataFrame]) -> Iterator[bytes]:
    """Yield the parts of one Arrow IPC stream. Empties `frames`, so that each table is freed once encoded."""
    start = 0
    while frames:
        data = encode_frame(frames.pop(0))
        # A stream is a schema, which gives its length after a 4-byte marker, then batches, then an 8-byte end.
        yield data[start : -8 if frames else None]
        start = 8 + int.from_bytes(data[4:8], "little")


def decode_frame(data: bytes) -> pl.DataFrame:
    return pl.read_ipc_stream(data)


def list_streams(connection: Connection) -> dict[str, tuple[int, dict[str, Any]]]:
    """Each stream's id and options, by name."""
    rows = connection.execute("SELECT id, name, spec FROM streams ORDER BY id").fetchall()
    return {name: (stream_id, msgspec.json.decode(options_json)) for stream_id, name, options_json in rows}


def add_stream(connection: Connection, name: str, options: dict[str, Any]) -> int:
    options_json = msgspec.json.encode(options).decode()
    return (
        connection.execute("INSERT INTO streams (name, spec) VALUES (?, ?)", (name, options_json)).lastrowid
        or 0
    )


def set_options(connection: Connection, stream_id: int, options: dict[str, Any]) -> None:
    options_json = msgspec.json.encode(options).decode()
    connection.execute("UPDATE streams SET spec = ? WHERE id = ?", (options_json, stream_id))


def remove_stream(connection: Connection, stream_id: int) -> None:
    connection.execute("DELETE FROM streams WHERE id = ?", (stream_id,))


# Snapshots are included so that ids keep increasing after the whole log has been truncated.
_END = "max((SELECT ifnull(max(id), 0) FROM entries), (SELECT ifnull(max(entry), 0) FROM snapshots))"


def get_end_offset(connection: Connection) -> int:
    """The highest entry id of any stream."""
    return int(connection.execute(f"SELECT {_END}").fetchone()[0])


def append_entries(connection: Connection, stream_id: int, entries: Sequence[LogEntry], now: float) -> None:
    for entry in entries:
        connection.execute(
            f"INSERT INTO entries VALUES ({_END} + ?, ?, ?, ?, ?, ?)",
            (len(entry.body) + ROW_OVERHEAD_BYTES, stream_id, now, *entry),
        )


def probe_free_space(connection: Connection, stream_id: int, size: int) -> None:
    """Write and delete an entry of `size` bytes, to test for free space."""
    append_entries(connection, stream_id, [LogEntry("probe", 0, bytes(size))], 0.0)
    connection.execute("DELETE FROM entries WHERE id = (SELECT max(id) FROM entries)")


def read_changes(connection: Connection, stream_id: int, after_id: int = 0) -> Iterator[tuple[int, Change]]:
    query = "SELECT id, kind, events, body FROM entries WHERE stream = ? AND id > ? ORDER BY id"
    for entry_id, *columns in connection.execute(query, (stream_id, after_id)):
        yield entry_id, LogEntry(*columns).to_change()


def get_last_write_time(connection: Connection, stream_id: int) -> float | None:
    """The wall-clock time of the stream's last entry."""
    query = "SELECT written FROM entries WHERE stream = ? ORDER BY id DESC LIMIT 1"
    row = connection.execute(query, (stream_id,)).fetchone()
    return float(row[0]) if row else None


def get_deleted_keys(connection: Connection, stream_id: int) -> dict[Key, int]:
    """For each key whose deletion is in the log, the id of the last entry that deleted it."""
    query = "SELECT id, body FROM entries WHERE stream = ? AND kind = 'forget' ORDER BY id"
    rows = connection.execute(query, (stream_id,))
    return {key: entry_id for entry_id, body in rows for key in msgspec.json.decode(body)}


def get_positions(connection: Connection, stream_id: int) -> dict[str, Any]:
    rows = connection.execute("SELECT source, position FROM positions WHERE stream = ?", (stream_id,))
    return {source: msgspec.json.decode(position) for source, position in rows}


def set_position(connection: Connection, stream_id: int, source: str, position: bytes) -> None:
    connection.execute("REPLACE INTO positions VALUES (?, ?, ?)", (stream_id, source, position))
