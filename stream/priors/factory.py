"""Building a prior from text, a mapping or a posterior. The service calls this, so it must read no files."""

from collections.abc import Mapping
from typing import Any

from stream.core.distribution import Distribution
from stream.core.errors import DataError, UsageError
from stream.core.family import Family
from stream.core.validation import require_finite
from stream.core.values import format_value
from stream.priors.parsing import parse_prior
lazy from stream.priors.discrete_max_entropy import maximum_entropy_over
lazy from stream.priors.elicitation import PARAMETER_RANGES, from_interval, from_mean
lazy from stream.priors.max_entropy import CONSTRAINT_NAMES, maximum_entropy

PRIOR_EXAMPLES = "'between 1% and 5%, 90% sure', mean=0.03,strength=100 or maxent"


def build_prior(family: Family[Any], specification: Any) -> Any:
    """Return the prior that `specification` describes, for a family that has its constants set."""
    specification = getattr(specification, "posterior", specification)  # a record
    specification = getattr(specification, "distribution", specification)
    if isinstance(specification, Distribution) or hasattr(specification, "params"):
        specification = {"family": getattr(specification, "family", None), "params": specification.params}
    if isinstance(specification, str):
        if (name := specification.strip().lower()) in family.priors:
            return family.priors[name]
        specification = parse_prior(specification) or specification
    if not isinstance(specification, Mapping):
        names = ",".join(f"{name}=..." for name in family.posterior(family.initial()).param_names)
        raise UsageError(
            f"the prior {format_value(specification)} is not {', '.join(family.priors)}, parameters ({names}) "
            f"or a description such as {PRIOR_EXAMPLES}"
        )
    try:
        return _build_from_mapping(family, {str(name): x for name, x in specification.items()})
    except DataError as error:  # an invalid label here is an invalid option, not invalid data
        raise UsageError(str(error)) from None


def _build_from_mapping(family: Family[Any], specification: dict[str, Any]) -> Any:
    if isinstance(specification.get("posterior"), Mapping):
        specification = dict(specification["posterior"])
    if isinstance(specification.get("params"), Mapping):
        return _build_from_posterior(family, specification.get("family"), specification["params"])
    names = set(specification)
    if names == {"maxent"}:
        return _build_max_entropy_prior(family, specification["maxent"])
    if {"high"} <= names <= {"low", "high", "level", "spread"}:
        return from_interval(family, specification.pop("low", None), **specification)
    if {"mean"} <= names <= {"mean", "strength", "sd", "spread"}:
        return from_mean(family, **specification)
    return family.make_prior(specification)


def _build_from_posterior(family: Family[Any], distribution_name: Any, params: Mapping[str, Any]) -> Any:
    """A beta and an inverse gamma name their parameters alike, so the kind is checked too."""
    expected_name = family.posterior(family.initial()).family
    if distribution_name not in (None, expected_name):
        raise UsageError(
            f"a {family.name} prior must be a {expected_name} distribution, got {format_value(distribution_name)}"
        )
    return family.make_prior({str(name): x for name, x in params.items()})


def _build_max_entropy_prior(family: Family[Any], constraints: Any) -> Any:
    distribution_name = family.posterior(family.initial()).family
    allowed = (
        ("outcomes", "mean", "strength") if distribution_name == "dirichlet" else ("low", *CONSTRAINT_NAMES)
    )
    if not isinstance(constraints, Mapping) or not set(constraints) <= set(allowed):
        raise UsageError(
            f"maxent for {family.name} takes {', '.join(allowed)}; got {format_value(constraints)}"
        )
    if distribution_name == "dirichlet":
        return _build_from_mapping(family, _build_discrete_max_entropy_prior(**constraints))
    if type(family.prior) not in PARAMETER_RANGES:
        raise UsageError(f"{family.name} has no maximum-entropy prior that is conjugate")
    low, high = PARAMETER_RANGES[type(family.prior)]
    distribution = maximum_entropy(**{"low": low, "high": high, **constraints})
    if distribution.family != distribution_name:
        raise UsageError(
            f"those constraints give a {distribution.family} distribution, and a {family.name} prior "
            f"is a {distribution_name}; try a mean with a strength or an sd"
        )
    return family.make_prior(distribution.params)


def _build_discrete_max_entropy_prior(
    outcomes: Any = None, mean: Any = None, strength: Any = None
) -> dict[str, Any]:
    if not isinstance(outcomes, list | tuple) or not all(isinstance(x, str | int | float) for x in outcomes):
        raise UsageError("maxent needs the outcomes in a list, such as outcomes=[1,2,3,4,5,6],mean=4.5")
    solution = maximum_entropy_over(outcomes, [] if mean is None else [(outcomes, mean)])
    return solution.prior(len(outcomes) if strength is None else require_finite(strength, "strength", 0.0))
