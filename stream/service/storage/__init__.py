"""The service's durable store: one SQLite file with each stream's event log and snapshots."""

from stream.service.storage.database import (
    DEFAULT_DATA_DIRECTORY,
    Database,
    StoreWriteError,
    backup_store,
    open_read_transaction,
)

__all__ = ["DEFAULT_DATA_DIRECTORY", "Database", "StoreWriteError", "backup_store", "open_read_transaction"]
