"""Vectors of floats, in the fastest representation for the interpreter and for compiled code.

Python loops are several times faster over lists than over arrays, and tuples make states hashable. Compiled
code needs arrays for both, so `stream.engine.jit.overloads` has an overload of each function here.
"""

from collections.abc import Callable
from functools import lru_cache
from struct import pack_into
from typing import Any

import numpy as np
from numpy.typing import NDArray

type FrozenVector = tuple[float, ...]


def zeros(count: int) -> list[float]:
    return [0.0] * count


def allocate_scratch(count: int) -> list[float]:
    """Zeros that compiled code keeps on the stack. `count` must be a constant, and the caller must not return them."""
    return [0.0] * count


def as_array(values: Any) -> NDArray[np.float64]:
    """A user's number or list of numbers. In compiled code it is an array already."""
    return np.array(values, dtype=np.float64, ndmin=1, copy=None)


def copy_mutable(vector: Any) -> list[float]:
    """A mutable copy of a frozen vector, an array or a slice of a state vector."""
    return list(vector) if type(vector) is tuple else vector.tolist()


def pad_vector(first: float, middle: Any, last: float) -> list[float]:
    """A mutable copy of an array, with one more number at each end."""
    return [first, *middle.tolist(), last]


def freeze_vector(values: list[float]) -> FrozenVector:
    """An immutable vector. The caller must not modify `values` afterwards."""
    return tuple(values)


def view_vector(state: Any) -> FrozenVector:
    """A slice of a state vector as a frozen vector, which compiled code does not copy."""
    return tuple(state.tolist())


def write_vector(state: Any, vector: FrozenVector) -> None:
    """Write `vector` to the start of `state`, which may also be a list."""
    if type(state) is memoryview:
        pack_into(f"{len(vector)}d", state, 0, *vector)
    else:
        state[: len(vector)] = vector


def prefetch_element(vector: Any, index: int) -> None:
    """In compiled code, start to load the element into the CPU's cache. `index` may be out of range."""


def call_cached(function: Callable[[Any, int], Any], owner: Any, size: int) -> Any:
    """`function(owner, size)`, cached in the interpreter."""
    return _call_with_lru_cache(function, owner, size)


@lru_cache(maxsize=64)
def _call_with_lru_cache(function: Callable[[Any, int], Any], owner: Any, size: int) -> Any:
    return function(owner, size)
