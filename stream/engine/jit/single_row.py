"""Calling the compiled row loop for one event at a time."""

from operator import attrgetter
from struct import Struct
from typing import Any

import numpy as np

from stream.core.event import Event
from stream.core.model import Traits
from stream.engine.jit.compiled_loop import make_read_only, to_nested_tuples
from stream.engine.records.columns import OutputColumns
from stream.engine.records.output_block import OutputBlock
from stream.engine.row_loop import SCALAR_INPUT_DEFAULTS, InputColumns

_SCALARS_DTYPE = np.dtype([(name, type(x)) for name, x in SCALAR_INPUT_DEFAULTS.items()], align=True)
_SCALARS_STRUCT = Struct("".join(np.dtype(type(x)).char for x in SCALAR_INPUT_DEFAULTS.values()))
_DEFAULT_SCALARS = _SCALARS_STRUCT.pack(*SCALAR_INPUT_DEFAULTS.values())
_get_scalars = attrgetter(*SCALAR_INPUT_DEFAULTS)


def has_scalar_events(traits: Traits) -> bool:
    """Return whether the model compiles, and its events fit in a `SingleRowTable`."""
    return traits.has_numeric_state and traits.takes != "vector" and "features" not in traits.covariates


class SingleRowTable:
    """A table of one event, whose `slot`, `value` and `status` are memoryviews of one element.

    The loop is bound to `arguments` once, and each event overwrites the row.
    """

    def __init__(self, columns: OutputColumns, output: OutputBlock) -> None:
        slot, value, status = np.zeros(1, np.int32), np.zeros(1), np.zeros(1, np.uint8)
        self.slot, self.status = slot.data, status.data
        self.value: Any = value.data
        scalars = np.zeros(1, _SCALARS_DTYPE)
        self._scalars = scalars.view(np.uint8).data[: _SCALARS_STRUCT.size]
        self.clear_details()
        inputs: dict[str, Any] = {"slot": slot, "value": value, "features": np.zeros((1, 0))}
        inputs |= {name: scalars[name] for name in SCALAR_INPUT_DEFAULTS}
        self.arguments = (
            to_nested_tuples(InputColumns(**{name: make_read_only(x) for name, x in inputs.items()})),
            to_nested_tuples(columns),
            output,
            status,
        )

    def set_details(self, event: Event) -> None:
        """Write the event's fields other than its value."""
        _SCALARS_STRUCT.pack_into(self._scalars, 0, *_get_scalars(event))

    def clear_details(self) -> None:
        self._scalars[:] = _DEFAULT_SCALARS
