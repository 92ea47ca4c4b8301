"""The table of mutes. Each row holds one mute as JSON."""

from sqlite3 import Connection


def list_mutes(connection: Connection) -> dict[int, str]:
    return dict(connection.execute("SELECT id, body FROM mutes ORDER BY id"))


def add_mute(connection: Connection, body: str) -> int:
    return connection.execute("INSERT INTO mutes (body) VALUES (?)", (body,)).lastrowid or 0


def remove_mutes(connection: Connection, ids: list[int]) -> None:
    connection.executemany("DELETE FROM mutes WHERE id = ?", [(mute_id,) for mute_id in ids])
