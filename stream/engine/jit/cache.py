"""numba's disk cache, made tolerant of damaged files."""

from collections.abc import Callable
from contextlib import suppress
from types import FunctionType
from typing import Any

from numba.core.caching import FunctionCache


class RecoveringCache(FunctionCache):
    """Treats an unreadable entry as a miss, and calls `on_miss` before numba starts to compile.

    Raises `RuntimeError` on construction if no cache directory is writable.
    """

    def __init__(self, function: FunctionType, on_miss: Callable[[], None]) -> None:
        super().__init__(function)
        self._on_miss = on_miss

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            # numba initializes its compiler before it looks, which would double the time of a miss.
            is_indexed = self._cache_file._load_index()
            result = super().load_overload(signature, target_context) if is_indexed else None
        except Exception:  # a damaged pickle can raise any error
            result = None
            with suppress(OSError):
                self.flush()  # saving reads the index too, so replace it
        if result is None:
            self._on_miss()
        return result

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):  # such as a full disk: the code is still usable in this process
            super().save_overload(signature, result)
