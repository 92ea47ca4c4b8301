"""Fisher information, and the priors that follow from it."""

from collections.abc import Mapping
from math import exp, log
from typing import Any

import numpy as np

from stream.core.errors import UsageError
from stream.core.updater import Updater
from stream.core.values import format_value
from stream.families.inspection import get_parameter_names, parse_parameters, require_family
from stream.priors.transforms import IDENTITY, ScalarFunction, Transform


def fisher_information(
    model: Updater[Any], at: float | Mapping[str, Any], transform: Transform = IDENTITY, **details: Any
) -> Any:
    """Return one event's Fisher information: a number, or a matrix if the model has several parameters.

    Args:
        model: A model of one regular family.
        at: The parameter, or all of them by name.
        transform: A change of a single parameter. `at` and the result are then in the new variable.
        **details: The event's `trials`, `exposure`, `sd` or `features`.

    >>> import stream
    >>> from stream.priors import LOG_ODDS
    >>> coin = stream.model("bernoulli")
    >>> fisher_information(coin, 0.5), fisher_information(coin, 0.0, LOG_ODDS)
    (4.0, 0.25)
    """
    family = require_family(model, "Fisher information")
    parameters, squared_jacobian = parse_parameters(family, at), 1.0
    if transform is not IDENTITY:
        name, new = next(iter(parameters.items()))
        if len(parameters) > 1 or not isinstance(new, float | int):
            raise UsageError(f"a transform applies to one number, and {family.name} has several parameters")
        parameters, squared_jacobian = {name: transform.inverse(new)}, exp(2.0 * transform.log_jacobian(new))
    event = family.make_prediction_event(**details)
    try:
        with np.errstate(divide="raise", invalid="raise"):
            information = family.fisher(parameters, event) * squared_jacobian
        is_valid = family.likelihood(parameters, event).proper
    except UsageError:
        raise
    except ArithmeticError, ValueError, TypeError:
        is_valid = False
    if not is_valid:
        requirement = (
            f", or it needs {' or '.join(family.traits.covariates)}" if family.traits.covariates else ""
        )
        raise UsageError(
            f"at={format_value(at)} is not inside the range of {family.name}'s parameters{requirement}"
        )
    return information


def jeffreys(
    model: Updater[Any],
    parameter: str | None = None,
    transform: Transform = IDENTITY,
    given: Mapping[str, Any] | None = None,
    **details: Any,
) -> ScalarFunction:
    """Return the log density of Jeffreys' prior for one parameter, up to a constant, as a function.

    Args:
        model: A model of one regular family.
        parameter: The parameter's name. By default the main one.
        transform: A change of variable. The result is then a function of the new variable.
        given: The values of the other parameters.
        **details: The event's `trials`, `exposure`, `sd` or `features`.

    >>> import stream
    >>> prior = jeffreys(stream.model("poisson"))
    >>> round(exp(prior(4.0) - prior(1.0)), 9)
    0.5
    """
    family, fixed = require_family(model, "a Jeffreys prior"), dict(given or {})
    names = get_parameter_names(family)
    name = names[0] if parameter is None else parameter
    if {name, *fixed} != set(names):
        raise UsageError(
            f"{family.name} has {', '.join(names)}: name one as parameter, and the rest in given"
        )
    index = sum(np.size(fixed[earlier]) for earlier in names[: names.index(name)])

    def log_density(new: float) -> float:
        information = fisher_information(family, {**fixed, name: transform.inverse(new)}, **details)
        return 0.5 * log(np.atleast_2d(information)[index, index]) + transform.log_jacobian(new)

    return log_density


def joint_jeffreys(model: Updater[Any], at: float | Mapping[str, Any], **details: Any) -> float:
    """Return half the log determinant of the Fisher information: Jeffreys' rule for all parameters together.

    For `normal` that is 1/sigma^2 in the mean and sigma, unlike the default prior.

    Args:
        model: A model of one regular family.
        at: The parameters by name.
        **details: The event's covariates. For `regression`, `features` has a row for each event of the design.

    >>> import stream
    >>> round(exp(joint_jeffreys(stream.model("bernoulli"), 0.5)), 9)
    2.0
    """
    features = details.pop("features", None)
    rows = [None] if features is None else np.atleast_2d(features)
    information = sum(np.atleast_2d(fisher_information(model, at, features=row, **details)) for row in rows)
    return 0.5 * float(np.linalg.slogdet(information)[1])
