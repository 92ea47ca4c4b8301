"""Opens the SQLite store, and commits write jobs in groups."""

import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from sqlite3 import Connection
from tempfile import TemporaryDirectory
from typing import Any

from stream.core.errors import StateError, StreamError, UsageError
from stream.service.storage.schema import APPLICATION_ID, TABLES, TABLES_SINCE_VERSION_2, VERSION

DEFAULT_DATA_DIRECTORY = Path("bayes-stream-data")
STORE_FILENAME = "store.sqlite"

WriteJob = tuple[Callable[[Connection], Any], Future[Any]]


class StoreWriteError(StreamError):
    """A transaction failed and was rolled back."""


class Database:
    """The only writer of a data directory. Jobs that are queued together share a transaction and one fsync."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.is_failing = False
        """Whether the last transaction failed."""

        self.commit_count = self.failure_count = 0
        self._directory_lock = _lock_directory(directory)
        try:
            self._connection = _open_for_writing(directory)
            self.reader = _open_for_reading(directory)
            """For short queries on the creating thread. Other threads use `open_read_transaction`."""
        except BaseException:
            self._directory_lock.close()
            raise
        self._jobs: SimpleQueue[WriteJob | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run_writer, name="store", daemon=True)
        self._thread.start()

    def write[Result](self, job: Callable[[Connection], Result]) -> Future[Result]:
        """Run `job` in a transaction. The future gets its result once committed, or `StoreWriteError`."""
        future: Future[Result] = Future()
        future.set_running_or_notify_cancel()
        self._jobs.put((job, future))
        return future

    @property
    def size_bytes(self) -> int:
        """Bytes on disk."""
        return sum(path.stat().st_size for path in self.directory.glob(f"{STORE_FILENAME}*"))

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join()
        for connection in (self.reader, self._connection, self._directory_lock):
            connection.close()

    def _run_writer(self) -> None:
        while True:
            queued = [self._jobs.get()]
            queued += [self._jobs.get() for _ in range(self._jobs.qsize())]
            if jobs := [job for job in queued if job]:
                self._commit(jobs)
            if len(jobs) < len(queued):
                return
            del queued, jobs  # they may hold a whole snapshot

    def _commit(self, jobs: list[WriteJob]) -> None:
        connection = self._connection
        try:
            connection.execute("BEGIN IMMEDIATE")
            results = [job(connection) for job, _ in jobs]
            connection.execute("COMMIT")
        except Exception as error:
            with suppress(sqlite3.Error):
                connection.rollback()
                connection.execute("PRAGMA wal_checkpoint")  # lets the next write reuse the journal's space
            self.is_failing, self.failure_count = True, self.failure_count + 1
            for _, future in jobs:
                future.set_exception(StoreWriteError(f"the store could not be written: {error}"))
        else:
            self.is_failing, self.commit_count = False, self.commit_count + 1
            for (_, future), result in zip(jobs, results, strict=True):
                future.set_result(result)


def probe_write(connection: Connection) -> None:
    """A write job that changes nothing, but fails if the store cannot be written."""
    connection.execute(f"PRAGMA user_version = {VERSION}")


@contextmanager
def open_read_transaction(directory: Path) -> Iterator[Connection]:
    """A consistent read-only view of the store, whether or not a service is writing to it."""
    with closing(_open_for_reading(directory)) as connection, _translate_errors(directory, sqlite3.Error):
        connection.execute("BEGIN")
        yield connection


def backup_store(directory: Path, target: Path) -> None:
    """Copy a consistent view of the store into the directory `target`, from which a service can start."""
    if (target / STORE_FILENAME).exists():
        raise UsageError(f"{target} already holds a store; choose an empty directory")
    with closing(_open_for_reading(directory)) as source, _translate_errors(target):
        target.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _create_store_file(target) as copy:
            source.backup(copy)


@contextmanager
def _translate_errors(directory: Path, error_types: Any = (sqlite3.Error, OSError)) -> Iterator[None]:
    try:
        yield
    except error_types as error:
        raise StateError(f"the store in {directory} cannot be used: {error}") from None


def _lock_directory(directory: Path) -> Connection:
    """SQLite's file lock is portable, and is released however the process exits."""
    with _translate_errors(directory):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = sqlite3.connect(directory / "lock", timeout=0, isolation_level=None)
        try:
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            lock.close()
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            raise UsageError(
                f"{directory} is in use by another service; give this one its own --data"
            ) from None
        return lock


@contextmanager
def _create_store_file(directory: Path) -> Iterator[Connection]:
    """Yield a connection to a temporary file, which then becomes the store: a crash leaves no partial store."""
    with TemporaryDirectory(dir=directory) as temporary_directory:
        with closing(sqlite3.connect(path := Path(temporary_directory, STORE_FILENAME))) as connection:
            yield connection
        path.replace(directory / STORE_FILENAME)
    _sync_directory(directory)
    _sync_directory(directory.resolve().parent)


def _open_for_writing(directory: Path) -> Connection:
    with _translate_errors(directory):
        if not (path := directory / STORE_FILENAME).exists():
            with _create_store_file(directory) as connection:
                connection.executescript(
                    f"PRAGMA page_size = 8192; PRAGMA auto_vacuum = INCREMENTAL; BEGIN; {TABLES}"
                    f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION}; COMMIT"
                )
        connection = _connect(path, check_same_thread=False)
        connection.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
            "PRAGMA wal_autocheckpoint = 256;"  # a checkpoint delays the next commit, so keep each small
            f"PRAGMA journal_size_limit = {32 << 20}; PRAGMA foreign_keys = ON; PRAGMA secure_delete = OFF;"
            f"BEGIN; {TABLES_SINCE_VERSION_2} PRAGMA user_version = {VERSION}; COMMIT"
        )
        return connection


def _open_for_reading(directory: Path) -> Connection:
    if not (path := directory / STORE_FILENAME).is_file():
        raise UsageError(f"there is no store in {directory}; set --data to the service's directory")
    # In WAL mode even a reader creates files beside the store, unless it is opened as immutable. That is
    # safe when there is no WAL file, since a running service always has one.
    is_immutable = not os.access(directory, os.W_OK) and not Path(f"{path}-wal").exists()
    with _translate_errors(directory):
        connection = _connect(path, is_immutable=is_immutable)
        connection.execute("PRAGMA query_only = ON")
        return connection


def _connect(path: Path, *, is_immutable: bool = False, check_same_thread: bool = True) -> Connection:
    """Open an existing store of a supported version."""
    if not path.stat().st_size:  # SQLite would take it for a new database, and delete its WAL file
        raise StateError(
            f"{path} is empty (0 bytes); restore it from a backup, or delete it to start a new store"
        )
    uri = f"{path.absolute().as_uri()}?immutable={is_immutable:d}"
    connection = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=check_same_thread)
    try:
        _check_version(connection, path)
    except BaseException:
        connection.close()
        raise
    return connection


def _check_version(connection: Connection, path: Path) -> None:
    application, version = connection.execute(
        "SELECT * FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application != APPLICATION_ID:
        raise StateError(f"{path} is not a bayes-stream store")
    if version > VERSION:
        raise StateError(
            f"{path} has format version {version}; this release reads versions up to {VERSION}, so upgrade it"
        )


def _sync_directory(directory: Path) -> None:
    """Make directory entries durable. Windows cannot open a directory, and does not need to."""
    with suppress(PermissionError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
