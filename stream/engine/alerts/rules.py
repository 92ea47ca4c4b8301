"""The syntax of rules, such as "p99 above 150 for 5m" or "error rate above 1% with 95% probability"."""

import re
from collections.abc import Sequence

from stream.core.errors import UsageError
from stream.core.frozen import Frozen
from stream.core.timestamps import Period
from stream.core.validation import parse_number_or_percentage
from stream.core.values import format_value
from stream.engine.alerts.reasons import join_reasons

MAX_RULE_COUNT = 32
MAX_RULE_LENGTH = 200
DEFAULT_PROBABILITY = 0.95

_NUMBER = r"[-+]?(?:\d{1,20}\.?\d{0,20}|\.\d{1,20})(?:e[-+]?\d{1,2})? ?%?"
_DURATION = r"\d[\w. ]{0,30}?"
_RULE_PATTERN = re.compile(
    rf"(?P<name>\w[\w .-]{{0,60}}?)?? ?(?P<side>above|>|below|<) ?(?P<threshold>{_NUMBER})"
    rf"(?: for (?P<early_duration>{_DURATION}))?"
    rf"(?: with (?:probability )?(?P<probability>{_NUMBER})(?: probability)?)?"
    rf"(?(early_duration)|(?: for (?P<duration>{_DURATION}))?)",
    re.IGNORECASE,
)
_PERCENTILE_PATTERN = re.compile(
    r"\bp(\d+(?:\.\d+)?)\b|\b(\d+(?:\.\d+)?)(?:st|nd|rd|th)? percentile\b|\bmedian\b"
)
_UNSUPPORTED_PATTERN = re.compile(
    r"\b(max|maximum|min|minimum|sd|std|stdev|stddev|variance|percentile|quantile|not|never)\b"
)


class Rule(Frozen):
    """A condition on the data's mean or on one of its percentiles.

    Attributes:
        text: The rule as it was given, which is the `reason` of its alerts.
        name: The words before the side, in lower case.
        is_above: Whether the rule is about exceeding `threshold`.
        threshold: In the data's units.
        probability: The posterior probability at which the condition holds.
        quantile: The level of the percentile, from 0 to 1, or None for the mean.
        duration: How long the condition must hold before the rule fires.

    >>> rule = Rule.parse("latency p99 above 150 for 5m")
    >>> rule.quantile, rule.threshold, rule.duration.length
    (0.99, 150.0, 300.0)
    """

    text: str
    name: str
    is_above: bool
    threshold: float
    probability: float
    quantile: float | None
    duration: Period | None

    @classmethod
    def parse(cls, value: object) -> Rule:
        text = " ".join(str(value).split())
        match = _RULE_PATTERN.fullmatch(text) if len(text) <= MAX_RULE_LENGTH else None
        if match is None:
            raise UsageError(
                f"cannot parse the rule {format_value(value)}; expected a form such as "
                "'above 1% with 95% probability' or 'p99 above 150 for 5m'"
            )
        probability = (
            parse_number_or_percentage(match["probability"]) if match["probability"] else DEFAULT_PROBABILITY
        )
        if not 0.0 < probability < 1.0:
            raise UsageError(f"the probability in the rule {text!r} must be between 0% and 100%")
        name, duration = (match["name"] or "").lower(), match["early_duration"] or match["duration"]
        return cls(
            text,
            name,
            match["side"].lower() in ("above", ">"),
            parse_number_or_percentage(match["threshold"]),
            probability,
            _parse_quantile(name, text),
            Period.parse(duration.removesuffix(" events"), f"the duration in the rule {text!r}")
            if duration
            else None,
        )


def _parse_quantile(name: str, text: str) -> float | None:
    """Return the level of the percentile that a rule's name mentions, if any."""
    percentiles = [float(p or ordinal or 50.0) for p, ordinal in _PERCENTILE_PATTERN.findall(name)]
    if unsupported := _UNSUPPORTED_PATTERN.search(_PERCENTILE_PATTERN.sub("", name)):
        raise UsageError(
            f"the rule {text!r} cannot use {unsupported[0]!r}: a rule states that the mean, the median "
            "or a percentile such as p99 is above or below a threshold"
        )
    if len(percentiles) + bool(re.search(r"\b(mean|average)\b", name)) > 1:
        raise UsageError(f"the rule {text!r} must name at most one statistic")
    if percentiles and not 0.0 < percentiles[0] < 100.0:
        raise UsageError(f"the percentile in the rule {text!r} must be between 0 and 100, such as p99.9")
    return percentiles[0] / 100.0 if percentiles else None


def format_rule_names(rules: Sequence[Rule], bits: int) -> str | None:
    """Join the text of the rules whose bits are set."""
    return join_reasons(*(rule.text for index, rule in enumerate(rules) if bits >> index & 1))
