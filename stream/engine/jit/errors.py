"""The compiler's errors, which callers can handle without importing numba."""


class CompilationError(Exception):
    """The code is outside the subset that numba compiles. It still runs as Python."""


class CacheMissError(Exception):
    """The code is not in the cache, and compiling was not allowed."""

    def __init__(self, is_cache_writable: bool) -> None:
        super().__init__()
        self.is_cache_writable = is_cache_writable
