"""The numba types of `Frozen` values: structs whose methods are resolved from their class."""

import inspect
import operator
from collections.abc import Container, Iterator
from functools import cache
from types import FunctionType
from typing import Any

from numba import types
from numba.core import cgutils, typing
from numba.core.errors import TypingError
from numba.core.imputils import impl_ret_borrowed, lower_constant, lower_getattr_generic
from numba.core.typing import templates
from numba.extending import lower_builtin, models, register_model, type_callable, typeof_impl

from stream.core.frozen import Frozen, count_fields, get_field_values, pack_fields, unpack_fields
from stream.engine.jit.call_graph import get_class_annotations
from stream.engine.jit.callees import CALLEES

SCALAR_TYPES = {"float": types.float64, "int": types.int64, "bool": types.boolean}


class FrozenType(types.Type):
    """An instance. `members` maps each field that is visible to compiled code to its type."""

    def __init__(self, cls: type[Frozen], members: dict[str, Any]) -> None:
        self.cls = cls
        self.members = members
        self._hash = hash(self.key)
        super().__init__(f"{cls.__module__}.{cls.__qualname__}({', '.join(map(str, members.values()))})")

    @property
    def key(self) -> Any:
        return self.cls, tuple(self.members.items())

    @property
    def mangling_args(self) -> Any:
        return self.cls.__name__, ()

    def __hash__(self) -> int:
        return self._hash


class FrozenReferenceType(FrozenType):
    """A pointer to an instance among the entry point's arguments, so that passing it copies no fields."""


class FrozenClassType(types.Callable, types.Opaque):
    """The class itself, which can be called."""

    def __init__(self, cls: type[Frozen]) -> None:
        self.cls = cls
        super().__init__(f"class {cls.__module__}.{cls.__qualname__}")

    @property
    def key(self) -> Any:
        return self.cls

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        parameters = inspect.signature(self.cls)
        argument_types = templates.fold_arguments(
            parameters,
            args,
            dict(kws),
            lambda index, parameter, value_type: get_member_type(self.cls, parameter.name, value_type),
            lambda index, parameter, default: get_member_type(
                self.cls, parameter.name, typing.typeof.typeof(default)
            ),
            None,
        )
        instance = FrozenType(self.cls, dict(zip(parameters.parameters, argument_types, strict=True)))
        return typing.signature(instance, *argument_types).replace(pysig=parameters)

    def get_call_signatures(self) -> Any:
        return (), True

    def get_impl_key(self, signature: Any) -> Any:
        return FrozenClassType


def get_member_type(cls: type[Frozen], name: str, value_type: Any) -> Any:
    """Numbers are cast to the field's annotation, so that `Beta(1, 2)` and `Beta(1.0, 2.0)` are one type."""
    annotation = next(
        annotations[name] for annotations in map(get_class_annotations, cls.__mro__) if name in annotations
    )
    return SCALAR_TYPES.get(getattr(annotation, "__name__", str(annotation)), types.unliteral(value_type))


register_model(FrozenClassType)(models.OpaqueModel)


@register_model(FrozenType)
class _FrozenDataModel(models.StructModel):
    def __init__(self, manager: Any, frozen_type: FrozenType) -> None:
        # numba reserves some member names for itself, so the members are numbered.
        super().__init__(
            manager, frozen_type, [(f"m{i}", member) for i, member in enumerate(frozen_type.members.values())]
        )

    # numba would pass every leaf separately, with instructions to take the struct apart and rebuild it.

    def get_argument_type(self) -> Any:
        return self.get_value_type()

    def as_argument(self, builder: Any, value: Any) -> Any:
        return value

    get_return_type = get_argument_type
    from_argument = as_return = from_return = as_argument


@register_model(FrozenReferenceType)
class _ReferenceDataModel(models.PrimitiveModel):
    def __init__(self, manager: Any, reference_type: FrozenReferenceType) -> None:
        flat_type = manager[get_flat_type(reference_type)].get_value_type()
        super().__init__(manager, reference_type, flat_type.as_pointer())


@typeof_impl.register(type(Frozen))
def _type_of_class(cls: type, context: Any) -> Any:
    return FrozenClassType(cls) if issubclass(cls, Frozen) else None


@typeof_impl.register(Frozen)
def _type_of_constant(value: Frozen, context: Any) -> FrozenType:
    cls = type(value)
    fields = zip(cls.__struct_fields__, get_field_values(value), strict=True)
    return FrozenType(cls, {name: get_member_type(cls, name, typeof_impl(x, context)) for name, x in fields})


@lower_constant(FrozenType)
def _lower_constant(context: Any, builder: Any, frozen_type: FrozenType, value: Frozen) -> Any:
    members = [
        context.get_constant_generic(builder, t, getattr(value, n)) for n, t in frozen_type.members.items()
    ]
    return impl_ret_borrowed(
        context, builder, frozen_type, build_struct(context, builder, frozen_type, members)
    )


@lower_constant(FrozenClassType)
def _lower_class_constant(context: Any, builder: Any, class_type: FrozenClassType, value: type) -> Any:
    return context.get_dummy_value()


@lower_builtin(FrozenClassType, types.VarArg(types.Any))
def _lower_constructor(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return impl_ret_borrowed(
        context, builder, signature.return_type, build_struct(context, builder, signature.return_type, args)
    )


def build_struct(context: Any, builder: Any, struct_type: Any, members: Any) -> Any:
    value = context.get_constant_undef(struct_type)
    for index, member in enumerate(members):
        value = builder.insert_value(value, member, index)
    return value


# The arguments of an entry point, which a buffer holds as nested tuples.


def _get_member_types(numba_type: Any) -> list[Any] | None:
    if isinstance(numba_type, FrozenType):
        return list(numba_type.members.values())
    return list(numba_type) if isinstance(numba_type, types.BaseTuple) else None


def get_flat_type(numba_type: Any) -> Any:
    """Return `numba_type` with a tuple in place of each struct."""
    members = _get_member_types(numba_type)
    return numba_type if members is None else types.Tuple([get_flat_type(member) for member in members])


def iterate_classes(numba_type: Any) -> Iterator[type[Frozen]]:
    if isinstance(numba_type, FrozenType):
        yield numba_type.cls
    for member in _get_member_types(numba_type) or ():
        yield from iterate_classes(member)


def use_references(numba_type: Any, value_classes: Container[type[Frozen]]) -> Any:
    """Return `numba_type` with a reference in place of each struct that cannot meet a constructed one of its class."""
    if isinstance(numba_type, types.BaseTuple):
        return types.Tuple([use_references(member, value_classes) for member in numba_type])
    if not isinstance(numba_type, FrozenType) or numba_type.cls in value_classes:
        return numba_type
    members = {name: use_references(member, value_classes) for name, member in numba_type.members.items()}
    return FrozenReferenceType(numba_type.cls, members)


def load_flat_value(context: Any, builder: Any, numba_type: Any, pointer: Any) -> Any:
    """Emit a read from the buffer, which is constant during a call. Arrays lose their owner, which outlives it."""
    if isinstance(numba_type, FrozenReferenceType):
        return pointer
    if (members := _get_member_types(numba_type)) is not None:
        values = [
            load_flat_value(context, builder, member, cgutils.gep_inbounds(builder, pointer, 0, index))
            for index, member in enumerate(members)
        ]
        return build_struct(context, builder, numba_type, values)
    value = builder.load(pointer)
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    if isinstance(numba_type, types.Array):
        for index in map(context.data_model_manager[numba_type].get_field_position, ("meminfo", "parent")):
            value = builder.insert_value(value, cgutils.get_null_value(value.type.elements[index]), index)
    return value


def get_member(context: Any, builder: Any, frozen_type: FrozenType, value: Any, index: int) -> Any:
    """Emit a read of a field, as a borrowed reference."""
    if not isinstance(frozen_type, FrozenReferenceType):
        return builder.extract_value(value, index)
    pointer = cgutils.gep_inbounds(builder, value, 0, index)
    return load_flat_value(context, builder, list(frozen_type.members.values())[index], pointer)


# Fields, properties, class constants and methods.


@cache
def _make_method_template(function: FunctionType) -> type:
    class MethodTemplate(templates.AbstractTemplate):
        key = (FrozenType, function)

        def generic(self, args: Any, kws: Any) -> Any:
            return CALLEES[function].resolve_signature((self.this, *args), kws).as_method()

    lower_builtin(MethodTemplate.key, FrozenType, types.VarArg(types.Any))(CALLEES[function].lower_call)
    return MethodTemplate


@templates.infer_getattr
class _FrozenAttributeTemplate(templates.AttributeTemplate):
    key = FrozenType

    def generic_resolve(self, frozen_type: FrozenType, name: str) -> Any:
        if name in frozen_type.members:
            return frozen_type.members[name]
        if name in frozen_type.cls.__struct_fields__ or not hasattr(frozen_type.cls, name):
            raise TypingError(f"compiled code cannot read {frozen_type.cls.__name__}.{name}")
        attribute = inspect.getattr_static(frozen_type.cls, name)
        if isinstance(attribute, property) and attribute.fget:
            return CALLEES[attribute.fget].resolve_signature((frozen_type,), {}).return_type
        if isinstance(attribute, FunctionType):
            return types.BoundFunction(_make_method_template(inspect.unwrap(attribute)), frozen_type)
        return self.context.resolve_value_type(attribute)


@lower_getattr_generic(FrozenType)
def _lower_attribute(context: Any, builder: Any, frozen_type: FrozenType, value: Any, name: str) -> Any:
    if name in frozen_type.members:
        member = get_member(context, builder, frozen_type, value, list(frozen_type.members).index(name))
        return impl_ret_borrowed(context, builder, frozen_type.members[name], member)
    attribute = inspect.getattr_static(frozen_type.cls, name)
    if isinstance(attribute, property) and attribute.fget:
        callee = CALLEES[attribute.fget]
        return callee.lower_call(context, builder, callee.resolve_signature((frozen_type,), {}), (value,))
    return context.get_constant_generic(
        builder, context.typing_context.resolve_value_type(attribute), attribute
    )


# The compiled forms of the functions in `core.frozen`.


@type_callable(unpack_fields)
def _type_unpack_fields(context: Any) -> Any:
    return lambda class_type, vector: FrozenType(
        class_type.cls, dict.fromkeys(class_type.cls.__struct_fields__, types.float64)
    )


@lower_builtin(unpack_fields, FrozenClassType, types.Array)
def _lower_unpack_fields(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    read = context.get_function(operator.getitem, types.float64(signature.args[1], types.uintp))
    indices = (context.get_constant(types.uintp, i) for i in range(len(signature.return_type.members)))
    return build_struct(
        context, builder, signature.return_type, [read(builder, (args[1], i)) for i in indices]
    )


@type_callable(pack_fields)
def _type_pack_fields(context: Any) -> Any:
    return lambda vector, value: types.none


@lower_builtin(pack_fields, types.Array, FrozenType)
def _lower_pack_fields(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    for index, member in enumerate(signature.args[1].members.values()):
        write = context.get_function(operator.setitem, types.none(signature.args[0], types.uintp, member))
        number = get_member(context, builder, signature.args[1], args[1], index)
        write(builder, (args[0], context.get_constant(types.uintp, index), number))
    return context.get_dummy_value()


@type_callable(count_fields)
def _type_count_fields(context: Any) -> Any:
    return lambda class_type: types.int64


@lower_builtin(count_fields, FrozenClassType)
def _lower_count_fields(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return context.get_constant(types.int64, count_fields(signature.args[0].cls))


@type_callable(get_field_values)
def _type_get_field_values(context: Any) -> Any:
    return lambda value: types.Tuple(list(value.members.values()))


@lower_builtin(get_field_values, FrozenType)
def _lower_get_field_values(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    members = [
        get_member(context, builder, signature.args[0], args[0], i) for i in range(len(signature.return_type))
    ]
    return impl_ret_borrowed(
        context,
        builder,
        signature.return_type,
        build_struct(context, builder, signature.return_type, members),
    )
