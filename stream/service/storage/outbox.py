"""The transactional outbox: a webhook message is committed with its event and deleted once delivered."""

from sqlite3 import Connection

from stream.connectors.webhooks.sender import MAX_PENDING_MESSAGES


def add_messages(connection: Connection, messages: list[tuple[str, bytes]]) -> None:
    connection.executemany("INSERT INTO outbox VALUES (NULL, ?, ?)", messages)


def read_messages(
    connection: Connection, webhook: str, after_id: int, max_count: int
) -> list[tuple[int, bytes]]:
    query = "SELECT id, message FROM outbox WHERE webhook = ? AND id > ? ORDER BY id LIMIT ?"
    return connection.execute(query, (webhook, after_id, max_count)).fetchall()


def count_pending(connection: Connection, webhook: str) -> int:
    return int(connection.execute("SELECT count(*) FROM outbox WHERE webhook = ?", (webhook,)).fetchone()[0])


def find_overflow_id(connection: Connection, webhook: str) -> int:
    """The id up to which messages are beyond the limit, or 0."""
    query = "SELECT id FROM outbox WHERE webhook = ? ORDER BY id DESC LIMIT 1 OFFSET ?"
    return int((connection.execute(query, (webhook, MAX_PENDING_MESSAGES)).fetchone() or (0,))[0])


def remove_messages(connection: Connection, ids: list[int]) -> int:
    return connection.executemany("DELETE FROM outbox WHERE id = ?", zip(ids)).rowcount


def remove_oldest_messages(connection: Connection, webhook: str, last_id: int) -> int:
    return connection.execute("DELETE FROM outbox WHERE webhook = ? AND id <= ?", (webhook, last_id)).rowcount


def retain_webhooks(connection: Connection, webhooks: list[str]) -> None:
    connection.execute(f"DELETE FROM outbox WHERE webhook NOT IN ({','.join('?' * len(webhooks))})", webhooks)
