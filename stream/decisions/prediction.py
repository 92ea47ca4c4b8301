"""Plug-in prediction, and simulation from the predictive distribution."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream.core.distribution import Distribution, Seed
from stream.core.errors import Improper, UsageError
from stream.core.updater import Updater
from stream.core.values import format_value
from stream.decisions.estimates import joint_mode, maximum_likelihood
from stream.distributions.categorical import LabelDirichlet
from stream.distributions.joint import Joint
from stream.families.inspection import find_family, parse_parameters, require_family


def plug_in(
    model: Updater[Any], state: Any, at: str | float | Mapping[str, Any] = "mode", **details: Any
) -> Distribution:
    """Return the next value's distribution for fixed parameters. It is narrower than `model.predictive(state)`.

    Args:
        model: A model of one family.
        state: A state of `model`.
        at: `mode` (the joint posterior mode), `mle`, or the parameters' values.
        **details: The next event's `trials`, `exposure`, `sd` or `features`.

    >>> import stream
    >>> model = stream.model("bernoulli", prior="flat")
    >>> round(plug_in(model, model.batch([1, 1, 0]), trials=9).variance, 9)
    2.0
    """
    family = require_family(model, "a plug-in predictive")
    if isinstance(at, str):
        if at not in ("mode", "mle"):
            raise UsageError(f"at must be mode, mle or the parameters' values, got {format_value(at)}")
        at = joint_mode(model.posterior(state)) if at == "mode" else maximum_likelihood(model, state)
    model.predictive(state, **details)  # rejects missing or invalid covariates
    return family.likelihood(parse_parameters(family, at), family.make_prediction_event(**details))


def simulate(
    model: Updater[Any],
    state: Any = None,
    *,
    events: int = 1,
    draws: int = 1000,
    rng: Seed = None,
    **details: Any,
) -> NDArray[Any]:
    """Draw data sets from the posterior predictive. Each row shares one draw of the parameters.

    Args:
        model: Any model.
        state: A state of `model`. By default the data come from the prior predictive, which must be proper.
        events: The number of values in each data set.
        draws: The number of data sets.
        rng: A NumPy generator, or a seed.
        **details: The events' `trials`, `exposure`, `sd` or `features`.

    >>> import stream
    >>> simulate(stream.model("bernoulli"), events=5, draws=100, rng=1).shape
    (100, 5)
    """
    if not (all(isinstance(count, int | np.integer) and count > 0 for count in (events, draws))):
        raise UsageError(
            f"events and draws must be positive integers, got {format_value(events)} and {format_value(draws)}"
        )
    generator, family = np.random.default_rng(rng), find_family(model)
    state = model.initial() if state is None else state
    model.predictive(state, **details).require_proper()
    if family is None:
        return np.array(
            [list(_simulate_path(model, state, events, generator, details)) for _ in range(draws)]
        )
    event, rows = family.make_prediction_event(**details), []
    for parameters in draw_parameters(model.posterior(state), draws, generator):
        likelihood = family.likelihood(parse_parameters(family, parameters), event)
        if not likelihood.proper:
            raise Improper(f"the prior is too vague to simulate from: it drew {format_value(parameters)}")
        rows.append(likelihood.draw(events, generator))
    return np.array(rows)


def draw_parameters(posterior: Distribution, draws: int, rng: np.random.Generator) -> list[Any]:
    if isinstance(posterior, Joint):
        columns = {name: column.tolist() for name, column in posterior.joint_sample(draws, rng).items()}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    rows: list[Any] = posterior.sample(draws, rng).tolist()
    if isinstance(posterior, LabelDirichlet):
        labels = list(posterior.outcomes)
        return [{"probabilities": dict(zip(labels, row, strict=True))} for row in rows]
    return rows


def _simulate_path(
    model: Any, state: Any, events: int, rng: np.random.Generator, details: Any
) -> Iterator[Any]:
    """For a model with no parameters to draw: each value is learned from before the next is predicted."""
    for _ in range(events):
        value = model.predictive(state, **details).sample(1, rng).tolist()[0]
        yield value
        state = model.update(state, value, **details)
