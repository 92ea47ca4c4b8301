"""The options that are stored with a stream."""

from contextlib import suppress
from typing import Any, Self

from pydantic import Field, model_validator

from stream.connectors.options import WebhookKeywords, parse_max_alert_age
from stream.core.errors import UsageError
from stream.core.options import get_options
from stream.engine.stream_spec import StreamSpec

DURATION_OPTIONS = ("half_life", "window", "season", "expire", "silence", "bucket")
COUNTER_SUFFIXES = ("_total", "_count", "_sum")
"""Prometheus' naming convention for counters, which remote write does not mark otherwise."""


class StreamOptions(StreamSpec):
    """A stream's model and settings, and the conversion of its posted values."""

    success: str | int | None = None
    """The label that counts as 1. Every other counts as 0."""

    @classmethod
    def from_stored(cls, options: dict[str, Any]) -> tuple[Self, list[str]]:
        """Parse options from the store. Return them, and the error of each rule that had to be omitted.

        Version 1 read the duration unit `M`, now ambiguous, as minutes, and accepted rules that are now invalid.
        """
        durations = {name: value for name in DURATION_OPTIONS if isinstance(value := options.get(name), str)}
        options = options | {name: value.replace("M", "m") for name, value in durations.items()}
        with suppress(UsageError):
            return cls.parse(options), []
        rules, valid_rules, errors = options.get("rules") or [], [], []
        for rule in [rules] if isinstance(rules, str) else rules:
            try:
                cls.parse(options | {"rules": [rule]})
            except UsageError as error:
                errors.append(str(error))
            else:
                valid_rules.append(rule)
        return cls.parse(options | {"rules": valid_rules}), errors

    max_alert_age: str | None = Field(
        None, description=get_options(WebhookKeywords)["max_alert_age"].help_text
    )

    metric_name: str | None = Field(
        None, min_length=1, description="The metric that this stream receives by remote write and OTLP."
    )

    def inherit_counter(self, stored: Self) -> Self:
        """Return these options, with `counter` if it is unset and `stored` has it for the same pushed metric."""
        if (
            self.counter is None
            and stored.counter
            and self.metric_name
            and self.metric_name == stored.metric_name
        ):
            return self.model_copy(update={"counter": True})
        return self

    def is_equivalent(self, other: Self) -> bool:
        """Whether both give the same stream, as with 60s and 1m, or a default that is left out."""
        return self._normalize() == other._normalize()

    def _normalize(self) -> tuple[object, ...]:
        settings = repr(self.build_settings())  # settings can hold NaN, which equals nothing
        return (
            self.build_model().options,
            settings,
            str(self.success),
            self.metric_name,
            parse_max_alert_age(self.max_alert_age),
        )

    @model_validator(mode="before")
    @classmethod
    def _infer_counter(cls, options: Any) -> Any:
        if not isinstance(options, dict) or options.get("counter") is not None:
            return options
        name, aggregate = str(options.get("metric_name")), options.get("aggregate")
        # Under `aggregate`, a name that ends in `_bucket` is a histogram, and a count ignores the values.
        suffixes = COUNTER_SUFFIXES if aggregate else (*COUNTER_SUFFIXES, "_bucket")
        return options | {"counter": True} if name.endswith(suffixes) and aggregate != "count" else options

    @model_validator(mode="after")
    def _validate_model(self) -> Self:
        parse_max_alert_age(self.max_alert_age)
        model = self.build_model()
        traits = model.traits
        if self.success is not None and traits.takes in ("vector", "label"):
            raise UsageError(f"success makes values 0 or 1, but the model takes {traits.value_description}")
        for name in traits.required_covariates if self.bucket else ():
            if name != "trials" and model.options.get(name) is None:
                raise UsageError(f"bucket adds up values and trials, and {self.model} also needs {name}")
        if self.metric_name and (self.success is not None or traits.takes in ("vector", "label")):
            raise UsageError(
                "metric_name requires a model of single numbers, and cannot be combined with success"
            )
        for name in traits.required_covariates if self.metric_name and not self.bucket else ():
            if model.options.get(name) is None:
                raise UsageError(f"metric_name supplies only values, and {self.model} also needs {name}")
        return self
