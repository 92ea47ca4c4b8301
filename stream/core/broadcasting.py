"""Makes the scalar methods of a distribution accept arrays, so that each formula is written for one number."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np

from stream.core.errors import UsageError

type Method = Callable[[Any, Any], Any]


def map_elements(function: Callable[[float], Any], values: Any) -> Any:
    """Apply `function` to each element. The result's leading axes have the shape of `values`."""
    array = np.asarray(values, dtype=np.float64)
    results = np.array([function(value) for value in array.ravel().tolist()])
    return results.reshape(array.shape + results.shape[1:])


def broadcast_over_values(method: Method) -> Method:
    """Wrap a method of a value `x`. To a distribution of vectors, an array is a single value."""

    @wraps(method)
    def wrapper(self: Any, x: Any) -> Any:
        if isinstance(x, float) or not self.ordered or isinstance(x, int) or not np.ndim(x):
            return method(self, x)
        return map_elements(partial(method, self), x)

    return wrapper


def broadcast_over_probabilities(method: Method) -> Method:
    """Wrap a method of a probability `p`, and check its range."""

    @wraps(method)
    def wrapper(self: Any, p: Any) -> Any:
        if not isinstance(p, float) and np.ndim(p):
            return map_elements(partial(wrapper, self), p)
        if p < 0.0 or p > 1.0:
            raise UsageError(f"p must be in [0, 1], such as 0.95, got {p}")
        return method(self, p)

    return wrapper


WRAPPERS = {
    **dict.fromkeys(("log_density", "cdf", "above", "surprise"), broadcast_over_values),
    "quantile": broadcast_over_probabilities,
}


def broadcast_methods(cls: type) -> None:
    """Wrap the methods that `cls` itself defines. Compiled code calls the unwrapped ones."""
    for name, wrap in WRAPPERS.items():
        if name in vars(cls):
            setattr(cls, name, wrap(vars(cls)[name]))
