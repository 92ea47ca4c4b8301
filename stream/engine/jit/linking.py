"""Whole-program linking and optimization.

By default, numba links each function with everything that it calls, optimizes the result, and generates machine code.
A function deep in the call graph goes through those steps once per level above it. Here they happen once, for the
entry point.
"""

from typing import Any

from llvmlite import binding
from numba.core import cgutils
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class CalleeLibrary(JITCodeLibrary):
    """The unoptimized LLVM IR of a function that only compiled code calls."""

    ir_text = ""

    def add_ir_module(self, ir_module: Any) -> None:
        self.ir_text = cgutils.normalize_ir_text(str(ir_module))

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        """Return this function linked with its transitive callees. Only an ordinary library asks for that."""
        libraries, pending = {}, [self]
        while pending:
            if (library := pending.pop()) not in libraries:
                libraries[library] = is_callee = isinstance(library, CalleeLibrary)
                pending += library._linking_libraries if is_callee else []
        module = _link_pairwise([library.ir_text for library, is_callee in libraries.items() if is_callee])
        for library, is_callee in libraries.items():
            if not is_callee:
                module.link_in(library._get_module_for_linking(), preserve=True)
        for function in module.functions:
            if not function.is_declaration:
                function.linkage = binding.Linkage.linkonce_odr
        return module


def _link_pairwise(ir_texts: list[str]) -> Any:
    """Each link takes time in proportion to both modules, so appending them one by one would be quadratic."""
    if len(ir_texts) == 1:
        return binding.parse_assembly(ir_texts[0])
    middle = len(ir_texts) // 2
    module = _link_pairwise(ir_texts[:middle])
    module.link_in(_link_pairwise(ir_texts[middle:]))
    return module


class _ProgramLibrary(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == binding.Linkage.linkonce_odr and not function.name.startswith("NRT_"):
                function.linkage = binding.Linkage.internal  # lets LLVM change its calling convention
        manager, builder = self._codegen._module_pass_manager(
            opt=2, loop_vectorize=False, slp_vectorize=False
        )
        manager.run(self._final_module, builder)


class ProgramCompiler(Compiler):
    """The `pipeline_class` of an entry point."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _ProgramLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)
