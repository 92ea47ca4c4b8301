"""A posterior or predictive as a record shows it."""

from datetime import datetime
from functools import lru_cache
from math import inf
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from stream.core.distribution import Distribution
from stream.core.errors import UsageError
from stream.core.values import format_value

DEFAULT_SUMMARY_PARTS = ("family", "params", "mean", "sd", "low", "high")
SUMMARY_PARTS = (*DEFAULT_SUMMARY_PARTS, "median")

type Statistic = float | Any
"""A float. It is None if undefined or infinite, a list for a vector, and a dict for labels."""

if TYPE_CHECKING:
    _SummaryBase = Distribution  # whose attributes are delegated below
else:
    _SummaryBase = msgspec.defstruct("_SummaryBase", [], gc=False, eq=False)


def to_json_value(value: Any) -> Any:
    """Convert NumPy types to built-in ones, and NaN and infinity to None."""
    if type(value) is float:
        return value if -inf < value < inf else None
    if isinstance(value, np.floating):
        return to_json_value(float(value))
    if isinstance(value, np.ndarray | tuple | list):
        return [to_json_value(item) for item in value]
    if isinstance(value, dict):
        return {name: to_json_value(item) for name, item in value.items()}
    return value


class Summary(_SummaryBase):
    """A posterior or predictive in a record. It also has the methods of its `Distribution`, such as `cdf`.

    Each statistic is computed when it is read.
    """

    _source: Any
    tail: float
    """The probability on each side of the interval from `low` to `high`."""

    _state: Any = None
    """If not None, `_source` is a family, and the distribution is its posterior for this state."""

    _bounds: Any = None

    @property
    def distribution(self) -> Distribution:
        return self._source if self._state is None else self._source.posterior(self._state)  # type: ignore[no-any-return]

    @property
    def family(self) -> str:  # type: ignore[override]
        return self.distribution.family

    @property
    def params(self) -> dict[str, Statistic]:
        return {name: to_json_value(value) for name, value in self.distribution.params.items()}

    @property
    def mean(self) -> Statistic:
        return to_json_value(self.distribution.mean)

    @property
    def sd(self) -> Statistic:
        return to_json_value(self.distribution.sd)

    @property
    def median(self) -> Statistic:
        return to_json_value(self.distribution.median)

    @property
    def low(self) -> Statistic:
        return (self._bounds or self._compute_bounds())[0]

    @property
    def high(self) -> Statistic:
        return (self._bounds or self._compute_bounds())[1]

    @property
    def has_cached_bounds(self) -> bool:
        """Whether `low` or `high` has been read."""
        return self._bounds is not None

    def _compute_bounds(self) -> Any:
        low, high = bounds = (self._source if self._state is None else self.distribution).bounds(self.tail)
        self._bounds = bounds if type(low) is float and high - low < inf else to_json_value(bounds)  # type: ignore[misc]
        return self._bounds

    def to_dict(self, parts: tuple[str, ...] = DEFAULT_SUMMARY_PARTS) -> dict[str, Any]:
        """Return the named parts as JSON values. A part may be one parameter, such as "params.mu"."""
        result = {name: getattr(self, name) for name in get_part_names(parts)}
        if "params" in result and "params" not in parts:
            params = result["params"]
            result["params"] = {name: params[name] for name in select_params(parts, tuple(params))}
        return result

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Summary) and self.to_dict() == other.to_dict()

    def __repr__(self) -> str:
        if not self.distribution.proper:
            return f"<improper {self.family}>"
        interval = f"{100 * (1 - 2 * self.tail):.6g}%: {format_field(self.low)} to {format_field(self.high)}"
        return f"<{self.family} mean {format_field(self.mean)}, {interval}>"


def _delegate_attribute(name: str) -> property:
    return property(lambda summary: getattr(summary.distribution, name))


# Properties, because a __getattr__ would slow down every other attribute.
for _name in dir(Distribution):
    if not _name.startswith("_") and not hasattr(Summary, _name):
        setattr(Summary, _name, _delegate_attribute(_name))


@lru_cache
def get_part_names(parts: tuple[str, ...]) -> tuple[str, ...]:
    """Return the top-level names among `parts`, in output order."""
    names = {part.partition(".")[0] for part in parts}
    return tuple(name for name in SUMMARY_PARTS if name in names)


def select_params(parts: tuple[str, ...], param_names: tuple[str, ...]) -> tuple[str, ...]:
    """Return those of a distribution's `param_names` that `parts` selects."""
    selected = tuple(part.removeprefix("params.") for part in parts if part.startswith("params."))
    for name in selected:
        if name not in param_names:
            raise UsageError(
                f"unknown parameter {format_value(name)} in fields; the parameters are {', '.join(param_names)}"
            )
    return param_names if "params" in parts else selected


def format_timestamp(time: datetime) -> str:
    """Format as Polars does: ISO 8601 with 0, 3 or 6 fractional digits, whichever is exact."""
    is_milliseconds = time.microsecond and not time.microsecond % 1000
    return time.isoformat(timespec="milliseconds" if is_milliseconds else "auto")


def format_field(value: Any) -> str:
    """Format a field's value for `repr`, with floats at six significant digits."""
    if isinstance(value, list):
        return f"[{', '.join(map(format_field, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name!r}: {format_field(item)}" for name, item in value.items()) + "}"
    if isinstance(value, datetime):
        return format_timestamp(value)
    return f"{value:.6g}" if isinstance(value, float) else repr(value)
