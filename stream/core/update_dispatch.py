"""Moving the updates of a busy `SequentialModel` to compiled code, which gives the same bits."""

import sys

from stream.core.model import InPlaceModel
lazy from stream.engine.jit.compiled_update import CompiledUpdate, UpdateProfiler

SAMPLE_INTERVAL = 64
"""One event in this many is timed, by `update` and by `Monitor`."""

MAX_DISPATCHER_COUNT = 64

ENGINE_IMPORT_SECONDS = 0.5
"""Until updates have taken this long, they are not worth importing the engine for."""


class UpdateDispatcher:
    """The state of one model object's updates. `compiled` is set once compiled code is loaded."""

    def __init__(self, model: InPlaceModel) -> None:
        self.compiled: CompiledUpdate | None = None
        self.events_until_sample = SAMPLE_INTERVAL
        self._model, self._seconds = model, 0.0
        self._profiler: UpdateProfiler | None = None

    def add_sample(self, seconds: float) -> None:
        """Record the time of an update in Python."""
        self.events_until_sample = SAMPLE_INTERVAL
        self._seconds += seconds * SAMPLE_INTERVAL
        if not self.compiled and (
            self._seconds > ENGINE_IMPORT_SECONDS or "stream.engine.jit.policy" in sys.modules
        ):
            self._profiler = self._profiler or UpdateProfiler(self._model)
            self.compiled = self._profiler.add_sample(seconds)


_dispatchers: dict[int, UpdateDispatcher] = {}
"""By the model's id, since hashing a model takes as long as an update. A dispatcher keeps its model alive."""


def get_dispatcher(model: InPlaceModel) -> UpdateDispatcher:
    if (dispatcher := _dispatchers.get(id(model))) is None:
        if len(_dispatchers) >= MAX_DISPATCHER_COUNT:
            _dispatchers.clear()
        dispatcher = _dispatchers[id(model)] = UpdateDispatcher(model)
    return dispatcher
