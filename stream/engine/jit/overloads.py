"""The compiled forms of `numerics.vector_ops`, in which every vector is an array, and of `records.output_block`."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from stream.core.frozen import get_field_values
from stream.distributions.numerics import vector_ops
from stream.engine.jit.callees import register_callee
from stream.engine.jit.struct_types import FrozenType, get_member
from stream.engine.records.output_block import prefetch_output, write_result, write_selected


def overload_inline(function: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The decorated function returns the compiled form of `function`, given the types of its arguments."""

    def register(select_body: Callable[..., Any]) -> Callable[..., Any]:
        register_callee(function, select_body, should_inline=True)
        return select_body

    return register


@overload_inline(vector_ops.zeros)
def _overload_zeros(count: Any) -> Any:
    return lambda count: np.zeros(count)


@type_callable(vector_ops.allocate_scratch)
def _type_allocate_scratch(context: Any) -> Any:
    return lambda count: types.float64[::1] if isinstance(count, types.IntegerLiteral) else None


@lower_builtin(vector_ops.allocate_scratch, types.IntegerLiteral)
def _lower_allocate_scratch(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    count, item_size = signature.args[0].literal_value, cgutils.intp_t(8)
    data = cgutils.alloca_once(builder, ir.DoubleType(), size=count)
    cgutils.memset(builder, data, cgutils.intp_t(8 * count), 0)
    array = context.make_array(signature.return_type)(context, builder)
    shape, strides = [cgutils.intp_t(count)], [item_size]
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=item_size, meminfo=None)
    return array._getvalue()


@overload_inline(vector_ops.copy_mutable)
def _overload_copy_mutable(vector: Any) -> Any:
    return lambda vector: vector.copy()


@overload_inline(vector_ops.freeze_vector)
@overload_inline(vector_ops.view_vector)
@overload_inline(vector_ops.as_array)
def _overload_conversion(vector: Any) -> Any:
    return lambda vector: vector


@overload_inline(vector_ops.write_vector)
def _overload_write_vector(destination: Any, vector: Any) -> Any:
    def write_vector(destination: Any, vector: Any) -> None:
        for index in range(len(vector)):
            destination[index] = vector[index]

    return write_vector


@overload_inline(vector_ops.pad_vector)
def _overload_pad_vector(first: Any, middle: Any, last: Any) -> Any:
    def pad_vector(first: Any, middle: Any, last: Any) -> Any:
        vector = np.empty(len(middle) + 2)
        vector[0], vector[-1] = first, last
        for index in range(len(middle)):
            vector[index + 1] = middle[index]
        return vector

    return pad_vector


@overload_inline(vector_ops.call_cached)
def _overload_call_cached(function: Any, owner: Any, size: Any) -> Any:
    return lambda function, owner, size: function(owner, size)


@type_callable(vector_ops.prefetch_element)
def _type_prefetch_element(context: Any) -> Any:
    return lambda vector, index: types.none


@lower_builtin(vector_ops.prefetch_element, types.Array, types.Integer)
def _lower_prefetch_element(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    pointer = builder.gep(context.make_array(signature.args[0])(context, builder, args[0]).data, [args[1]])
    options = [cgutils.int32_t(x) for x in (1, 3, 1)]  # for writing, into every level, as data
    prototype = ir.FunctionType(ir.VoidType(), [pointer.type, *[cgutils.int32_t] * 3])
    builder.call(
        cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0"), [pointer, *options]
    )
    return context.get_dummy_value()


@overload_inline(prefetch_output)
def _overload_prefetch_output(output: Any, row: Any) -> Any:
    def prefetch_output(output: Any, row: int) -> None:
        if row & 7 == 7:  # a line holds 8 rows. The hardware does not follow this many columns.
            for column in range(len(output)):
                vector_ops.prefetch_element(output, column * output.shape[1] + row + 24)

    return prefetch_output


def _write_number(output: Any, column: int, row: int, result: Any) -> int:
    output[column, row] = result
    return column + 1


def _write_array(output: Any, column: int, row: int, result: Any) -> int:
    for index in range(len(result)):
        column = write_result(output, column, row, result[index])
    return column


def _write_tuple(output: Any, column: int, row: int, result: Any) -> int:
    return write_result(output, write_result(output, column, row, result[0]), row, result[1:])


def _write_fields(output: Any, column: int, row: int, result: Any) -> int:
    return write_result(output, column, row, get_field_values(result))


def _write_nothing(output: Any, column: int, row: int, result: Any) -> int:
    return column


@overload_inline(write_result)
def _overload_write_result(output: Any, column: Any, row: Any, result: Any) -> Any:
    if isinstance(result, types.Array | types.UniTuple):
        return _write_array
    if isinstance(result, types.BaseTuple):
        return _write_tuple if len(result) else _write_nothing
    if isinstance(result, FrozenType):
        return _write_fields
    return _write_number if isinstance(result, types.Number | types.Boolean) else _write_nothing


@type_callable(write_selected)
def _type_write_selected(context: Any) -> Any:
    return lambda output, columns, row, numbers: types.none


@lower_builtin(write_selected, types.Array, FrozenType, types.Integer, FrozenType)
def _lower_write_selected(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Emit straight-line code. A loop over the fields would index a tuple at run time."""
    output, columns, row, numbers = args
    index_type = types.UniTuple(types.uintp, 2)
    write = context.get_function(operator.setitem, types.none(signature.args[0], index_type, types.float64))
    for field in range(len(signature.args[1].members)):
        column = get_member(context, builder, signature.args[1], columns, field)
        with builder.if_then(builder.icmp_signed(">=", column, column.type(0))):
            index = context.make_tuple(builder, index_type, (column, row))
            write(builder, (output, index, builder.extract_value(numbers, field)))
    return context.get_dummy_value()
