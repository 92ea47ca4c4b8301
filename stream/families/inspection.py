"""Finds the family inside a model's wrappers, and that family's sufficient statistics."""

from collections.abc import Mapping
from typing import Any

from stream.core.errors import UsageError
from stream.core.family import Family
from stream.core.frozen import StateVector, replace
from stream.core.model_state import ModelState
from stream.core.values import format_value
from stream.distributions.logarithmic import LogStudentT


def require_model(model: Any) -> None:
    if isinstance(model, str):
        raise UsageError(
            f"model must be a model object, got a name; pass stream.model({format_value(model)})"
        )


def find_family(model: Any) -> Family[Any] | None:
    require_model(model)
    while not isinstance(model, Family) and hasattr(model, "inner"):
        model = model.inner
    return model if isinstance(model, Family) else None


def require_family(model: Any, purpose: str) -> Family[Any]:
    """The family inside the model's wrappers. `purpose` names what needs one, for the error."""
    family = find_family(model)
    if family is None:
        raise UsageError(
            f"{purpose} needs a model of one family, such as normal, poisson or bernoulli, not {format_value(model)}"
        )
    return family


def replace_prior(model: Any, prior: Any) -> Any:
    """The same model, wrappers and all, with another prior."""
    if isinstance(model, Family):
        return replace(model, prior=prior)
    return replace(model, inner=replace_prior(model.inner, prior))


def get_parameter_names(family: Family[Any]) -> list[str]:
    """The names of the family's parameters, the main parameter first."""
    return list(family.mle(family.initial()))


def parse_parameters(family: Family[Any], values: Any) -> dict[str, Any]:
    """Parameters by name and in order. A family with only one may be given its bare value."""
    names = get_parameter_names(family)
    named = values if isinstance(values, Mapping) and set(values) & set(names) else {names[0]: values}
    if set(named) != set(names):
        raise UsageError(
            f"the parameters of {family.name} are {', '.join(names)}; got {format_value(values)}"
        )
    return {name: named[name] for name in names}


def is_logarithmic(model: Any) -> bool:
    """Whether the main parameter is a mean logarithm."""
    family = find_family(model)
    if family is None or family.traits.covariates or family.traits.takes != "number":
        return False
    return isinstance(family.predictive(family.initial()), LogStudentT)


def get_summary(model: Any, state: Any) -> tuple[Family[Any], Any]:
    """The family, and its summary of the events behind the posterior, such as those in a window."""
    if not isinstance(state, ModelState):
        return require_family(model, "a sufficient statistic"), state
    return require_family(state.model, "a sufficient statistic"), _insert_summary_proxy(
        state.model
    ).get_posterior(state.vector)


class _SummaryProxy:
    """A family whose posterior is its summary. Placed inside wrappers, it returns the summary that they use."""

    def __init__(self, family: Family[Any]) -> None:
        self._family = family

    def __getattr__(self, name: str) -> Any:
        return getattr(self._family, name)

    def posterior(self, state: Any) -> Any:
        return state

    def get_posterior(self, vector: StateVector) -> Any:
        return self._family.read_summary(vector)


def _insert_summary_proxy(model: Any) -> Any:
    return (
        _SummaryProxy(model)
        if isinstance(model, Family)
        else replace(model, inner=_insert_summary_proxy(model.inner))
    )
