"""Comparing independent posteriors of one quantity: probability of being best, expected loss and lift."""

from collections.abc import Mapping, Sequence
from math import expm1, inf, isfinite, isnan
from typing import Any

from stream.core.distribution import Distribution, get_tail_probability
from stream.core.errors import UsageError
from stream.core.frozen import get_field_values
from stream.core.values import format_value
from stream.decisions.best_arm import compute_best_arm_probabilities
from stream.decisions.lift import Interval, compute_difference_interval, compute_lift_interval
from stream.decisions.options import parse_direction
from stream.decisions.results import Arm, Comparison

MAX_ARM_COUNT = 2000
DEFAULT_BASELINE_NAMES = ("control", "baseline")


def compare(
    posteriors: Mapping[Any, Any],
    *,
    best: str = "high",
    level: float = 0.95,
    baseline: object = None,
    lifts: bool = True,
    logarithmic: bool = False,
) -> Comparison:
    """Compare independent posteriors of one number each, by adaptive quadrature.

    Posteriors do not say how much data they rest on, so every decision is inconclusive.

    Args:
        posteriors: A distribution, or a record's posterior, for each arm.
        best: `high` or `low`.
        level: The probability of the intervals.
        baseline: The arm that lifts are against. By default `control` or `baseline`, or else the first.
        lifts: False omits `difference` and `lift`, which take most of the time.
        logarithmic: The posteriors are of a logarithm, and the lift is that of its exponential.

    >>> from stream.distributions import Gamma
    >>> round(compare({"first": Gamma(219.0, 112.0), "second": Gamma(68.0, 45.0)})["first"].prob_best, 6)
    0.97256
    """
    direction, tail = parse_direction(best, "best"), get_tail_probability(level)
    check_arm_count(len(posteriors))
    distributions = {key: _to_scalar_distribution(key, posterior) for key, posterior in posteriors.items()}
    baseline = select_baseline(list(distributions), baseline)
    shared_reason = _explain_incomparable(distributions)
    probabilities = losses = [inf] * len(distributions)
    if shared_reason is None:
        probabilities, losses = compute_best_arm_probabilities(
            list(distributions.values()), direction == "high"
        )
        if isnan(probabilities[0]):
            shared_reason = "the posteriors are too extreme to compare to six digits"
    arms = []
    for (key, distribution), probability, loss in zip(
        distributions.items(), probabilities, losses, strict=True
    ):
        reasons, difference, lift = [shared_reason], None, None
        if shared_reason is None and not isfinite(loss):
            reasons.append("no expected loss: a posterior's tail is too heavy")
        if lifts and key != baseline and distribution.proper and distributions[baseline].proper:
            pair = distribution, distributions[baseline]
            difference = compute_difference_interval(*pair, tail)
            lift = _exponentiate(difference) if logarithmic else compute_lift_interval(*pair, tail)
            if difference is None or lift is None:
                reasons.append("no lift: a posterior reaches zero, or is too wide")
        low, high = distribution.bounds(tail)
        arms.append(
            Arm(
                key=key,
                posterior=distribution,
                quantity_posterior=distribution,
                estimate=Interval(low, distribution.median, high) if distribution.proper else None,
                decision=None if key == baseline else "inconclusive",
                prob_best=probability if isfinite(probability) else None,
                expected_loss=loss if isfinite(loss) else None,
                difference=difference,
                lift=lift,
                reason="; ".join(filter(None, reasons)) or None,
            )
        )
    notes = ("no decision: it requires the data, not only posteriors",)
    return Comparison(arms=tuple(arms), best=direction, level=level, baseline=baseline, notes=notes)


def check_arm_count(count: int) -> None:
    if count > MAX_ARM_COUNT:
        raise UsageError(
            f"a comparison takes up to {MAX_ARM_COUNT:,} arms, got {count:,}; is the key the right column?"
        )


def select_baseline(keys: Sequence[Any], requested: object) -> Any:
    """Return the key that `requested` names, or the default baseline if it is None."""
    if requested is None:
        return next(
            (key for key in keys if str(key).lower() in DEFAULT_BASELINE_NAMES), keys[0] if keys else None
        )
    for key in keys:
        if key == requested or str(key) == str(requested):
            return key
    raise UsageError(f"baseline must be one of the arms {format_value(keys)}, got {format_value(requested)}")


def _to_scalar_distribution(key: Any, posterior: Any) -> Distribution:
    distribution = getattr(posterior, "distribution", posterior)
    if not isinstance(distribution, Distribution):
        raise UsageError(f"arm {format_value(key)} must be a posterior, got {format_value(posterior)}")
    if distribution.discrete or not distribution.ordered:
        raise UsageError(
            f"arm {format_value(key)} must be a posterior of one continuous parameter, got a {distribution.family}"
        )
    return distribution


def _explain_incomparable(distributions: Mapping[Any, Distribution]) -> str | None:
    if len(distributions) < 2:
        return "a comparison needs two arms or more"
    for key, distribution in distributions.items():
        if not distribution.proper:
            return f"the posterior of {format_value(key)} is improper: it needs more varied data or a proper prior"
    return None


def _exponentiate(difference: Interval | None) -> Interval | None:
    return (
        Interval(*map(expm1, get_field_values(difference)))
        if difference and difference.high < 700.0
        else None
    )
