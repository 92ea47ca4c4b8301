"""The evaluation of rules after each event."""

from collections.abc import Sequence
from math import inf, log, nan, sqrt
from typing import Any, ClassVar

from stream.core.errors import UsageError
from stream.core.event import Event, replace_nan
from stream.core.family import Family
from stream.core.frozen import Frozen, StateVector
from stream.core.model import InPlaceModel
from stream.core.schema import StateSchema
from stream.distributions.beta import Beta
from stream.distributions.student_t import StudentT
from stream.engine.alerts.rules import Rule

RULE_SCHEMA = StateSchema(holding_count=1, holding_since=1, exceedance_weight=1, total_weight=1)
HOLDING_COUNT, HOLDING_SINCE, EXCEEDANCE_WEIGHT, TOTAL_WEIGHT = RULE_SCHEMA.get_offsets(*RULE_SCHEMA.blocks)
RULE_SIZE = RULE_SCHEMA.size

TAIL_SAMPLE_COUNT = 5.0
MIN_PERCENTILE_MEMORY = 30.0
"""A percentile rule remembers enough events to expect TAIL_SAMPLE_COUNT in its tail, and at least this many."""

MAX_TAIL_EXCESS = 4.0
"""The remembered fraction of values in the tail is at most this multiple of the expected fraction, so that a rule
resolves as soon after a long violation as after a short one."""

DATA_DOMINANT_WEIGHT = 1e9
"""Scaling a summary by this makes the prior negligible."""

MIN_CONSTANT_COUNT = 3.0


class ParameterEstimator(Frozen):
    """Tests the mean through the posterior's main parameter, for a model that has no summary of its data."""

    def get_probability(self, posterior: Any, threshold: float, is_above: bool) -> float:
        probability: float = posterior.above(threshold) if is_above else posterior.cdf(threshold)
        return probability

    def get_data_estimate(self, model: Any, model_state: StateVector) -> float:
        """Return the parameter's estimate from the data alone, or NaN."""
        return nan


class FamilyEstimator(ParameterEstimator):
    """For a conjugate family, whose mean is monotonic in its main parameter."""

    family: Any

    def get_data_estimate(self, model: Any, model_state: StateVector) -> float:
        summary = self.family.read_summary(model_state[model.get_baseline_offset(model_state) :])
        return self.get_location(self.family.posterior(self.family.scale(summary, DATA_DOMINANT_WEIGHT)))

    def get_location(self, posterior: Any) -> float:
        location: float = posterior.mean
        return location


class NormalEstimator(FamilyEstimator):
    """For `normal`, whose posterior stays improper while all values are equal."""

    def get_location(self, posterior: Any) -> float:
        location: float = posterior.mu
        return location

    def get_distribution(self, posterior: Any) -> StudentT:
        distribution: StudentT = posterior.main
        return distribution

    def get_probability(self, posterior: Any, threshold: float, is_above: bool) -> float:
        if posterior.beta == 0.0 and posterior.kappa >= MIN_CONSTANT_COUNT:
            return 1.0 if (posterior.mu > threshold if is_above else posterior.mu < threshold) else 0.0
        distribution = self.get_distribution(posterior)
        return distribution.above(threshold) if is_above else distribution.cdf(threshold)


class LognormalEstimator(NormalEstimator):
    """For `lognormal`. The log of its mean, mu + variance / 2, has about a t distribution (Cox's method)."""

    def get_location(self, posterior: Any) -> float:
        location: float = posterior.mu + (
            0.5 * posterior.beta / posterior.alpha if posterior.alpha > 0.0 else nan
        )
        return location

    def get_distribution(self, posterior: Any) -> StudentT:
        if not posterior.proper:
            return StudentT(nan, nan, nan)
        variance = posterior.beta / posterior.alpha
        scale = sqrt(variance / posterior.kappa + 0.25 * variance * variance / posterior.alpha)
        return StudentT(2.0 * posterior.alpha, self.get_location(posterior), scale)


class EmptyRuleSet(Frozen):
    """Replaces RuleSet when there are no rules and no `threshold`, so that no rule code is compiled."""

    state_size: ClassVar[int] = 0

    @property
    def state_schema(self) -> StateSchema:
        return StateSchema()

    def evaluate_rules(
        self, state: StateVector, model: Any, model_state: StateVector, event: Event, firing_bits: int
    ) -> int:
        return 0

    def get_probability_above(self, posterior: Any, threshold: float) -> float:
        return threshold


class RuleSet(Frozen):
    """Rules as columns, so that any number of them share one compiled form. Bit i stands for rule i.

    A rule fires once its condition has had the stated probability for its duration. It resolves when the
    probability falls below half of that, so that it does not flap, or when the data alone contradict it.
    """

    texts: str
    """The rules' texts, one per line."""

    estimator: ParameterEstimator
    default_unit: float
    """The trials or exposure of an event that has none."""

    signs: tuple[float, ...]
    thresholds: tuple[float, ...]
    """For a rule on the mean, these are of the main parameter, whose direction may be the opposite."""

    probabilities: tuple[float, ...]
    quantiles: tuple[float, ...]
    """0 for a rule on the mean."""

    min_counts: tuple[float, ...]
    min_seconds: tuple[float, ...]

    @property
    def state_schema(self) -> StateSchema:
        """Each rule's block is named by its text, so that it survives changes to the other rules."""
        return StateSchema(**dict.fromkeys(self.texts.splitlines(), RULE_SCHEMA))

    @property
    def state_size(self) -> int:
        return len(self.thresholds) * RULE_SIZE

    def evaluate_rules(
        self, state: StateVector, model: Any, model_state: StateVector, event: Event, firing_bits: int
    ) -> int:
        """Return the bits of the rules that fire after an event, given those that fired before it."""
        posterior, estimate = (
            model.get_posterior(model_state),
            self.estimator.get_data_estimate(model, model_state),
        )
        unit = replace_nan(event.trials, replace_nan(event.exposure, self.default_unit))
        value = event.value / unit if unit > 0.0 else nan
        new_bits = 0
        for index in range(len(self.thresholds)):
            rule_state, sign, threshold = (
                state[index * RULE_SIZE :],
                self.signs[index],
                self.thresholds[index],
            )
            was_firing = firing_bits >> index & 1 == 1
            if self.quantiles[index] > 0.0:
                probability = self.update_percentile(rule_state, index, value, event)
            elif sign * (estimate - threshold) <= 0.0:
                probability = 0.0
            else:
                probability = self.estimator.get_probability(posterior, threshold, sign > 0.0)
                # Without an estimate from the data alone, only a value beyond the threshold can start a rule.
                is_starting = estimate != estimate and not was_firing and rule_state[HOLDING_COUNT] == 0.0
                if is_starting and not sign * (value - threshold) > 0.0:
                    probability = 0.0
            if was_firing:
                # The probability is NaN while the posterior is improper, which changes nothing.
                new_bits |= 0 if probability < 0.5 * self.probabilities[index] else 1 << index
            elif self.update_duration(
                rule_state, index, probability >= self.probabilities[index], event.time
            ):
                new_bits |= 1 << index
        return new_bits

    def update_percentile(self, state: StateVector, index: int, value: float, event: Event) -> float:
        """Return the probability of a percentile rule, from a beta posterior on the fraction beyond its threshold.

        This needs no assumption about the data's distribution. The prior is one event's worth of the tail.
        """
        quantile, threshold = self.quantiles[index], self.thresholds[index]
        is_upper_tail, tail = quantile >= 0.5, min(quantile, 1.0 - quantile)
        if value == value and (value > threshold or not event.censored):
            retention = 1.0 - 1.0 / max(TAIL_SAMPLE_COUNT / tail, MIN_PERCENTILE_MEMORY)
            is_high = value > threshold or (value == threshold and self.signs[index] < 0.0)
            total = state[TOTAL_WEIGHT] = retention * state[TOTAL_WEIGHT] + event.weight
            exceedances = retention * state[EXCEEDANCE_WEIGHT] + (
                event.weight if is_high == is_upper_tail else 0.0
            )
            state[EXCEEDANCE_WEIGHT] = min(exceedances, MAX_TAIL_EXCESS * (tail * total + 1.0))
        exceedances, total = state[EXCEEDANCE_WEIGHT], state[TOTAL_WEIGHT]
        needs_excess = is_upper_tail == (self.signs[index] > 0.0)
        if not (exceedances > tail * total if needs_excess else exceedances < tail * total):
            return 0.0
        posterior = Beta(1.0 + exceedances, 1.0 / tail - 1.0 + max(total - exceedances, 0.0))
        return posterior.above(tail) if needs_excess else posterior.cdf(tail)

    def update_duration(self, state: StateVector, index: int, is_holding: bool, time: float) -> bool:
        """Return whether a condition has now held for its rule's duration."""
        if not is_holding:
            state[HOLDING_COUNT] = 0.0
            return False
        if state[HOLDING_COUNT] == 0.0:
            if self.min_seconds[index] > 0.0 and time != time:
                return False
            state[HOLDING_SINCE] = replace_nan(time, 0.0)
        state[HOLDING_COUNT] += 1.0
        has_lasted = self.min_seconds[index] == 0.0 or time - state[HOLDING_SINCE] >= self.min_seconds[index]
        if has_lasted and state[HOLDING_COUNT] >= self.min_counts[index]:
            state[HOLDING_COUNT] = 0.0
            return True
        return False

    def get_probability_above(self, posterior: Any, threshold: float) -> float:
        probability: float = posterior.above(threshold)
        return probability


def create_rule_set(model: InPlaceModel, rules: Sequence[Rule]) -> RuleSet:
    """Translate rules to the model's parameter. Raises `UsageError` for a rule that the model cannot test."""
    family, name = model.baseline_model, model.options["model"]
    estimator_class = {"normal": NormalEstimator, "lognormal": LognormalEstimator}.get(name, FamilyEstimator)
    estimator = estimator_class(family) if isinstance(family, Family) else ParameterEstimator()
    rows = []
    for rule in rules:
        sign, threshold = _translate_threshold(rule, model.options)
        count = seconds = 0.0
        if rule.duration:
            count, seconds = (
                (0.0, rule.duration.length) if rule.duration.is_duration else (rule.duration.length, 0.0)
            )
        rows.append((sign, threshold, rule.probability, rule.quantile or 0.0, count, seconds))
    columns = zip(*rows, strict=True) if rows else [()] * 6
    default_unit = float(model.options.get("trials", model.options.get("exposure", 1.0)))
    return RuleSet("\n".join(rule.text for rule in rules), estimator, default_unit, *columns)


_PARAMETER_WORDS = {
    "exponential": "rate",
    "gamma": "rate",
    "negative-binomial": "probability",
    "pareto": "index",
    "uniform": "bound",
    "lognormal": "log",
}
"""The main parameter of each family in which it is not the mean."""

_POSITIVE_FAMILIES = frozenset({*_PARAMETER_WORDS, "poisson"})


def _translate_threshold(rule: Rule, options: dict[str, Any]) -> tuple[float, float]:
    """Return the direction and the threshold that the rule implies for what is tested."""
    name, threshold, sign = options["model"], rule.threshold, 1.0 if rule.is_above else -1.0
    is_proportion = name in ("bernoulli", "binomial")
    if rule.quantile is not None:
        if name == "bernoulli":
            raise UsageError(f"the rule {rule.text!r} names a percentile of 0s and 1s; use the mean")
        if not is_proportion:
            return sign, threshold
    if name == "normal-known-mean":
        raise UsageError(
            f"the rule {rule.text!r} is about the mean, which {name} takes as known; name a percentile"
        )
    if _PARAMETER_WORDS.get(name) in rule.name.split():
        raise UsageError(
            f"the rule {rule.text!r} names a parameter of {name}, but a rule is about the data's mean or a percentile"
        )
    low = (
        options["minimum"]
        if name == "pareto"
        else 0.0
        if is_proportion or name in _POSITIVE_FAMILIES
        else -inf
    )
    if not low < threshold < (1.0 if is_proportion else inf):
        support = "a proportion between 0% and 100%" if is_proportion else f"above {low:g}"
        raise UsageError(f"the threshold of the rule {rule.text!r} must be {support} under {name}")
    match name:
        case "lognormal":
            return sign, log(threshold)
        case "uniform":
            return sign, 2.0 * threshold
        case "exponential" | "gamma":
            return -sign, options.get("shape", 1.0) / threshold
        case "negative-binomial":
            return -sign, options["size"] / (options["size"] + threshold)
        case "pareto":
            return -sign, threshold / (threshold - low)
    return sign, threshold
