"""Point estimates from a posterior, and from the data alone."""

from collections.abc import Callable, Iterable
from math import fsum, inf, isfinite
from typing import Any

lazy from scipy.optimize import minimize_scalar

from stream.core.distribution import Distribution, DistributionLike
from stream.core.errors import UsageError
from stream.core.updater import Updater
from stream.core.values import format_value
from stream.distributions.categorical import Categorical
from stream.distributions.expectation import expectation
from stream.distributions.joint import Joint
from stream.families.inspection import get_summary

type Loss = Callable[[Any, Any], float]
"""The cost of an estimate or an action, given first, when the truth is the second argument."""

ESTIMATOR_BY_LOSS = {"squared": "mean", "absolute": "median", "zero-one": "mode", "0-1": "mode"}
GRID_TAIL_PROBABILITIES = (1e-15, 1e-9, 1e-5, 1e-3, 0.02, 0.1, 0.2, 0.3, 0.4, 0.5)


def maximum_likelihood(model: Updater[Any], state: Any) -> dict[str, Any]:
    """Return each parameter's maximum-likelihood estimate by name, or NaN if there is none.

    Args:
        model: A model of one family. Its prior has no effect.
        state: A state of `model`.

    >>> import stream
    >>> model = stream.model("normal")
    >>> maximum_likelihood(model, model.batch([4, 7, 13, 16]))
    {'mean': 10.0, 'variance': 22.5}
    """
    family, summary = get_summary(model, state)
    return family.mle(summary)


def sufficient_statistics(model: Updater[Any], state: Any) -> dict[str, Any]:
    """Return the statistics that the posterior depends on, by name.

    Args:
        model: A model of one family.
        state: A state of `model`. Under a wrapper, the statistics are those of the data that it retains.

    >>> import stream
    >>> model = stream.model("poisson")
    >>> sufficient_statistics(model, model.batch([3, 4]))
    {'events': 7.0, 'exposure': 2.0}
    """
    family, summary = get_summary(model, state)
    return {name: x for name, x in family.statistics(summary).items() if name != "log_base"}


def get_proper_distribution(posterior: DistributionLike, parameter: str | None = None) -> Any:
    """Return the distribution behind `posterior`, or its marginal of `parameter`. It must be proper."""
    distribution = getattr(posterior, "distribution", posterior)
    if not isinstance(distribution, Distribution):
        raise UsageError(f"posterior must be a distribution, got {format_value(posterior)}")
    distribution.require_proper()
    if parameter is None:
        return distribution
    if not hasattr(distribution, "marginal"):
        raise UsageError(
            f"parameter must be None for a {distribution.family}, which has only one, got {format_value(parameter)}"
        )
    return distribution.marginal(parameter)


def require_scalar(distribution: Distribution, purpose: str) -> None:
    if not distribution.ordered:
        raise UsageError(
            f"{purpose} requires a scalar distribution; choose one of this {distribution.family}'s with parameter="
        )


def estimate(
    posterior: DistributionLike, loss: str | Loss = "squared", *, parameter: str | None = None
) -> Any:
    """Return the Bayes estimate: the value with the least expected loss.

    Args:
        posterior: A distribution, or the `posterior` or `predictive` of a record.
        loss: `squared`, `absolute`, `zero-one`, or a function `loss(estimate, truth)`. `zero-one` gives a
            marginal mode; see also `joint_mode`.
        parameter: Which marginal to use, if the posterior has several parameters. By default the main one.

    >>> from stream.distributions import Beta
    >>> pinball_loss = lambda guess, truth: max(guess - truth, 3 * (truth - guess))
    >>> round(estimate(Beta(1.0, 1.0), pinball_loss), 6)
    0.75
    """
    distribution = get_proper_distribution(posterior, parameter)
    if callable(loss):
        if isinstance(distribution, Categorical):
            return decide(distribution, loss, distribution.mean)
        require_scalar(distribution, "an estimate under your own loss")
        return _minimize_expected_loss(distribution, loss)
    if loss not in ESTIMATOR_BY_LOSS:
        raise UsageError(f"loss must be squared, absolute, zero-one or a function, got {format_value(loss)}")
    return getattr(distribution, ESTIMATOR_BY_LOSS[loss])


def joint_mode(posterior: DistributionLike) -> Any:
    """Return the most probable values of all the parameters together by name, or a single parameter's mode.

    Args:
        posterior: A distribution, or the `posterior` or `predictive` of a record.

    >>> from stream.distributions import NormalInverseGamma
    >>> joint_mode(NormalInverseGamma(1.0, 2.0, 1.5, 3.0))
    {'mean': 1.0, 'variance': 1.0}
    """
    distribution = get_proper_distribution(posterior)
    return distribution.joint_mode if isinstance(distribution, Joint) else distribution.mode


def expected_loss(
    posterior: DistributionLike, loss: Loss, action: Any, *, parameter: str | None = None
) -> float:
    """Return the posterior mean of `loss(action, truth)`.

    Args:
        posterior: A distribution, or the `posterior` or `predictive` of a record.
        loss: The cost of an action, given the true value.
        action: The first argument of `loss`.
        parameter: Which marginal to use, if the posterior has several parameters. By default the main one.

    >>> from stream.distributions import Normal
    >>> round(expected_loss(Normal(0.0, 2.0), lambda action, truth: (action - truth) ** 2, 1.0), 6)
    5.0
    """
    distribution = get_proper_distribution(posterior, parameter)
    if isinstance(distribution, Categorical):
        return fsum(p * loss(action, label) for label, p in distribution.mean.items())
    require_scalar(distribution, "an expected loss")
    breakpoints = [action] if isinstance(action, float | int) else []
    return expectation(distribution, lambda truth: loss(action, truth), breakpoints)


def decide(
    posterior: DistributionLike, loss: Loss, actions: Iterable[Any], *, parameter: str | None = None
) -> Any:
    """Return the action with the least expected loss.

    Args:
        posterior: A distribution, or the `posterior` or `predictive` of a record.
        loss: The cost of an action, given the true value.
        actions: The candidates.
        parameter: Which marginal to use, if the posterior has several parameters. By default the main one.

    >>> from stream.distributions import Beta
    >>> decide(Beta(7.0, 4.0), lambda action, truth: abs(action - truth), [0.0, 0.5, 1.0])
    0.5
    """
    losses = [(expected_loss(posterior, loss, action, parameter=parameter), action) for action in actions]
    if not losses:
        raise UsageError("actions must not be empty")
    bounded = [pair for pair in losses if pair[0] < inf]
    if not bounded:
        raise UsageError("no choice has a finite expected loss: the tails are too heavy for this loss")
    return min(bounded, key=lambda pair: pair[0])[1]


def _minimize_expected_loss(distribution: Distribution, loss: Loss) -> float:

    def compute_loss(candidate: float) -> float:
        try:
            return expected_loss(distribution, loss, candidate)
        except OverflowError:
            return inf

    if not abs(compute_loss(distribution.median)) < inf:
        raise UsageError("the expected loss is not finite: the tails are too heavy for this loss")
    grid = sorted({x for tail in GRID_TAIL_PROBABILITIES for x in distribution.bounds(tail) if isfinite(x)})
    losses = [loss_value if loss_value < inf else inf for loss_value in map(compute_loss, grid)]
    index = losses.index(min(losses))
    # An asymmetric loss may have its best estimate beyond any plausible value.
    lowest, highest = distribution.quantile(0.0), distribution.quantile(1.0)
    while index in (0, len(grid) - 1) and lowest < grid[index] < highest and len(grid) < 60:
        extension = min(max(3.0 * grid[index] - 2.0 * distribution.median, lowest), highest)
        position = len(grid) if index else 0
        grid.insert(position, extension)
        losses.insert(position, min(inf, compute_loss(extension)))
        index = losses.index(min(losses))
    low, high = grid[max(index - 1, 0)], grid[min(index + 1, len(grid) - 1)]
    solution = minimize_scalar(
        lambda fraction: compute_loss(low + fraction * (high - low)),
        bounds=(0.0, 1.0),
        options={"xatol": 1e-9},
    )
    refined = low + float(solution.x) * (high - low)
    candidates = [
        grid[index],
        refined,
        *([refined // 1.0, refined // 1.0 + 1.0] if distribution.discrete else []),
    ]
    return float(min(candidates, key=compute_loss))
