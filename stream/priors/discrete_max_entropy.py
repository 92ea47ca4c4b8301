"""Maximum entropy over a finite set of outcomes."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr, logsumexp, softmax
lazy from scipy.optimize import linprog

from stream.core.errors import UsageError
from stream.core.frozen import Frozen
from stream.core.validation import require_finite
from stream.core.values import format_value, parse_label

Array = NDArray[np.float64]

MAX_OUTCOME_COUNT = 100_000
MAX_CONSTRAINT_COUNT = 200
MAX_REPR_OUTCOME_COUNT = 12
CONSTRAINT_TOLERANCE = 1e-9
"""The tolerance of a constraint, as a fraction of the range of its values."""


class OutcomeProbabilities(Frozen):
    """A probability for each outcome, in the order given."""

    probabilities: dict[Any, float]

    @property
    def entropy(self) -> float:
        """In nats."""
        return float(entr(list(self.probabilities.values())).sum())

    def prior(self, strength: float) -> dict[str, Any]:
        """The `prior=` of a categorical or multinomial model with this mean, worth `strength` events."""
        labels = (x if isinstance(x, str | int | float) else str(x) for x in self.probabilities)
        pairs = zip(
            (parse_label(label, "outcome") for label in labels), self.probabilities.values(), strict=True
        )
        return {"mean": dict(pairs), "strength": strength}

    def __repr__(self) -> str:
        items = [
            f"{format_value(outcome)}: {p:.4g}"
            for outcome, p in islice(self.probabilities.items(), MAX_REPR_OUTCOME_COUNT)
        ]
        omitted = (
            [f"and {len(self.probabilities) - MAX_REPR_OUTCOME_COUNT:,} more"]
            if len(self.probabilities) > MAX_REPR_OUTCOME_COUNT
            else []
        )
        return f"<Outcomes {', '.join(items + omitted)}>"


def maximum_entropy_over(
    outcomes: Iterable[Any], constraints: Iterable[tuple[Any, float]] = ()
) -> OutcomeProbabilities:
    """Return the maximum-entropy probabilities of `outcomes`, by Newton's method on the dual problem.

    Args:
        outcomes: Distinct hashable values.
        constraints: Pairs of a feature and its required expectation. A feature is a function of the outcome, or
            a list with its value for each outcome.

    >>> die = maximum_entropy_over(range(1, 7), [(lambda face: face, 4.5)])
    >>> round(die.probabilities[6], 5)
    0.34749
    """
    outcomes, constraints = list(outcomes), list(constraints)
    if not 0 < len(outcomes) <= MAX_OUTCOME_COUNT or len(constraints) > MAX_CONSTRAINT_COUNT:
        raise UsageError(
            f"there must be 1 to {MAX_OUTCOME_COUNT:,} outcomes and up to {MAX_CONSTRAINT_COUNT} constraints, "
            f"got {len(outcomes):,} and {len(constraints):,}"
        )
    if len(set(outcomes)) < len(outcomes):
        raise UsageError(f"outcomes must be distinct, got {format_value(outcomes)}")
    residual_rows = [
        _compute_residuals(number, outcomes, *constraint) for number, constraint in enumerate(constraints, 1)
    ]
    residuals = np.array(residual_rows).reshape(len(residual_rows), len(outcomes))
    # Most problems give every outcome some probability, so the linear programme for the support is rarely needed.
    probabilities = _solve_dual(residuals)
    if (
        probabilities.min() < CONSTRAINT_TOLERANCE
        or _compute_max_violation(residuals, probabilities) > CONSTRAINT_TOLERANCE
    ):
        support, boundary_solution = _find_support(residuals), np.zeros(len(outcomes))
        if support.any():
            boundary_solution[support] = _solve_dual(residuals[:, support])
            if _compute_max_violation(residuals, boundary_solution) <= max(
                _compute_max_violation(residuals, probabilities), 1e-14
            ):
                probabilities = boundary_solution
    if not _compute_max_violation(residuals, probabilities) <= CONSTRAINT_TOLERANCE:
        raise UsageError("impossible constraints: each could hold alone, but no distribution meets them all")
    return OutcomeProbabilities(dict(zip(outcomes, probabilities.tolist(), strict=True)))


def _compute_residuals(number: int, outcomes: Sequence[Any], feature: Any, target: float) -> Array:
    """Each outcome's value less the target, scaled to at most one. Their mean must be zero."""
    feature_values = map(feature, outcomes) if callable(feature) else feature
    name = f"constraint {number}"
    values = np.array(
        [
            require_finite(+x if isinstance(x, bool) else x, f"a value of {name}")
            for x in np.array(list(feature_values), object)
        ]
    )
    if len(values) != len(outcomes):
        raise UsageError(f"{name} has {len(values)} values for {len(outcomes)} outcomes")
    target = require_finite(target, f"the expectation of {name}")
    if not values.min() <= target <= values.max():
        raise UsageError(
            f"impossible constraints: {name} asks for a mean of {target:g}, "
            f"but its values run from {values.min():g} to {values.max():g}"
        )
    residuals: Array = (values - target) / (np.abs(values - target).max() or 1.0)
    return residuals


def _compute_max_violation(residuals: Array, probabilities: Array) -> float:
    return float(np.abs(residuals @ probabilities).max(initial=0.0))


def _solve_dual(residuals: Array) -> Array:
    """Newton's method on the dual problem, which is to minimise the log of the normaliser."""
    log_weights = np.zeros(residuals.shape[1])
    for _ in range(200):
        probabilities: Array = softmax(log_weights)
        gradient = residuals @ probabilities
        centred = residuals - gradient[:, None]
        # Redundant constraints make the Hessian singular, and least squares ignores them.
        step = np.linalg.lstsq((centred * probabilities) @ centred.T, -gradient, rcond=1e-14)[0] @ residuals
        objective, step_size = logsumexp(log_weights), 30.0 / max(np.abs(step).max(), 30.0)
        if objective < -1.0 or np.abs(gradient).max(initial=0.0) < 1e-15:  # no entropy is below zero
            break
        while step_size > 1e-9 and not logsumexp(log_weights + step_size * step) <= objective + 1e-15:
            step_size /= 2.0
        log_weights = log_weights + step_size * step
    return probabilities


def _find_support(residuals: Array) -> NDArray[np.bool_]:
    """The outcomes to which some solution gives probability.

    Unnormalised solutions add, so one of them gives each such outcome a weight of 1 or more. The linear
    programme splits each weight into a part up to 1, whose sum it maximises, and the rest.
    """
    residual_rows, count = residuals.shape
    bounds = [(0.0, 1.0)] * count + [(0.0, None)] * count
    costs = np.concatenate([-np.ones(count), np.zeros(count)])
    solution = linprog(
        costs, A_eq=np.hstack([residuals, residuals]), b_eq=np.zeros(residual_rows), bounds=bounds
    )
    return np.zeros(count, bool) if solution.x is None else solution.x[:count] > 0.5
