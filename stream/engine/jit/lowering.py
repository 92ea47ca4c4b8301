"""Short LLVM IR for the most common operations: scalar arithmetic, and elements and slices of vectors.

numba's general forms resolve each operation several times, and emit code for any number of dimensions, which LLVM then
takes seconds to remove.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.lowering import Lower

_DIRECT_OPERATORS = {
    *(operator.add, operator.sub, operator.mul, operator.truediv),
    *(operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne),
}
_NUMBER_TYPES = (types.float64, types.int64)
_ZERO = ir.IntType(64)(0)


class CompactLower(Lower):
    """Emits what `Lower` does, with the same semantics."""

    def lower_binop(self, result_type: Any, expression: Any, function: Any) -> Any:
        signature = self.fndesc.calltypes[expression]
        if function not in _DIRECT_OPERATORS or signature.args not in [(x, x) for x in _NUMBER_TYPES]:
            return super().lower_binop(result_type, expression, function)
        operands = list(map(self._cast_var, (expression.lhs, expression.rhs), signature.args, strict=True))
        result = self.context.get_function(function, signature)(self.builder, operands)
        return self.context.cast(self.builder, result, signature.return_type, result_type)

    def lower_getitem(
        self, result_type: Any, expression: Any, vector: Any, index: Any, signature: Any
    ) -> Any:
        if self._is_vector(vector) and signature.args[1] == types.int64:
            result = self.builder.load(self._locate_element(vector, index))
        elif self._is_vector(vector) and signature.args[1] == types.slice2_type:
            result = self._slice_vector(vector, index)
        else:
            return super().lower_getitem(result_type, expression, vector, index, signature)
        return self.context.cast(self.builder, result, signature.return_type, result_type)

    def lower_setitem(self, vector: Any, index: Any, value: Any, signature: Any) -> Any:
        if not (self._is_vector(vector) and signature.args[1] == types.int64):
            return super().lower_setitem(vector, index, value, signature)
        element = self._cast_var(value, self.typeof(vector.name).dtype)
        return self.builder.store(element, self._locate_element(vector, index))

    def _is_vector(self, variable: Any) -> bool:
        array_type = self.typeof(variable.name)
        return (
            type(array_type) is types.Array
            and (array_type.ndim, array_type.layout) == (1, "C")
            and array_type.dtype in _NUMBER_TYPES
        )

    def _get_field_index(self, vector: Any, name: str) -> int:
        return int(self.context.data_model_manager[self.typeof(vector.name)].get_field_position(name))

    def _load_fields(self, vector: Any) -> tuple[Any, Any, Any]:
        """Return the array's struct, its data pointer and its length."""
        array, builder = self.loadvar(vector.name), self.builder
        data = builder.extract_value(array, self._get_field_index(vector, "data"))
        return array, data, builder.extract_value(array, [self._get_field_index(vector, "shape"), 0])

    def _wrap_index(self, index: Any, length: Any) -> Any:
        builder = self.builder
        return builder.select(builder.icmp_signed("<", index, _ZERO), builder.add(index, length), index)

    def _clamp(self, value: Any, low: Any, high: Any) -> Any:
        builder = self.builder
        value = builder.select(builder.icmp_signed("<", value, low), low, value)
        return builder.select(builder.icmp_signed(">", value, high), high, value)

    def _locate_element(self, vector: Any, index: Any) -> Any:
        _, data, length = self._load_fields(vector)
        return self.builder.gep(data, [self._wrap_index(self._cast_var(index, types.int64), length)])

    def _slice_vector(self, vector: Any, bounds: Any) -> Any:
        builder, (array, data, length) = self.builder, self._load_fields(vector)
        start, stop = (
            self._wrap_index(builder.extract_value(self.loadvar(bounds.name), index), length)
            for index in (0, 1)
        )
        start = self._clamp(start, _ZERO, length)
        length = builder.sub(self._clamp(stop, start, length), start)
        array = builder.insert_value(array, builder.gep(data, [start]), self._get_field_index(vector, "data"))
        array = builder.insert_value(array, length, self._get_field_index(vector, "nitems"))
        array = builder.insert_value(array, length, [self._get_field_index(vector, "shape"), 0])
        self.incref(self.typeof(vector.name), array)
        return array
