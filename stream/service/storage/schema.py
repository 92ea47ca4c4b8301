"""The tables. Any change to them, or to what their blobs hold, needs a new `VERSION` and a migration."""

VERSION = 2
"""Version 2 adds tables, and its snapshots may be in state format 2, which older releases cannot read."""

APPLICATION_ID = 0x42595354

TABLES = """
CREATE TABLE streams (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE, spec TEXT NOT NULL);

-- An entry's id is the number of bytes ever logged up to its end, so a difference of ids is a size.
CREATE TABLE entries (
    id INTEGER PRIMARY KEY,
    stream INTEGER NOT NULL REFERENCES streams ON DELETE CASCADE,
    written REAL NOT NULL,
    kind TEXT NOT NULL,
    events INTEGER NOT NULL,
    body BLOB NOT NULL
);
CREATE INDEX entries_by_stream ON entries (stream, id);

-- The state after `entry`. It is written part by part, and is complete once `taken` is set.
-- A pinned snapshot is a point up to which the log may later be truncated.
CREATE TABLE snapshots (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    stream INTEGER NOT NULL REFERENCES streams ON DELETE CASCADE,
    entry INTEGER NOT NULL,
    last_record INTEGER NOT NULL,
    taken REAL,
    pinned INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE parts (
    id INTEGER PRIMARY KEY,
    snapshot INTEGER NOT NULL REFERENCES snapshots ON DELETE CASCADE,
    section TEXT NOT NULL,
    data BLOB NOT NULL
);
CREATE INDEX parts_by_snapshot ON parts (snapshot, section, id);

-- The recent records. Each snapshot adds those since the one before, so that they are written only once.
CREATE TABLE pages (
    stream INTEGER NOT NULL REFERENCES streams ON DELETE CASCADE,
    first INTEGER NOT NULL,
    last INTEGER NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (stream, first)
);

-- Responses stored by Idempotency-Key. The id counts bytes, as an entry's does.
CREATE TABLE receipts (
    id INTEGER PRIMARY KEY,
    stream INTEGER NOT NULL REFERENCES streams ON DELETE CASCADE,
    key TEXT NOT NULL,
    fingerprint BLOB NOT NULL,
    written REAL NOT NULL,
    answer BLOB NOT NULL,
    UNIQUE (stream, key)
);

CREATE TABLE positions (
    stream INTEGER NOT NULL REFERENCES streams ON DELETE CASCADE,
    source TEXT NOT NULL,
    position BLOB NOT NULL,
    PRIMARY KEY (stream, source)
);

CREATE TABLE outbox (id INTEGER PRIMARY KEY AUTOINCREMENT, webhook TEXT NOT NULL, message BLOB NOT NULL);
CREATE INDEX outbox_by_webhook ON outbox (webhook, id);
"""

# Run whenever a store is opened for writing, which also migrates version 1.
TABLES_SINCE_VERSION_2 = """
CREATE TABLE IF NOT EXISTS mutes (id INTEGER PRIMARY KEY AUTOINCREMENT, body TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS incidents (id INTEGER PRIMARY KEY, body BLOB NOT NULL);
"""
