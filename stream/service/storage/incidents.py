"""The stored incidents, each as one MessagePack body."""

from collections.abc import Iterable
from sqlite3 import Connection


def read_incidents(connection: Connection) -> dict[int, bytes]:
    return dict(connection.execute("SELECT id, body FROM incidents ORDER BY id"))


def write_incidents(connection: Connection, bodies: dict[int, bytes], removed_ids: Iterable[int]) -> None:
    connection.executemany("INSERT OR REPLACE INTO incidents VALUES (?, ?)", bodies.items())
    connection.executemany("DELETE FROM incidents WHERE id = ?", zip(removed_ids))
