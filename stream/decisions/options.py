"""The options of a comparison, declared once for Python, the command line and HTTP."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypedDict, Unpack

from stream.core.distribution import get_tail_probability
from stream.core.errors import UsageError
from stream.core.frozen import Frozen
from stream.core.options import Option, parse_options
from stream.core.validation import parse_number_or_percentage, require_finite
from stream.core.values import format_value, parse_key

type Direction = Literal["high", "low"]

MAX_COVARIATE_COUNT = 64


class Statistic(Frozen):
    """What is compared. `probability` is set for the median and for percentiles."""

    name: str
    probability: float | None = None


class Margin(Frozen):
    """The largest difference that does not matter: in the data's units, or as a fraction of the baseline."""

    size: float
    is_relative: bool

    def __str__(self) -> str:
        return f"{100.0 * self.size:.12g}%" if self.is_relative else f"{self.size:.12g}"


def parse_direction(value: Any, name: str) -> Direction:
    if value not in ("high", "low"):
        raise UsageError(f"{name} must be high or low, got {format_value(value)}")
    return "high" if value == "high" else "low"


def parse_statistic(value: Any, name: str) -> Statistic:
    text = str(value).strip().lower()
    if text in ("mean", "parameter"):
        return Statistic(text)
    if text == "median":
        return Statistic(text, 0.5)
    if re.fullmatch(r"p[0-9]{1,2}(\.[0-9]{1,9})?", text) and float(text[1:]) > 0.0:
        return Statistic(text, float(text[1:]) / 100.0)
    raise UsageError(
        f"{name} must be mean, median, parameter or a percentile such as p99 or p99.9, got {format_value(value)}"
    )


def parse_margin(value: Any, name: str) -> Margin:
    size = _parse_number(value)
    if not 0.0 <= size < 1e300:
        raise UsageError(
            f"{name} must be a non-negative number or a percentage such as 2%, got {format_value(value)}"
        )
    return Margin(size, isinstance(value, str) and value.rstrip().endswith("%"))


def parse_shares(value: Any, name: str) -> dict[str, float]:
    """Return the intended fraction of traffic by arm, from a mapping or from text such as `a=90,b=10`."""
    if isinstance(value, str):
        pairs = [item.rpartition("=") for item in value.split(",")]
        shares = {key.strip(): _parse_number(share) for key, _, share in pairs}
    else:
        shares = dict(value) if isinstance(value, Mapping) else {}
    if not shares or "" in shares:
        raise UsageError(
            f"{name} must give each arm a number, as in control=90,new=10, got {format_value(value)}"
        )
    return normalize_shares({parse_arm_name(key, name): share for key, share in shares.items()})


def normalize_shares[Key](shares: Mapping[Key, float]) -> dict[Key, float]:
    sizes = {
        key: require_finite(share, f"the share of {format_value(key)}", 1e-100, 1e100)
        for key, share in shares.items()
    }
    total = sum(sizes.values())
    return {key: size / total for key, size in sizes.items()}


def parse_arm_name(value: Any, name: str) -> str:
    """Return an arm's name as the key column of a table would give it."""
    return parse_key(value) or str(value)


def parse_covariate_names(value: Any, name: str) -> tuple[str, ...]:
    names = tuple(str(item).strip() for item in split_list(value))
    if "" in names or len(set(names)) < len(names) or len(names) > MAX_COVARIATE_COUNT:
        raise UsageError(
            f"{name} must be up to {MAX_COVARIATE_COUNT} distinct names, got {format_value(value)}"
        )
    return names


def split_list(value: Any) -> list[Any]:
    """Return the items of a list, of comma-separated text, or of a single value."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    return list(value) if isinstance(value, Sequence) else [value]


def _parse_number(value: Any) -> float:
    """Return a number or a percentage as a float, or NaN if `value` is neither."""
    try:
        return parse_number_or_percentage(str(value).strip())
    except ValueError:
        return float("nan")


class ComparisonKeywords(TypedDict, total=False):
    """With several value columns, `best`, `statistic` and `margin` take one item for all, or one for each."""

    best: Annotated[
        str | Sequence[str] | None,
        Option("Which direction wins: high or low.", "high|low", "high", parse_direction),
    ]
    statistic: Annotated[
        str | Sequence[str] | None,
        Option(
            "What is compared: the data's mean, median or a percentile such as p99, or the model's parameter.",
            "NAME",
            "mean",
            parse_statistic,
        ),
    ]
    margin: Annotated[
        float | str | Sequence[float | str] | None,
        Option(
            "The difference that does not matter: a number, or a share of the baseline such as 2%.",
            "X",
            parse=parse_margin,
        ),
    ]
    baseline: Annotated[
        str | int | None,
        Option(
            "The arm that the others are compared with.",
            "ARM",
            "the arm named control or baseline, or else the first",
            parse_arm_name,
        ),
    ]
    covariates: Annotated[
        str | Sequence[str] | None,
        Option(
            "Numeric columns measured before assignment, which narrow the intervals of a mean.",
            "COLS",
            parse=parse_covariate_names,
        ),
    ]
    shares: Annotated[
        str | Mapping[Any, float] | None,
        Option("The intended split of traffic, for the sample-ratio check.", "A=N,B=N", "even", parse_shares),
    ]


PER_METRIC_OPTIONS = ("best", "statistic", "margin")


class ComparisonSettings(Frozen):
    """The parsed options for one metric.

    Attributes:
        statistic: None selects the mean wherever the data's mean can be compared, and otherwise the parameter.
        metric: The name of the compared column, if there is one.
        metric_count: The number of metrics that share the error rate 1 - `level`.
    """

    level: float = 0.95
    best: Direction = "high"
    statistic: Statistic | None = None
    margin: Margin | None = None
    baseline: str | None = None
    covariates: tuple[str, ...] = ()
    shares: dict[str, float] | None = None
    metric: str | None = None
    metric_count: int = 1

    def __post_init__(self) -> None:
        get_tail_probability(self.level)
        if self.covariates and self.statistic and self.statistic.name != "mean":
            raise UsageError(f"covariates require statistic=mean, got statistic={self.statistic.name}")


def parse_settings(
    level: float = 0.95, metrics: Sequence[str | None] = (None,), /, **options: Unpack[ComparisonKeywords]
) -> list[ComparisonSettings]:
    """Return the settings for each of `metrics`.

    >>> [settings.best for settings in parse_settings(0.95, ["revenue", "latency"], best="high,low")]
    ['high', 'low']
    """
    given: dict[str, Any] = dict(options)
    lists = {name: split_list(given[name]) for name in PER_METRIC_OPTIONS if given.get(name) is not None}
    for name, items in lists.items():
        if len(items) not in (1, len(metrics)):
            raise UsageError(
                f"{name} must have one item, or one for each of the {len(metrics)} value columns, "
                f"got {format_value(given[name])}"
            )
    return [
        ComparisonSettings(
            level,
            metric=metric,
            metric_count=len(metrics),
            **parse_options(
                ComparisonKeywords, given | {name: items[index % len(items)] for name, items in lists.items()}
            ),
        )
        for index, metric in enumerate(metrics)
    ]
