"""The result of a comparison, as objects, as JSON values and in words."""

from collections.abc import Iterator
from math import isfinite
from typing import Any

from stream.core.distribution import Distribution
from stream.core.frozen import Frozen, asdict
from stream.core.values import format_value
from stream.decisions.confidence_sequences import ConfidenceInterval, Decision
from stream.decisions.lift import Interval
from stream.decisions.options import Direction, Margin
from stream.decisions.sample_ratio import SampleRatio

MAX_REPR_ARM_COUNT = 20
MAX_VERDICT_ARM_COUNT = 5

DECISIONS_BY_SEVERITY = ("worse", "inconclusive", "better", "equivalent", None)


class Arm(Frozen, kw_only=True):  # type: ignore[call-arg]
    """One arm's result for one metric. A field that could not be computed is None, and `reason` says why.

    Attributes:
        key: The arm's name.
        metric: The compared column, if the data came from a table.
        n: The number of events.
        posterior: The model's posterior, as in a record. Without a model, the same as `quantity_posterior`.
        quantity_posterior: The posterior of the compared quantity.
        estimate: The median and the credible interval of the compared quantity.
        decision: The outcome against the baseline. It may be read after every event. None for the baseline.
        anytime_difference: The anytime-valid interval for the quantity minus the baseline's.
        anytime_lift: The same as a fraction of the baseline's.
        prob_best: The posterior probability that this arm's quantity is the best.
        expected_loss: The expected shortfall from the best arm, in the quantity's units.
        difference: The credible interval of the quantity minus the baseline's.
        lift: The same as a fraction of the baseline's: 0.1 is 10% higher.
        reason: Why a field is None.
    """

    key: Any
    metric: str | None = None
    n: int | None = None
    posterior: Distribution
    quantity_posterior: Distribution
    estimate: Interval | None = None
    decision: Decision | None = None
    anytime_difference: ConfidenceInterval | None = None
    anytime_lift: ConfidenceInterval | None = None
    prob_best: float | None = None
    expected_loss: float | None = None
    difference: Interval | None = None
    lift: Interval | None = None
    reason: str | None = None

    def format_change(self) -> str | None:
        """Return the lift, or else the difference, with its interval. Beside a decision that is the anytime-valid one.

        The lift is omitted if the baseline may be zero, since it then reflects only the prior.
        """
        has_lift = self.lift and (self.anytime_lift or not self.anytime_difference)
        estimate, template = (self.lift, "+.1%") if has_lift else (self.difference, "+.4g")
        if estimate is None:
            return None
        anytime_bounds = self.anytime_lift if has_lift else self.anytime_difference
        bounds = anytime_bounds if self.decision else estimate
        interval = f" ({bounds.low:{template}} to {bounds.high:{template}})" if bounds else ""
        return f"{estimate.median:{template}}{interval}".replace("inf%", "inf")

    def __repr__(self) -> str:
        facts: list[str] = [self.decision] if self.decision else []
        if self.n is not None:
            facts.append(f"n {self.n:,}")
        if self.estimate:
            facts.append(f"estimate {self.estimate.median:.4g}")
        if self.prob_best is not None:
            facts.append(f"P(best) {self.prob_best:.4g}")
        if self.expected_loss is not None:
            facts.append(f"expected loss {self.expected_loss:.3g}")
        if change := self.format_change():
            facts.append(f"change {change}")
        return f"<Arm {format_value(self.key)}: {'; '.join(filter(None, [', '.join(facts), self.reason]))}>"


class Comparison(Frozen, kw_only=True):  # type: ignore[call-arg]
    """The results of all arms. Iterating yields them in order, and `comparison[key]` is one of them.

    With several metrics, `arms` has an item for each metric and arm, and `comparison[key, metric]` selects one.
    `comparison[key]` is then the item with the most severe decision: worse, then inconclusive, then better.
    The attributes that describe a single metric are on the items of `by_metric`.

    Attributes:
        arms: The results, in the order of the arms' names.
        best: Which direction wins.
        level: The probability of the intervals. The probability of any wrong decision is at most 1 - `level`.
        baseline: The key of the arm that the others are compared with.
        metric: The compared column, if the data came from a table.
        statistic: `mean`, `median`, a percentile such as `p99`, or `parameter`.
        quantity: What was compared, in words.
        margin: The difference that does not matter.
        misfit: How the named model contradicts the data. If it is set, every decision is inconclusive.
        e_value: Evidence that the model's main parameter differs between arms. If it does not differ, the e-value
            ever reaches x with probability at most 1 / x.
        sample_ratio: The check of the traffic split.
        notes: Limitations that apply to all arms.
        metric_comparisons: The comparison of each metric, if there are several.
    """

    arms: tuple[Arm, ...]
    best: Direction
    level: float
    baseline: Any
    metric: str | None = None
    statistic: str = "parameter"
    quantity: str = "parameter"
    margin: Margin | None = None
    misfit: str | None = None
    e_value: float | None = None
    sample_ratio: SampleRatio | None = None
    notes: tuple[str, ...] = ()
    metric_comparisons: tuple[Comparison, ...] = ()

    def __getitem__(self, key: Any) -> Arm:
        matches = [arm for arm in self.arms if arm.key in (key, str(key))]
        if not matches and isinstance(key, tuple) and len(key) == 2:
            matches = [arm for arm in self.arms if arm.key in (key[0], str(key[0])) and arm.metric == key[1]]
        if not matches:
            raise KeyError(key)
        return min(matches, key=lambda arm: DECISIONS_BY_SEVERITY.index(arm.decision))

    def __iter__(self) -> Iterator[Arm]:
        return iter(self.arms)

    def __len__(self) -> int:
        return len(self.arms)

    def __repr__(self) -> str:
        if self.metric_comparisons:
            return "\n".join(map(repr, self.metric_comparisons))
        arms = sorted(self.arms, key=lambda arm: -(arm.prob_best or 0.0))
        omitted = [f"and {len(arms) - MAX_REPR_ARM_COUNT:,} more"] if len(arms) > MAX_REPR_ARM_COUNT else []
        return "\n  ".join([f"Comparison: {self.verdict}", *map(repr, arms[:MAX_REPR_ARM_COUNT]), *omitted])

    @property
    def by_metric(self) -> tuple[Comparison, ...]:
        """One comparison for each metric."""
        return self.metric_comparisons or (self,)

    @property
    def leader(self) -> Arm | None:
        """The arm that is most probably the best. None if that is unknown, or if there are several metrics."""
        ranked = [arm for arm in self.arms if arm.prob_best is not None and not self.metric_comparisons]
        return max(ranked, key=lambda arm: arm.prob_best or 0.0, default=None)

    @property
    def verdict(self) -> str:
        """The quantity, the direction and the decisions in words, with one line for each metric."""
        if self.metric_comparisons:
            return "\n".join(comparison.verdict for comparison in self.metric_comparisons)
        sentences = [
            f"Compared the {self.quantity}.",
            f"{'Higher' if self.best == 'high' else 'Lower'} is better.",
        ]
        if self.misfit:
            sentences.append(
                f"No arm is decided, because {self.misfit}. Omit the model to compare without one."
            )
        else:
            sentences += self._describe_decisions()
        if self.sample_ratio and self.sample_ratio.mismatch:
            is_even = len(set(self.sample_ratio.expected.values())) == 1
            sentences.append(
                "The traffic was not split evenly. Unless that was intended, the comparison may be biased."
                if is_even
                else "The traffic was not split as intended, so the comparison may be biased."
            )
        return " ".join(sentences)

    def _describe_decisions(self) -> Iterator[str]:
        baseline = format_value(self.baseline)
        by_margin = f" by more than {self.margin}" if self.margin and self.margin.size else ""
        predicates = {
            "worse": f"worse than {baseline}{by_margin}",
            "better": f"better than {baseline}{by_margin}",
            "equivalent": f"equivalent to {baseline} within {self.margin}",
            "inconclusive": f"inconclusive against {baseline}",
        }
        for decision, predicate in predicates.items():
            if names := [format_value(arm.key) for arm in self.arms if arm.decision == decision]:
                subject = ", ".join(names) if len(names) <= MAX_VERDICT_ARM_COUNT else f"{len(names):,} arms"
                yield f"{subject} {'is' if len(names) == 1 else 'are'} {predicate}."
        if {arm.decision for arm in self.arms} == {None, "equivalent"}:
            return
        if (leader := self.leader) and leader.prob_best is not None:
            probability = "over 99.9%" if leader.prob_best > 0.999 else f"{leader.prob_best:.1%}"
            is_undecided = any(arm.decision == "inconclusive" for arm in self.arms)
            caveat = ", which is not a criterion for stopping early" if is_undecided else ""
            yield f"{format_value(leader.key)} is best with probability {probability}{caveat}."
        else:
            yield "No arm can be called best."

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return one object of JSON values for each metric and arm, as `bayes-stream compare` prints them."""
        return [comparison._to_dict(arm) for comparison in self.by_metric for arm in comparison.arms]

    def _to_dict(self, arm: Arm) -> dict[str, Any]:
        ratio = self.sample_ratio
        return {
            "key": arm.key,
            "n": arm.n,
            "metric": self.metric,
            "statistic": self.statistic,
            "quantity": self.quantity,
            "best": self.best,
            "baseline": self.baseline,
            "margin": self.margin and str(self.margin),
            "decision": arm.decision,
            "estimate": _convert_interval(arm.estimate),
            "anytime_difference": _convert_interval(arm.anytime_difference),
            "anytime_lift": _convert_interval(arm.anytime_lift),
            "posterior": _summarize_posterior(arm.posterior, self.level),
            "prob_best": arm.prob_best,
            "expected_loss": arm.expected_loss,
            "difference": _convert_interval(arm.difference),
            "lift": _convert_interval(arm.lift),
            "e_value": self.e_value,
            "sample_ratio": ratio
            and {
                "observed": ratio.observed[arm.key],
                "expected": ratio.expected[arm.key],
                "p_value": ratio.p_value,
                "mismatch": ratio.mismatch,
            },
            "misfit": self.misfit,
            "reason": "; ".join(filter(None, (self.misfit, arm.reason, *self.notes))) or None,
        }


def combine_metrics(comparisons: list[Comparison]) -> Comparison:
    """Return the comparisons of one or more metrics as one result."""
    first = comparisons[0]
    if len(comparisons) == 1:
        return first
    return Comparison(
        arms=tuple(arm for comparison in comparisons for arm in comparison),
        best=first.best,
        level=first.level,
        baseline=first.baseline,
        statistic=first.statistic,
        quantity=" and ".join(comparison.quantity for comparison in comparisons),
        misfit=next((comparison.misfit for comparison in comparisons if comparison.misfit), None),
        sample_ratio=first.sample_ratio,
        metric_comparisons=tuple(comparisons),
    )


def _replace_nonfinite(numbers: dict[str, float]) -> dict[str, float | None]:
    return {name: number if isfinite(number) else None for name, number in numbers.items()}


def _convert_interval(interval: Interval | ConfidenceInterval | None) -> dict[str, float | None] | None:
    return None if interval is None else _replace_nonfinite(asdict(interval))


def _summarize_posterior(posterior: Distribution, level: float) -> dict[str, Any]:
    low, high = posterior.interval(level)
    summary = _replace_nonfinite({"mean": posterior.mean, "sd": posterior.sd, "low": low, "high": high})
    return {"family": posterior.family, "params": _replace_nonfinite(posterior.params), **summary}
