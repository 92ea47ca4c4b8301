"""Deciding when to switch from Python to compiled code. Both give the same bits, so only time depends on it."""

from collections.abc import Iterator
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, Literal

import numpy as np

from stream.core.frozen import Frozen, get_field_values
from stream.engine.jit.background import CompilationTarget, CompilationTask, get_task
from stream.engine.jit.compiled_loop import CompiledLoop, make_example_arguments
from stream.engine.processor import EventProcessor
from stream.engine.row_loop import process_rows
from stream.engine.state.keyed_store import KeyedStateStore
lazy from stream.engine.jit.compiler import CompiledFunction
lazy from stream.engine.jit.encoded_labels import encode_processor
lazy from stream.engine.records.label_columns import LABEL_SUMMARY_TARGET

MIN_LOOKUP_TIMEOUT_SECONDS = 3.0

type CompileMode = bool | Literal["background", "per_event"] | None


class JitThresholds(Frozen):
    """The seconds of interpreted work, done or pending, above which each step pays for itself."""

    load_seconds: float
    """Import numba and look in the cache, which costs 0.4 to 0.8 s and 110 MB."""

    compile_seconds: float
    """Compile, which takes longer than this, but only once for each machine."""

    is_batch_job: bool = False
    """A batch job waits for the cache lookup, and leaves the compiler process to finish for its next run."""

    may_compile_in_process: bool = True
    """Whether to compile here what a child process cannot. That takes the GIL, and delays the exit."""


THRESHOLDS: dict[CompileMode, JitThresholds] = {
    None: JitThresholds(0.8, 4.0, is_batch_job=True),
    "background": JitThresholds(0.5, 0.5),
    "per_event": JitThresholds(0.75, 4.0, may_compile_in_process=False),
}


class JitPolicy:
    """Interprets a model until the work done and the work pending would have paid for compiled code.

    Args:
        store: The store whose model is run.
        mode: None for a job that ends, "background" for a long-running process, and "per_event" for `Monitor`.
            True always compiles, and False never does.
        encodes_labels: Whether to compile the row loop of `encoded_labels`. Otherwise, for a model of labels, the
            compiled function is the one that summarizes a table's distributions.
    """

    def __init__(
        self, store: KeyedStateStore, mode: CompileMode = None, encodes_labels: bool = False
    ) -> None:
        self.mode, self.encodes_labels = mode, encodes_labels
        self._store = store
        self._processor: EventProcessor | None = None
        self._target: CompilationTarget | None = None
        self._loop: CompiledLoop | None = None
        self._lookup: Future[None] | None = None

    @property
    def is_compiled(self) -> bool:
        """Whether the next batch will run compiled code."""
        task = self._get_task()
        return task is not None and task.compiled is not None

    def add_interpreted_time(self, seconds: float) -> None:
        if task := self._get_task():
            task.interpreted_seconds += seconds

    def detach_compiler(self) -> None:
        """Let a compiler process finish after this one exits, so that the next run finds the code in the cache."""
        if task := self._get_task():
            task.is_detached = True

    def load_cached(self) -> Future[None]:
        """Start loading the code if it is in the cache, whatever the work so far. The future ends with the lookup."""
        if self._lookup is None:
            if (task := self._get_task()) and task.compiled is None:
                self._lookup = task.start_lookup()
            else:
                self._lookup = Future()
                self._lookup.set_result(None)
        return self._lookup

    def get_compiled_function(self, pending_seconds: float = 0.0) -> CompiledFunction | None:
        """Return the compiled code if it is ready. Otherwise take the next step that the work justifies.

        Args:
            pending_seconds: An estimate of the time that interpreting the rest of the batch would take.
        """
        if (task := self._get_task()) is None:
            return None
        if self.mode is True:
            task.load(may_compile=True)
        elif task.compiled is None and task.is_compilable:
            self._advance_task(task, THRESHOLDS[self.mode], pending_seconds)
        return task.compiled

    def _advance_task(self, task: CompilationTask, thresholds: JitThresholds, pending_seconds: float) -> None:
        work_seconds = task.interpreted_seconds + pending_seconds
        if work_seconds <= thresholds.load_seconds:
            return
        lookup = self.load_cached()
        if thresholds.is_batch_job or pending_seconds > thresholds.load_seconds:
            # Loading holds the GIL, so interpreting meanwhile would gain nothing.
            wait(
                [lookup],
                None if thresholds.is_batch_job else max(pending_seconds, MIN_LOOKUP_TIMEOUT_SECONDS),
            )
        if task.compiled or not lookup.done() or work_seconds <= thresholds.compile_seconds:
            return
        if task.can_use_child_process:
            task.is_detached |= thresholds.is_batch_job
            task.start_compilation()
        elif thresholds.is_batch_job:
            task.load(may_compile=True)
        elif thresholds.may_compile_in_process:
            task.start_compilation()

    def get_compiled_loop(self, pending_seconds: float = 0.0) -> CompiledLoop | None:
        """Return `get_compiled_function()` as the row loop of the store's processor."""
        if not self._store.processor.model.traits.has_numeric_state:
            return None
        if (function := self.get_compiled_function(pending_seconds)) is None:
            return None
        self._loop = self._loop or CompiledLoop(function, self._store.processor)
        return self._loop

    def _get_task(self) -> CompilationTask | None:
        if (processor := self._store.processor) is not self._processor:
            self._target = _make_target(encode_processor(processor) if self.encodes_labels else processor)
            self._loop, self._processor = None, processor
        return None if self._target is None or self.mode is False else get_task(self._target)


def _make_target(processor: EventProcessor) -> CompilationTarget | None:
    traits = processor.model.traits
    if not traits.has_numeric_state:
        return LABEL_SUMMARY_TARGET if traits.takes == "label" else None
    signature = tuple(_iterate_types(processor))
    classes = [item for item in signature if isinstance(item, type) and issubclass(item, Frozen)]
    return CompilationTarget(
        str(processor.model.options["model"]),
        process_rows,
        partial(make_example_arguments, processor),
        signature,
        is_builtin=all(cls.__module__.startswith("stream.") for cls in classes),
    )


def _iterate_types(value: Any) -> Iterator[Any]:
    """Yield what determines the numba type of `value`, without importing numba."""
    if isinstance(value, np.ndarray):
        yield value.dtype.str, value.ndim, value.flags.writeable, value.flags.c_contiguous
        return
    yield type(value)
    if isinstance(value, Frozen) or (isinstance(value, tuple) and value and isinstance(value[0], Frozen)):
        for item in get_field_values(value) if isinstance(value, Frozen) else value:
            yield from _iterate_types(item)
