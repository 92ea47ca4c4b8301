"""A saved state on disk."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Unpack

from stream.core.errors import StateError, UsageError
from stream.core.options import expand_options
from stream.engine.engine import Engine
from stream.engine.monitor import Monitor
from stream.engine.options import MonitorKeywords
from stream.engine.state_access import parse_model_options
from stream.io.atomic import atomic_write
from stream.io.readers import InputOptions
from stream.updaters.factory import ModelLike
from stream.updaters.factory import model as build_model
lazy from stream.decisions.experiment import Experiment
lazy from stream.io.experiment_state import restore_experiment, serialize_experiment

ROLLBACK_KEY = "undo"


class StateFile:
    """Restores an engine from `path`, if the file exists, and saves it there."""

    def __init__(self, path: str | os.PathLike[str], engine: Engine) -> None:
        self.path, self._engine = Path(path), engine
        self.metadata: dict[str, Any] = {}
        """Saved atomically with the state: the files that it has processed, and its position in a source."""

        self._file_signature = self._read_file_signature()
        if self._file_signature is not None:
            self.metadata = _read_state_file(self.path, engine.restore)
        # A rollback point is valid only until another event is processed.
        self._rollback_state = self.metadata.pop(ROLLBACK_KEY, None)
        if not os.access(self.path.resolve().parent, os.W_OK):
            raise UsageError(f"cannot write {str(self.path)!r}: its directory is missing or read-only")

    def save(self) -> None:
        data = self._engine.serialize(self.metadata)
        with atomic_write(self.path) as file:
            file.write(data)
            self.require_unchanged()
        self._file_signature = self._read_file_signature()

    def save_rollback_point(self, files: list[dict[str, Any]]) -> None:
        """Keep the current state, with `files` as processed, in case the next line is partially written."""
        self.metadata[ROLLBACK_KEY] = self._engine.serialize(self.metadata | {"files": files})

    def keep_rollback_point(self) -> None:
        """Carry the previous run's rollback point over, since this run processes no event."""
        if self._rollback_state:
            self.metadata[ROLLBACK_KEY] = self._rollback_state

    def rollback_partial_line(self, path: Path | None = None) -> bool:
        """Before any event is processed, undo a last line that had no line break, if it was in `path`."""
        if not self._rollback_state or (path and self.metadata["files"][-1]["path"] != str(path.resolve())):
            return False
        self.metadata.clear()
        self.metadata.update(self._engine.restore(self._rollback_state))
        self._rollback_state = None
        return True

    def require_same_column_roles(self, columns: InputOptions) -> None:
        """Columns may be renamed between runs but not reordered, and the `success` label must not change."""
        saved_roles = self.metadata.setdefault("meaning", {})
        roles = {
            role: [name.casefold() for name in columns.get_column_names(role)]
            for role in ("value", "features", "success")
        }
        for role, names in roles.items():
            saved_names = saved_roles.get(role)
            if (
                names
                and saved_names
                and names != saved_names
                and (role == "success" or sorted(names) == sorted(saved_names))
            ):
                raise StateError(
                    f"the state {str(self.path)!r} was made with --{role} {','.join(saved_names)}"
                )
            saved_roles[role] = names or saved_names

    def require_unchanged(self) -> None:
        """Raise `StateError` if another process has saved the file, whose events a save would lose."""
        if self._read_file_signature() not in (None, self._file_signature):
            raise StateError(
                f"another process has saved {str(self.path)!r} meanwhile, so this run was not saved"
            )

    def _read_file_signature(self) -> tuple[int, ...] | None:
        if not self.path.exists():
            return None
        status = self.path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns


def _read_state_file[Result](path: Path, parse: Callable[[bytes], Result]) -> Result:
    try:
        return parse(path.read_bytes())
    except (StateError, OSError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise StateError(f"cannot use the state {str(path)!r}: {cause}") from None


def save(monitor: Monitor | Experiment, path: str | os.PathLike[str]) -> None:
    """Write the state of a `Monitor` or an `Experiment` to `path`, atomically, in the format of `--state`."""
    if isinstance(monitor, Monitor):
        with monitor.lock:
            data = monitor.accessor.serialize(monitor.checkpoint_metadata)
    else:
        data = serialize_experiment(monitor)
    with atomic_write(Path(path)) as file:
        file.write(data)


@expand_options
def load(
    path: str | os.PathLike[str], model: ModelLike | None = None, **options: Unpack[MonitorKeywords]
) -> Monitor | Any:
    """Return a `Monitor` that continues from a saved state, or the `Experiment` if one was saved.

    Args:
        path: A file written by `save` or by `--state`.
        model: The model that saved the state. A built-in model may be omitted, since the file names it.

    Raises:
        StateError: If the file is damaged, from a later release, or from another model.
    """

    def restore(data: bytes) -> Monitor | Experiment:
        monitor = Monitor(_build_saved_model(data) if model is None else model, **options)
        monitor.checkpoint_metadata = monitor.accessor.restore(data)
        if saved_experiment := monitor.checkpoint_metadata.get("experiment"):
            return restore_experiment(monitor.accessor, saved_experiment)
        monitor.checkpoint_metadata.pop(ROLLBACK_KEY, None)
        return monitor

    return _read_state_file(Path(path), restore)


def load_engine(path: str | os.PathLike[str]) -> Engine:
    """An `Engine` with a saved state of a built-in model, for reading its keys."""

    def restore(data: bytes) -> Engine:
        engine = Engine(_build_saved_model(data))
        engine.restore(data)
        return engine

    return _read_state_file(Path(path), restore)


def read_model_options(path: Path) -> dict[str, Any]:
    """The options of the model that saved this state."""
    return _read_state_file(path, parse_model_options)


def _build_saved_model(data: bytes) -> Any:
    options = dict(parse_model_options(data))
    try:
        return build_model(options.pop("model"), **options)
    except UsageError as error:
        raise StateError(f"pass the model that saved it, since {error}") from None
