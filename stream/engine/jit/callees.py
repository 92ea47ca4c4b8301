"""Compiling the functions that only compiled code calls, once for each tuple of argument types.

A function that allocates nothing is compiled without reference counting: every array in it is a view of an argument,
which its caller keeps alive. That shortens both the compilation and the machine code.
"""

import inspect
from collections.abc import Callable
from functools import cache
from types import CodeType, FunctionType
from typing import Any, ClassVar

from numba import types
from numba.core import cgutils, compiler, typed_passes, typing, untyped_passes
from numba.core.callconv import CPUCallConv
from numba.core.compiler_machinery import register_pass
from numba.core.cpu import CPUContext
from numba.core.errors import NumbaError, NumbaRuntimeError, TypingError
from numba.core.imputils import fix_returning_optional, impl_ret_borrowed
from numba.core.ir_utils import check_and_legalize_ir
from numba.core.registry import cpu_target
from numba.core.runtime.context import NRTContext
from numba.core.typing import templates
from numba.extending import lower_builtin

from stream.engine.jit.linking import CalleeLibrary
from stream.engine.jit.lowering import CompactLower

ERROR_MODEL = "numpy"


class Callee:
    """A Python function that compiled code can call.

    Args:
        select_body: Returns the function to compile, given the types of the arguments.
        parameters: The signature of every such function.
        should_inline: Whether to inline it whatever its size.
    """

    def __init__(
        self, select_body: Callable[..., Any], parameters: inspect.Signature, should_inline: bool
    ) -> None:
        self._select_body, self._parameters, self._should_inline = select_body, parameters, should_inline
        self._results: dict[tuple[Any, ...], Any] = {}

    def resolve_signature(self, args: Any, kws: Any) -> Any:
        argument_types = templates.fold_arguments(
            self._parameters,
            args,
            dict(kws),
            lambda index, parameter, value_type: types.unliteral(value_type),
            lambda index, parameter, default: types.Omitted(default),
            lambda index, parameter, value_types: types.StarArgTuple(value_types),
        )
        return self._get_result(tuple(argument_types)).signature.replace(pysig=self._parameters)

    def lower_call(self, context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = self._get_result(signature.args)
        context.add_linking_libs([result.library])
        function = context.declare_function(builder.module, result.fndesc)
        returns_borrowed = not result.target_context.enable_nrt
        convention = CPUCallConv(context) if returns_borrowed else context.call_conv
        status, value = convention.call_function(
            builder, function, signature.return_type, signature.args, args
        )
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        value = fix_returning_optional(context, builder, signature, status, value)
        return (
            impl_ret_borrowed(context, builder, signature.return_type, value) if returns_borrowed else value
        )

    def _get_result(self, argument_types: tuple[Any, ...]) -> Any:
        """Errors are cached too, because type inference retries a failed call at every level above it."""
        if argument_types not in self._results:
            body = self._select_body(*argument_types)
            self._results[argument_types] = TypingError(f"{body.__qualname__} is recursive")
            try:
                self._results[argument_types] = _compile_body(body, argument_types, self._should_inline)
            except NumbaError as error:
                self._results[argument_types] = error
            except BaseException:
                del self._results[argument_types]
                raise
        if isinstance(result := self._results[argument_types], NumbaError):
            raise result
        return result


CALLEES: dict[Any, Callee] = {}


def register_callee(function: Any, select_body: Callable[..., Any], should_inline: bool) -> None:
    """Let compiled code call `function`. The other parameters are those of `Callee`."""
    callee = CALLEES[function] = Callee(select_body, _get_parameters(function), should_inline)

    class CalleeTemplate(templates.AbstractTemplate):
        key = function

        def generic(self, args: Any, kws: Any) -> Any:
            return callee.resolve_signature(args, kws)

    templates.infer_global(function, types.Function(CalleeTemplate))
    lower_builtin(function, types.VarArg(types.Any))(callee.lower_call)


def _get_parameters(function: FunctionType) -> inspect.Signature:
    """Return the signature without annotations, whose evaluation may import modules or fail."""
    return inspect.signature(
        FunctionType(function.__code__, {}, None, function.__defaults__, function.__closure__)
    )


def _compile_body(body: FunctionType, argument_types: tuple[Any, ...], should_inline: bool) -> Any:
    flags = compiler.Flags()
    flags.nrt, flags.error_model, flags.forceinline = True, ERROR_MODEL, should_inline
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    context = _get_target_context()
    library = CalleeLibrary(context.codegen(), body.__qualname__)
    pipeline = _CalleeCompiler(context.typing_context, context, library, argument_types, None, flags, {})
    return pipeline.compile_extra(body)


class _MemoizingTypingContext(typing.Context):
    """numba otherwise tries every NumPy template on each `float + float`, when typing and again when lowering."""

    def __init__(self) -> None:
        self._signatures: dict[Any, Any] = {}
        super().__init__()

    def resolve_function_type(self, function: Any, args: Any, kws: Any) -> Any:
        key = function, tuple(args), tuple(dict(kws).items())
        if self._signatures.get(key) is None:
            self._signatures[key] = super().resolve_function_type(function, args, kws)
        return self._signatures[key]


@cache
def _get_target_context() -> Any:
    return cpu_target.target_context.subtarget(typing_context=_MemoizingTypingContext())


class _BorrowingCallConvention(CPUCallConv):
    """Rejects a call that returns a new reference, which a function without reference counting would leak."""

    def call_function(self, builder: Any, callee: Any, return_type: Any, *args: Any, **kwargs: Any) -> Any:
        if self.context.data_model_manager[return_type].contains_nrt_meminfo():
            raise NumbaRuntimeError("the call returns a new reference")
        return super().call_function(builder, callee, return_type, *args, **kwargs)


class _BorrowingContext(CPUContext):
    """A copy of a target context that emits no reference counting, and raises `NumbaError` where that is needed."""

    _helper_functions: ClassVar[dict[Any, Any]] = {}  # code that counts references must not share them

    def __init__(self, context: CPUContext) -> None:
        self.__dict__ = {**vars(context), "enable_nrt": False, "cached_internal_func": self._helper_functions}
        self.nrt = NRTContext(self, enabled=False)

    @property
    def call_conv(self) -> CPUCallConv:
        return _BorrowingCallConvention(self)


@register_pass(mutates_CFG=True, analysis_only=False)
class _CalleeLowering(typed_passes.NativeLowering):
    """Lowers without reference counting, and with it if that fails because the function allocates."""

    _name = "callee_lowering"
    lowering_class = CompactLower

    def run_pass(self, state: Any) -> Any:
        counting_context, state.targetctx = state.targetctx, _BorrowingContext(state.targetctx)
        try:
            return super().run_pass(state)
        except NumbaError:
            state.targetctx = counting_context
            check_and_legalize_ir(state.func_ir, state.flags)  # inserts the deletions that release references
            return super().run_pass(state)


class _CalleeCompiler(compiler.CompilerBase):
    """numba's pipeline, without the passes that cost time and that the compiled subset does not need."""

    def define_pipelines(self) -> list[Any]:
        skipped_passes = {
            typed_passes.NopythonRewrites,
            typed_passes.IRLegalization,
            typed_passes.AnnotateTypes,
        }
        if not any(isinstance(constant, CodeType) for constant in self.state.func_id.code.co_consts):
            skipped_passes |= {untyped_passes.InlineClosureLikes, untyped_passes.MakeFunctionToJitFunction}
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes = [
            (_CalleeLowering if pass_class is typed_passes.NativeLowering else pass_class, description)
            for pass_class, description in manager.passes
            if pass_class not in skipped_passes
        ]
        manager.finalize()
        return [manager]
