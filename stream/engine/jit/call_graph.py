"""The code that a function can reach, and a cache key that changes whenever that code does.

numba's disk cache checks only the source file of the compiled function, so without this key it would
serve stale code after a formula in another file is edited.
"""

import hashlib
import sys
from annotationlib import Format, get_annotations
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from inspect import getattr_static, unwrap
from types import CodeType, FunctionType, LazyImportType, ModuleType
from typing import Any

import numpy as np

from stream.core.frozen import Frozen, get_field_values

LIBRARY_PACKAGES = sys.stdlib_module_names | {"numpy", "scipy", "numba", "msgspec"}
OVERLOADED_MODULES = {
    "stream.core.frozen",
    "stream.distributions.numerics.vector_ops",
    "stream.engine.records.output_block",
}
"""Modules whose functions have separate compiled forms, and are not compiled themselves."""

NATIVE_MODULE = "scipy.special.cython_special"


class CallGraph:
    """Everything that `function` may run, given arguments of the classes `classes`.

    A method is included if any reachable code mentions its name, so the graph is a superset of what runs.
    """

    def __init__(self, function: FunctionType, classes: Iterable[type[Frozen]]) -> None:
        self.functions: list[FunctionType] = []
        self.native_functions: list[Any] = []
        self.named_classes: set[type[Frozen]] = set()
        """The classes that reachable code refers to. It cannot construct an instance of any other."""

        self._visited: set[Any] = set()
        self._classes: list[type[Frozen]] = []
        self._attribute_names: set[str] = set()
        self._key_parts: set[str] = set()
        self._visit(function)
        for cls in classes:
            self._visit_callable(cls)

    @property
    def cache_key(self) -> str:
        return hashlib.sha256("\n".join(sorted(self._key_parts)).encode()).hexdigest()

    def _visit(self, value: Any) -> str:
        """Add what `value` refers to, and return the text that represents it in the cache key."""
        if isinstance(value, property):
            return self._visit(value.fget)
        if isinstance(value, Frozen):
            return self._visit(type(value)) + self._visit(get_field_values(value))
        if isinstance(value, tuple):
            return f"({','.join(map(self._visit, value))})"
        if isinstance(value, np.ndarray):
            return f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
        if not callable(value):
            return repr(value) if isinstance(value, int | float | str | np.generic) else ""
        if isinstance(value, type) and issubclass(value, Frozen):
            self.named_classes.add(value)
        return self._visit_callable(value)

    def _visit_callable(self, value: Any) -> str:
        module = getattr(value, "__module__", None) or ""
        name = f"{module}.{getattr(value, '__qualname__', '')}"
        if (id(value), name) not in self._visited:
            self._visited.add((id(value), name))
            if module == NATIVE_MODULE:
                self.native_functions.append(value)
            elif isinstance(value, type) and issubclass(value, Frozen):
                self._visit_class(value, name)
            elif isinstance(value, FunctionType) and module.split(".")[0] not in {*LIBRARY_PACKAGES, ""}:
                self._visit_function(value, name)
        return name

    def _visit_class(self, cls: type[Frozen], name: str) -> None:
        annotations = [sorted(map(str, get_class_annotations(base).items())) for base in cls.__mro__]
        defaults = self._visit(getattr(cls, "__struct_defaults__", ()))
        self._key_parts.add(f"{name}{cls.__struct_fields__}{annotations}{defaults}")
        self._classes.append(cls)
        for attribute in list(self._attribute_names):
            self._visit_attribute(cls, attribute)

    def _visit_attribute(self, cls: type[Frozen], attribute: str) -> None:
        if not attribute.startswith("__") and hasattr(cls, attribute):
            description = self._visit(unwrap(getattr_static(cls, attribute)))
            self._key_parts.add(f"{cls.__module__}.{cls.__qualname__}.{attribute}={description}")

    def _visit_function(self, function: FunctionType, name: str) -> None:
        if function.__module__ in OVERLOADED_MODULES:
            return
        self.functions.append(function)
        codes = list(_iterate_code_objects(function.__code__))
        names = [code_name for code in codes for code_name in code.co_names]
        referents = _resolve_names(function.__globals__, names)
        referents += [
            x
            for module in referents
            if isinstance(module, ModuleType)
            for x in _resolve_names(vars(module), names)
        ]
        referents += [cell.cell_contents for cell in function.__closure__ or ()]
        body = [(code.co_code, self._visit(code.co_consts)) for code in codes]
        self._key_parts.add(f"{name}{body}{names}{self._visit((*referents, function.__defaults__))}")
        for attribute in set(names) - self._attribute_names:
            self._attribute_names.add(attribute)
            for cls in list(self._classes):
                self._visit_attribute(cls, attribute)


@cache
def get_class_annotations(cls: type) -> dict[str, Any]:
    """A user's class may name types that do not exist at run time."""
    return get_annotations(cls, format=Format.FORWARDREF)


def _resolve_names(namespace: dict[str, Any], names: list[str]) -> list[Any]:
    """Return the values of `names`. Lazy imports are resolved, because numba reads the namespace as a plain dict."""
    for name in names:
        if isinstance(lazy_import := namespace.get(name), LazyImportType):
            with suppress(ImportError):  # it may be for a branch that never runs
                namespace[name] = lazy_import.resolve()
    return [namespace[name] for name in names if name in namespace]


def _iterate_code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_code_objects(constant)
