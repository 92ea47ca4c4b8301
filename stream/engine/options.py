"""The engine's options: their declarations, from which every front end derives, and their parsed form.

To add an option, declare it in one of the `TypedDict` groups, and give `Settings` a field of the same name.
"""

from collections.abc import Iterable
from math import inf, nan
from numbers import Integral
from typing import Annotated, Any, Literal, Self, TypedDict

from stream.core.distribution import get_tail_probability
from stream.core.errors import UsageError
from stream.core.frozen import Frozen
from stream.core.options import Option, get_options, parse_options, reject_unknown_options
from stream.core.timestamps import Period, parse_duration
from stream.core.validation import require_finite
from stream.core.values import format_value
from stream.engine.aggregates import Aggregate
from stream.engine.alerts.mutes import MuteSchedule
from stream.engine.alerts.rules import MAX_RULE_COUNT, Rule
from stream.updaters.factory import Duration, ModelKeywords, TimezoneKeywords
lazy from stream.decisions.options import Margin, parse_margin

DEFAULT_LEVEL = 0.95
DEFAULT_ALERT_RATE = 1e-4
DEFAULT_MAX_KEYS = 10_000_000
MAX_SLOT_COUNT = 2**31 - 1
MAX_THREAD_COUNT = 256


def _parse_level(value: object, name: str) -> float:
    level = require_finite(value, name)
    get_tail_probability(level)
    return level


def _parse_field_names(value: str | Iterable[str], name: str) -> tuple[str, ...]:
    return tuple(str(field).strip() for field in (value.split(",") if isinstance(value, str) else value))


def _parse_rules(value: str | Iterable[str], name: str) -> tuple[Rule, ...]:
    rules = tuple(dict.fromkeys(map(Rule.parse, [value] if isinstance(value, str) else value)))
    if len(rules) > MAX_RULE_COUNT:
        raise UsageError(f"{name} must have at most {MAX_RULE_COUNT} items, got {len(rules)}")
    return rules


def _parse_alert_rate(value: object, name: str) -> float:
    rate = require_finite(value, name)
    if not 0.0 <= rate < 1.0:
        raise UsageError(f"{name} must be in [0, 1), such as 0.0001, got {format_value(value)}")
    return rate


def _parse_direction(value: object, name: str) -> object:
    if value not in ("up", "down", "both"):
        raise UsageError(f"{name} must be up, down or both, got {format_value(value)}")
    return value


def _parse_min_deviation(value: object, name: str) -> Margin:
    return parse_margin(value, name)  # a function of its own, so that the import stays lazy


def _parse_mute(value: str | Iterable[str], name: str) -> tuple[str, ...]:
    intervals = tuple(value.split(",") if isinstance(value, str) else value)
    MuteSchedule.parse(intervals, "UTC")  # only validates: the time zone may come from the model
    return intervals


def _parse_max_keys(value: object, name: str) -> int:
    if not isinstance(value, Integral) or value < 1:
        raise UsageError(f"{name} must be a positive integer, got {format_value(value)}")
    return min(int(value), MAX_SLOT_COUNT)


def _parse_thread_count(value: object, name: str) -> int:
    if not isinstance(value, Integral) or not 1 <= int(value) <= MAX_THREAD_COUNT:
        raise UsageError(f"{name} must be an integer from 1 to {MAX_THREAD_COUNT}, got {format_value(value)}")
    return int(value)


def _parse_switch(value: object, name: str) -> bool:
    return bool(value)


class LevelKeywords(TypedDict, total=False):
    level: Annotated[
        float | None,
        Option("The probability inside intervals.", "P", default=f"{DEFAULT_LEVEL}", parse=_parse_level),
    ]


class RecordKeywords(LevelKeywords, total=False):
    """The options that select the content of records."""

    fields: Annotated[
        str | Iterable[str] | None,
        Option(
            "The record fields to output, such as n,posterior.params,surprise or default,info_gain.",
            "NAMES",
            parse=_parse_field_names,
        ),
    ]
    feature_names: Annotated[
        str | Iterable[str] | None,
        Option(
            "The names of a regression's features, for the record field coefficients.",
            "NAMES",
            default="the names of their columns",
            parse=_parse_field_names,
        ),
    ]
    threshold: Annotated[
        float | None,
        Option(
            "Output prob_above, the probability that the main parameter exceeds this.",
            "X",
            parse=require_finite,
        ),
    ]


class AlertKeywords(TypedDict, total=False):
    """The options that decide when to alert."""

    alert_rate: Annotated[
        float | None,
        Option(
            "The tolerated rate of false alerts per event. 0 turns anomaly alerts off.",
            "P",
            default=f"{DEFAULT_ALERT_RATE}",
            parse=_parse_alert_rate,
        ),
    ]
    direction: Annotated[
        Literal["up", "down", "both"] | None,
        Option("Which anomalies alert.", default="both", parse=_parse_direction),
    ]
    min_deviation: Annotated[
        float | str | None,
        Option(
            "The smallest departure that alerts: in the value's units, or a percentage such as 20%.",
            "SIZE",
            parse=_parse_min_deviation,
        ),
    ]
    accept_after: Annotated[
        Duration | int | None,
        Option(
            "Accept an anomaly as the new normal after this duration or number of events.",
            "PERIOD",
            default="1d and 48 events, 14d and 14 events, or 1,000 events that have no time",
            parse=Period.parse,
        ),
    ]
    mute: Annotated[
        str | Iterable[str] | None,
        Option(
            "Intervals in which events neither alert nor are learnt, such as 2026-12-24/2026-12-27.",
            "START/END",
            parse=_parse_mute,
            repeated_flag="--mute",
        ),
    ]
    rules: Annotated[
        str | Iterable[str] | None,
        Option(
            "Conditions that raise an alert, such as 'above 1%' or 'p99 above 150 for 5m'.",
            "RULE",
            parse=_parse_rules,
            repeated_flag="--rule",
        ),
    ]
    silence: Annotated[
        Duration | None,
        Option("Alert when a key has had no event for this duration.", "DURATION", parse=parse_duration),
    ]


class KeyLimitKeywords(TypedDict, total=False):
    """The options that bound the number of keys."""

    expire: Annotated[
        Duration | None,
        Option("Delete a key that has had no event for this duration.", "DURATION", parse=parse_duration),
    ]
    max_keys: Annotated[
        int | None,
        Option(
            "Reject new keys beyond this count.", "N", default=f"{DEFAULT_MAX_KEYS:,}", parse=_parse_max_keys
        ),
    ]


class PreprocessingKeywords(TypedDict, total=False):
    """The options that transform a table of events before the model sees it."""

    counter: Annotated[
        bool | None,
        Option("Treat values and trials as cumulative counters, which may reset.", parse=_parse_switch),
    ]
    bucket: Annotated[
        Duration | None,
        Option("Count rows, or sum values, in intervals of this duration.", "DURATION", parse=parse_duration),
    ]
    aggregate: Annotated[
        str | None,
        Option(
            "The value of each bucket: count, sum, mean, min, max, or a percentile such as p99.",
            "NAME",
            default="sum",
            parse=Aggregate.parse,
        ),
    ]


class ExecutionKeywords(TypedDict, total=False):
    """The options that change how fast a table is processed, but not its records."""

    threads: Annotated[
        int | None,
        Option(
            "The maximum number of threads over which keys are sharded.",
            "N",
            default="the number of usable cores",
            parse=_parse_thread_count,
        ),
    ]


class SettingKeywords(
    RecordKeywords,
    AlertKeywords,
    KeyLimitKeywords,
    PreprocessingKeywords,
    ExecutionKeywords,
    TimezoneKeywords,
):
    """The options that `Settings` holds."""


class MonitorKeywords(ModelKeywords, RecordKeywords, AlertKeywords, KeyLimitKeywords):
    """The options of the per-event interface."""


class TableKeywords(MonitorKeywords, PreprocessingKeywords, ExecutionKeywords):
    """The options of every interface that processes tables of events."""


SETTING_NAMES = tuple(get_options(SettingKeywords))


class Settings(Frozen):
    """The parsed `SettingKeywords`. Durations are seconds of event time."""

    level: float = DEFAULT_LEVEL
    fields: tuple[str, ...] | None = None
    alert_rate: float = DEFAULT_ALERT_RATE
    direction: str = "both"
    min_deviation: Margin | None = None
    accept_after: Period | None = None
    mute: tuple[str, ...] = ()
    rules: tuple[Rule, ...] = ()
    threshold: float = nan
    max_keys: int = DEFAULT_MAX_KEYS
    expire: float = inf
    silence: float = inf
    counter: bool = False
    bucket: float = 0.0
    threads: int | None = None
    aggregate: Aggregate = Aggregate()
    feature_names: tuple[str, ...] = ()
    timezone: str | None = None
    """None stands for the model's time zone."""

    @classmethod
    def parse(cls, **options: Any) -> Self:
        """Validate options as users give them. Raises `UsageError`."""
        reject_unknown_options(options, SETTING_NAMES)
        settings = cls(**parse_options(SettingKeywords, options))
        if settings.expire < settings.silence < inf:
            raise UsageError(
                f"expire ({settings.expire:g}s) must be at least silence ({settings.silence:g}s)"
            )
        if options.get("aggregate") is not None and not settings.bucket:
            raise UsageError(f"aggregate={settings.aggregate.name} needs bucket, such as bucket=1m")
        if settings.counter and settings.aggregate.name == "count":
            raise UsageError(
                "aggregate=count would count a counter's readings; use aggregate=sum for its increase"
            )
        if settings.bucket and settings.tracks_idleness:
            raise UsageError(
                "bucket cannot be combined with silence or expire: a key has a bucket in every interval, "
                "so no key is idle"
            )
        return settings

    @property
    def counts_rows(self) -> bool:
        """Whether an event needs no value, and then counts as 1."""
        return bool(self.bucket) and self.aggregate.is_additive and not self.counter

    @property
    def has_threshold(self) -> bool:
        return self.threshold == self.threshold

    @property
    def needs_posterior_tails(self) -> bool:
        """Whether the row loop evaluates the posterior's tails, which changes the code that is compiled."""
        return bool(self.rules) or self.has_threshold

    @property
    def tracks_idleness(self) -> bool:
        return self.expire < inf or self.silence < inf

    @property
    def needs_time(self) -> bool:
        periods = [self.accept_after, *(rule.duration for rule in self.rules)]
        has_duration = any(period and period.is_duration for period in periods)
        return self.tracks_idleness or self.bucket > 0.0 or bool(self.mute) or has_duration
