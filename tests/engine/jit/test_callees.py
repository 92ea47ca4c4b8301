"""The compiler's own lowering of indexing and of reference counting agrees with Python."""

import numpy as np
import pytest
from numba.core.runtime import _nrt_python, rtsys

from stream.engine.jit.errors import CompilationError
from tests.engine.jit.lazy_compilation import compile_lazily


def read_slice(vector, start, stop):
    view = vector[start:stop]
    if len(view):
        view[-1] += 0.5
    return len(view), len(vector[start:]), len(vector[:stop]), view[0] if len(view) else -1.0, view.sum()


def test_compiled_slices_match_python():
    compiled = compile_lazily(read_slice)
    for start in range(-6, 7):
        for stop in range(-6, 7):
            actual, expected = np.arange(4.0), np.arange(4.0)
            assert compiled(actual, start, stop) == read_slice(expected, start, stop)
            assert actual.tolist() == expected.tolist()


def get_tail(vector, start=1):
    return vector[start:]


def allocate_tail(size):
    return get_tail(np.ones(size))


def sum_tails(size):
    tail, total = get_tail(allocate_tail(size), start=2), 0.0
    for _ in range(3):
        total += get_tail(allocate_tail(size) * 5.0)[0]  # would reuse the memory of `tail` if that were freed
    return total + tail.sum()


def test_views_of_allocated_arrays_stay_alive_and_are_freed():
    compiled = compile_lazily(sum_tails)
    assert compiled(10) == sum_tails(10)
    _nrt_python.memsys_enable_stats()
    try:
        compiled(10)
        statistics = rtsys.get_allocation_stats()
    finally:
        _nrt_python.memsys_disable_stats()
    assert statistics.alloc == statistics.free > 0


def count_down(count):
    return count_down(count - 1) if count else 0


def test_compiler_rejects_recursion():
    with pytest.raises(CompilationError, match="count_down is recursive"):
        compile_lazily(count_down)(3)
