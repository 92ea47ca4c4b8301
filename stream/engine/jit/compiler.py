"""Compiling plain Python over `Frozen` values with numba, and caching the machine code on disk."""

import ctypes
import gc
import hashlib
import threading
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
import scipy
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.errors import NumbaError, UnsupportedBytecodeError
from numba.core.registry import cpu_target
from numba.core.typing import templates
from numba.extending import intrinsic, lower_builtin
from scipy.special import cython_special

from stream.core.frozen import Frozen, each
from stream.engine.jit import callees, linking, lowering, overloads, struct_types
from stream.engine.jit.background import log_compilation
from stream.engine.jit.cache import RecoveringCache
from stream.engine.jit.call_graph import CallGraph
from stream.engine.jit.errors import CacheMissError, CompilationError
from stream.engine.jit.struct_types import FrozenType, get_member_type

MAX_INLINE_BYTECODE_SIZE = 400
"""Smaller functions are always inlined, as are those of the engine outside `engine.alerts`."""

PURE_FUNCTION_ATTRIBUTES = ("readnone", "nounwind", "willreturn", "speculatable")
"""These let LLVM move a call with constant arguments out of the row loop."""

COMPILATION_GC_THRESHOLD = 500_000
"""At the default threshold, garbage collection takes a tenth of the compilation time."""

_lock = threading.Lock()


class CompiledFunction:
    """Machine code that takes its arguments in two steps, so that a repeated call unboxes them only once."""

    def __init__(self, store_arguments: Any, call_with_address: Any, arguments_size: int) -> None:
        self._store_arguments, self._call_with_address = store_arguments, call_with_address
        self._buffer_type = ctypes.c_int64 * (arguments_size // 8 + 1)

    def bind(self, flat_arguments: tuple[Any, ...]) -> Callable[[], Any]:
        """Return a call with these arguments, in the form that `flatten_value` returns. It releases the GIL.

        The call holds raw pointers to the arrays, and no references: the caller must keep them alive and in place.
        """
        buffer = self._buffer_type()
        self._store_arguments(ctypes.addressof(buffer), flat_arguments)
        call = partial(self._call_with_address, ctypes.addressof(buffer))
        vars(call)["buffer"] = buffer
        return call


def flatten_value(value: Any) -> tuple[Any, Any]:
    """Return `value` as nested tuples of numbers and arrays, and the numba type that it has in compiled code."""
    if isinstance(value, Frozen):
        cls = type(value)
        flat_fields, member_types = [], {}
        for name in cls.__struct_fields__:
            field = getattr(value, name)
            if not _is_invisible(field):
                flat_field, numba_type = flatten_value(_convert_tuple_field(field))
                flat_fields.append(flat_field)
                member_types[name] = get_member_type(cls, name, numba_type)
        return tuple(flat_fields), FrozenType(cls, member_types)
    if isinstance(value, tuple):
        items = [flatten_value(item) for item in value]
        return tuple(item[0] for item in items), types.Tuple([item[1] for item in items])
    if isinstance(value, np.ndarray) and not value.flags.writeable:
        # One type for every input column, whether it is contiguous or a broadcast constant.
        return value, types.Array(numba.from_dtype(value.dtype), value.ndim, "A", readonly=True)
    try:
        return value, numba.typeof(value)
    except (ValueError, NumbaError) as error:
        raise CompilationError(f"compiled code cannot hold a {type(value).__name__}") from error


def _is_invisible(field: Any) -> bool:
    if isinstance(field, tuple):
        return any(isinstance(item, str) for item in field[:1])
    return field is None or isinstance(field, str | dict | bytes)


def _convert_tuple_field(field: Any) -> Any:
    """A tuple of numbers becomes an array, so that its length is not part of the type."""
    if not isinstance(field, tuple) or (field and isinstance(field[0], Frozen)):
        return field
    return np.array(field, dtype=np.float64)


# Templates of the two entry points. `_compile_function` binds their global names.


def _store_entry(address: int, flat_arguments: Any) -> None:
    store_arguments(address, flat_arguments)  # type: ignore[name-defined]  # noqa: F821


def _call_entry(address: int) -> Any:
    return target(*load_arguments(address))  # type: ignore[name-defined]  # noqa: F821


def compile_function(
    function: Any, example_arguments: tuple[Any, ...], may_compile: bool = True
) -> CompiledFunction:
    """Return `function` compiled for the types of `example_arguments`. It must not return an argument's array.

    Raises:
        CacheMissError: If the code is not cached, and `may_compile` is false.
        CompilationError: If the code is outside the subset that compiles.
    """
    arguments_type = flatten_value(example_arguments)[1]
    with _lock:
        if (function, arguments_type) not in _compiled_functions:
            _compiled_functions[function, arguments_type] = _compile_function(
                function, arguments_type, may_compile
            )
        return _compiled_functions[function, arguments_type]


_compiled_functions: dict[tuple[FunctionType, Any], CompiledFunction] = {}


def _compile_function(function: FunctionType, arguments_type: Any, may_compile: bool) -> CompiledFunction:
    call_graph = CallGraph(function, struct_types.iterate_classes(arguments_type))
    arguments_type = struct_types.use_references(arguments_type, call_graph.named_classes)
    for reachable_function in call_graph.functions:
        _register_function(reachable_function)
    for native_function in call_graph.native_functions:
        _register_native_function(native_function)
    flat_type = struct_types.get_flat_type(arguments_type)

    def get_pointer(context: Any, builder: Any, address: Any) -> Any:
        return builder.inttoptr(address, context.get_value_type(flat_type).as_pointer())

    @intrinsic
    def store_arguments(typing_context: Any, address: Any, flat_arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            builder.store(values[1], get_pointer(context, builder, values[0]))
            return context.get_dummy_value()

        return types.none(address, flat_arguments), generate

    @intrinsic
    def load_arguments(typing_context: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return struct_types.load_flat_value(
                context, builder, arguments_type, get_pointer(context, builder, values[0])
            )

        return arguments_type(address), generate

    def handle_cache_miss(is_cache_writable: bool = True) -> None:
        if not may_compile:
            raise CacheMissError(is_cache_writable)
        log_compilation("compiling for this machine")

    sources = [
        Path(str(module.__file__)).read_bytes()
        for module in (struct_types, overloads, callees, linking, lowering)
    ]
    identity = f"{call_graph.cache_key}{arguments_type}{scipy.__version__}{sources}"
    name = f"{function.__name__}_{hashlib.sha256(identity.encode()).hexdigest()[:24]}"
    namespace = {
        "__name__": __name__,
        "target": function,
        "store_arguments": store_arguments,
        "load_arguments": load_arguments,
    }
    call_entry, store_entry = (
        FunctionType(entry.__code__, namespace) for entry in (_call_entry, _store_entry)
    )
    call = _compile_entry(call_entry, name, (types.intp,), handle_cache_miss)
    store = _compile_entry(
        store_entry, f"{name}_arguments", (types.intp, flat_type), on_miss=lambda **_: None
    )
    context = cpu_target.target_context
    return CompiledFunction(store, call, context.get_abi_sizeof(context.get_value_type(flat_type)))


def _compile_entry(
    entry: FunctionType, name: str, signature: tuple[Any, ...], on_miss: Callable[..., None]
) -> Any:
    """Return the machine code's own entry point, which skips numba's type dispatch. `name` is the cache key."""
    entry.__qualname__ = name
    dispatcher = numba.njit(
        entry,
        nogil=True,
        no_cfunc_wrapper=True,
        error_model=callees.ERROR_MODEL,
        pipeline_class=linking.ProgramCompiler,
    )
    try:
        dispatcher._cache = RecoveringCache(entry, on_miss)
    except RuntimeError:  # no cache directory is writable
        on_miss(is_cache_writable=False)
    gc_thresholds = gc.get_threshold()
    gc.set_threshold(COMPILATION_GC_THRESHOLD)
    try:
        dispatcher.compile(signature)
    except (NumbaError, UnsupportedBytecodeError) as error:
        raise CompilationError(str(error)) from error
    finally:
        gc.set_threshold(*gc_thresholds)
    _dispatchers.append(dispatcher)
    return dispatcher.overloads[signature].entry_point


_dispatchers: list[Any] = []
"""A dispatcher owns its machine code."""


@cache
def _register_function(function: FunctionType) -> None:
    """Let compiled code call a plain function."""
    body = function
    if "each" in function.__code__.co_names and function.__globals__.get("each") is each:
        namespace = {**function.__globals__, "each": numba.literal_unroll}
        body = FunctionType(function.__code__, namespace, None, function.__defaults__, function.__closure__)
    module = function.__module__
    is_engine_code = module.startswith("stream.engine") and not module.startswith("stream.engine.alerts")
    should_inline = is_engine_code or len(function.__code__.co_code) < MAX_INLINE_BYTECODE_SIZE
    callees.register_callee(function, lambda *argument_types: body, should_inline)


@cache
def _register_native_function(native_function: Any) -> None:
    """Let compiled code call a scalar function of SciPy. It is linked by name, so that the code can be cached."""
    name = native_function.__name__
    capsule = cython_special.__pyx_capi__.get(name)
    if capsule is None:
        return
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    declaration = get_name(capsule).decode()
    argument_count = declaration.count(",")
    if declaration != f"double ({'double, ' * argument_count}int __pyx_skip_dispatch)":
        return
    symbol = f"stream_scipy_{name}"
    binding.add_symbol(symbol, numba.extending.get_cython_function_address(cython_special.__name__, name))
    argument_types = [types.float64] * argument_count

    class NativeTemplate(templates.ConcreteTemplate):
        key = native_function
        cases = (types.float64(*argument_types),)

    templates.infer_global(native_function, types.Function(NativeTemplate))

    @lower_builtin(native_function, *argument_types)
    def lower_call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        prototype = ir.FunctionType(ir.DoubleType(), [*[ir.DoubleType()] * argument_count, ir.IntType(32)])
        declared_function = cgutils.get_or_insert_function(builder.module, prototype, symbol)
        declared_function.attributes.update(PURE_FUNCTION_ATTRIBUTES)
        return builder.call(declared_function, [*values, ir.IntType(32)(1)])
