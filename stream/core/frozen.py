"""The base class of immutable values, and their conversion to and from state vectors."""

import struct
from typing import TYPE_CHECKING, Any, ClassVar, dataclass_transform

import msgspec

if TYPE_CHECKING:  # subclasses inherit `frozen`, which type checkers cannot tell from msgspec's stubs

    @dataclass_transform(frozen_default=True)
    class _Struct:
        __struct_fields__: ClassVar[tuple[str, ...]]
        __struct_defaults__: ClassVar[tuple[Any, ...]]

    def astuple(value: _Struct) -> tuple[Any, ...]: ...
    def asdict(value: _Struct) -> dict[str, Any]: ...
    def replace[Value: Frozen](value: Value, /, **changes: Any) -> Value: ...

else:
    from msgspec.structs import asdict, astuple, replace

    class _Struct(msgspec.Struct, frozen=True, gc=False):
        pass


__all__ = [
    "Frozen",
    "StateVector",
    "asdict",
    "astuple",
    "count_fields",
    "each",
    "get_field_values",
    "pack_fields",
    "replace",
    "unpack_fields",
]


class Frozen(_Struct):
    """An immutable, hashable value, equal only to values of its own class. Annotations declare its fields.

    Its methods and properties are ordinary Python. The engine compiles the same code with numba, so
    code that runs for each event is restricted to the subset that docs/architecture.md describes.

    >>> class Squares(Frozen):
    ...     count: float = 0.0
    ...     total: float = 0.0
    >>> Squares(1.0, 4.0)
    Squares(count=1.0, total=4.0)
    """


type StateVector = Any
"""A mutable vector of floats, whose slices are views.

It is a memoryview in Python and an array in compiled code. For a model whose state holds Python objects, it is
a NumPy array of objects.
"""


class _StructFormatCache(dict[type[Frozen], struct.Struct]):
    def __missing__(self, struct_class: type[Frozen]) -> struct.Struct:
        return self.setdefault(struct_class, struct.Struct(f"{count_fields(struct_class)}d"))


_STRUCT_FORMATS = _StructFormatCache()


def unpack_fields[Value: Frozen](struct_class: type[Value], vector: StateVector) -> Value:
    """Read a value whose fields are all floats from the start of `vector`."""
    if type(vector) is memoryview:
        return struct_class(*_STRUCT_FORMATS[struct_class].unpack_from(vector))
    return struct_class(*vector[: count_fields(struct_class)].tolist())


def pack_fields(vector: StateVector, value: Frozen) -> None:
    """Write a value whose fields are all floats to the start of `vector`."""
    index = 0
    for number in astuple(value):
        vector[index] = number
        index += 1  # noqa: SIM113 (a third faster than enumerate, on the per-event path)


def get_field_values(value: Frozen) -> tuple[Any, ...]:
    """The fields in order."""
    return astuple(value)


def count_fields(struct_class: type[Frozen]) -> int:
    """The number of elements that `pack_fields` writes."""
    return len(struct_class.__struct_fields__)


def each(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """Marks a loop over values of mixed classes, which compiled code must unroll."""
    return values
