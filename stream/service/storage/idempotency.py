"""Responses stored by Idempotency-Key, so that a retry gets the same response and processes nothing."""

from sqlite3 import Connection
from typing import NamedTuple

from stream.service.storage.log import ROW_OVERHEAD_BYTES

RETENTION_SECONDS = 24 * 3600
RETENTION_BYTES = 256 << 20


class StoredResponse(NamedTuple):
    key: str
    fingerprint: bytes
    """The SHA-256 of the request body."""

    body: bytes


def find_response(connection: Connection, stream_id: int, key: str) -> StoredResponse | None:
    query = "SELECT key, fingerprint, answer FROM receipts WHERE stream = ? AND key = ?"
    row = connection.execute(query, (stream_id, key)).fetchone()
    return StoredResponse(*row) if row else None


def add_responses(
    connection: Connection, stream_id: int, responses: list[StoredResponse], now: float
) -> None:
    connection.executemany(
        "INSERT INTO receipts VALUES ((SELECT ifnull(max(id), 0) FROM receipts) + ?, ?, ?, ?, ?, ?)",
        [
            (
                ROW_OVERHEAD_BYTES + 2 * len(key) + len(fingerprint) + len(body),
                stream_id,
                key,
                fingerprint,
                now,
                body,
            )
            for key, fingerprint, body in responses
        ],
    )


def find_expired_id(connection: Connection, now: float) -> int:
    """The id up to which responses exceed either retention limit, or 0. Scans a bounded number of rows."""
    (expired_id,) = connection.execute(
        "SELECT max(id) FROM (SELECT id, written FROM receipts ORDER BY id LIMIT ?)"
        " WHERE written < ? OR id < (SELECT max(id) FROM receipts) - ?",
        (10_000, now - RETENTION_SECONDS, RETENTION_BYTES),
    ).fetchone()
    return int(expired_id or 0)


def remove_responses(connection: Connection, up_to: int) -> None:
    connection.execute("DELETE FROM receipts WHERE id <= ?", (up_to,))
