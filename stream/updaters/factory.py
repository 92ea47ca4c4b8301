"""Building a model from its name and options."""

from collections.abc import Mapping
from datetime import timedelta
from difflib import get_close_matches
from typing import Annotated, Any, Literal, Protocol, TypedDict, Unpack, overload

import numpy as np

from stream import families
from stream.core.errors import UsageError
from stream.core.family import Family
from stream.core.frozen import replace
from stream.core.model import InPlaceModel
from stream.core.options import Option, expand_options, get_options, parse_options
from stream.core.sequential import SequentialModel
from stream.core.timestamps import Period, get_timezone
from stream.core.updater import Updater
from stream.core.values import format_value, to_builtin
from stream.updaters.composition import apply_wrappers
lazy from stream.priors.factory import build_prior
lazy from stream.updaters.auto import build_auto

MODEL_NAMES = ("auto", *families.NAMES)


class SupportsParams(Protocol):
    """A distribution, or the summary of one in a record."""

    @property
    def params(self) -> Mapping[str, Any]: ...


class SupportsPosterior(Protocol):
    """A record."""

    @property
    def posterior(self) -> SupportsParams: ...


type PriorLike = str | Mapping[str, Any] | SupportsParams | SupportsPosterior
type ModelLike = str | Updater[Any]
type Duration = str | timedelta | np.timedelta64
type PeriodLike = float | Duration


class ConstantKeywords(TypedDict, total=False):
    """The constants of the built-in families."""

    size: Annotated[float | None, Option("The known size of negative-binomial.", "N")]
    shape: Annotated[float | None, Option("The known shape of gamma.", "N")]
    mean: Annotated[float | None, Option("The known mean of normal-known-mean.", "N")]
    minimum: Annotated[float | None, Option("The known minimum of pareto.", "N")]
    max_labels: Annotated[
        int | float | None, Option("The maximum number of labels per key of categorical.", "N")
    ]
    dimension: Annotated[
        int | float | None,
        Option("The length of a vector value or of the features.", "N", default="that of the first event"),
    ]


class FamilyKeywords(ConstantKeywords, total=False):
    """The constants, and the covariates that a family can hold constant for all events."""

    trials: Annotated[float | None, Option("The trials of a binomial event that states none.")]
    exposure: Annotated[float | None, Option("The exposure of a poisson event that states none.")]
    sd: Annotated[float | None, Option("The standard deviation of a normal-known-sd event that states none.")]


class WrapperKeywords(TypedDict, total=False):
    """The options that adapt a model to a stream that changes."""

    half_life: Annotated[
        PeriodLike | None,
        Option(
            "Halve the weight of past events after this many events, or this duration: 90s, 10m, 7d.",
            "PERIOD",
            parse=Period.parse,
        ),
    ]
    window: Annotated[
        PeriodLike | None,
        Option("Keep only this many recent events, or this duration.", "PERIOD", parse=Period.parse),
    ]
    changepoints: Annotated[bool | float | None, Option("Detect new regimes, and learn each from the prior.")]
    season: Annotated[
        PeriodLike | None,
        Option("Learn a pattern with this period, such as 1d or 7d.", "PERIOD", parse=Period.parse),
    ]


def _parse_timezone(value: str, name: str) -> str:
    get_timezone(value)
    return value


class TimezoneKeywords(TypedDict, total=False):
    timezone: Annotated[
        str | None,
        Option(
            "The time zone of seasons, and of timestamps without one.",
            "ZONE",
            default="UTC",
            parse=_parse_timezone,
        ),
    ]


class PriorKeywords(TypedDict, total=False):
    prior: Annotated[
        PriorLike | None,
        Option(
            "A name such as flat, parameters such as alpha=2,beta=1, or a belief such as "
            "'between 1% and 5%, 90% sure'.",
            "PRIOR",
            default="jeffreys",
        ),
    ]


class ModelKeywords(PriorKeywords, ConstantKeywords, WrapperKeywords, TimezoneKeywords):
    """The options that accompany a model's name in `Monitor`, `replay` and the commands."""


class FactoryKeywords(WrapperKeywords, TimezoneKeywords, FamilyKeywords):
    """The keywords of `stream.model`."""


@overload
def model(  # type: ignore[overload-overlap]
    name: Literal["auto"] = "auto", prior: PriorLike | None = None, **options: Unpack[FactoryKeywords]
) -> SequentialModel: ...
@overload
def model(
    name: str | Family[Any], prior: PriorLike | None = None, **options: Unpack[FamilyKeywords]
) -> Family[Any]: ...
@overload
def model(
    name: str | Family[Any], prior: PriorLike | None = None, **options: Unpack[FactoryKeywords]
) -> SequentialModel: ...
@expand_options
def model(
    name: str | Family[Any] = "auto", prior: PriorLike | None = None, **options: Unpack[FactoryKeywords]
) -> InPlaceModel:
    """Build a model: an `Updater` whose methods take and return immutable states.

    Args:
        name: `auto`, the name of a conjugate family, or a `Family` instance to wrap.
        prior: `jeffreys` (the default), `flat`, parameters by name, a belief in words, or an earlier posterior.

    Returns:
        An exact `Family`, whose states merge, or a sequential model under `auto` and the wrappers.

    Raises:
        UsageError: If an option is unknown, invalid or meaningless for this model.

    >>> model("poisson", prior={"shape": 2, "rate": 1}, half_life="10m")
    model('poisson', prior={'shape': 2.0, 'rate': 1.0}, exposure=1.0, half_life='10m')
    """
    timezone = parse_options(TimezoneKeywords, options).get("timezone", "UTC")
    wrappers = parse_options(WrapperKeywords, options)
    constants = {
        option: to_builtin(value)
        for option, value in options.items()
        if value is not None and option not in (*wrappers, "timezone")
    }
    prior = to_builtin(prior)
    base_model: InPlaceModel
    if isinstance(name, Family):
        if constants:
            raise UsageError(f"pass {min(constants)} to the constructor of {type(name).__name__}")
        base_model = name if prior is None else replace(name, prior=build_prior(name, prior))
    elif (name := _normalize_model_name(name)) == "auto":
        if unused := [*constants, *["prior"] * (prior not in (None, "jeffreys"))]:
            raise UsageError(
                f"auto takes no {unused[0]}; choose a model such as normal, poisson or bernoulli"
            )
        base_model = build_auto(timezone, wrappers.pop("season", None))
    else:
        base_model = _build_family(name, prior, constants)
    wrapped_model = apply_wrappers(base_model, timezone=timezone, **wrappers)
    if wrapped_model.traits.timezone != timezone:
        raise UsageError(
            f"timezone={timezone!r} applies only to auto and to a model with a season; "
            "to read timestamps that have no time zone, pass timezone to Monitor or replay"
        )
    return wrapped_model


def extract_model(name: str, options: dict[str, Any], timezone: str | None = None) -> Any:
    """Build the model called `name` from the `ModelKeywords` in `options`, and remove them, except `timezone`."""
    model_options = {
        option: options.pop(option, None) for option in get_options(ModelKeywords) if option != "timezone"
    }
    return model(name, timezone=timezone if uses_timezone(name, model_options) else None, **model_options)


def uses_timezone(name: str, options: Mapping[str, Any]) -> bool:
    """Return whether the model itself, and not only the parsing of timestamps, depends on the time zone."""
    return options.get("season") is not None or _normalize_model_name(name) == "auto"


def get_constant_names(name: str) -> tuple[str, ...]:
    """Return the names of the parameters that the model takes as known."""
    if name == "auto":
        return ()
    return tuple(field for field in families.get_family_class(name).__struct_fields__ if field != "prior")


def _normalize_model_name(value: object) -> str:
    name = str(value).strip().lower().replace("_", "-")
    if name not in MODEL_NAMES:
        hint = "".join(f" (did you mean {match}?)" for match in get_close_matches(name, MODEL_NAMES, 1))
        raise UsageError(
            f"unknown model {format_value(value)}{hint}; the models are {', '.join(MODEL_NAMES)}"
        )
    return name


def _build_family(name: str, prior: Any, constants: dict[str, Any]) -> Family[Any]:
    family_class = families.get_family_class(name)
    fields, defaults = family_class.__struct_fields__, family_class.__struct_defaults__
    default_by_name = dict(zip(reversed(fields), reversed(defaults), strict=False))
    arguments = {}
    for option, value in constants.items():
        if option not in get_constant_names(name):
            accepted = ", ".join(("prior", *get_constant_names(name), *get_options(WrapperKeywords)))
            raise UsageError(f"{name} has no option {format_value(option)}; it takes {accepted}")
        if not isinstance(value, int | float) or isinstance(value, bool) or abs(value) > 1e300:
            raise UsageError(f"{option} must be a finite number, got {format_value(value)}")
        arguments[option] = float(value) if isinstance(default_by_name.get(option), float) else value
    family = family_class(**arguments)
    return family if prior is None else replace(family, prior=build_prior(family, prior))
