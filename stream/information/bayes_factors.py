"""Bayes factors between two models of one stream."""

from collections.abc import Iterable
from typing import Any

from scipy.special import expit

from stream.core.distribution import Distribution
from stream.core.errors import InvalidObservation, UsageError
from stream.core.event import COVARIATE_NAMES
from stream.core.updater import Updater
from stream.core.values import map_events, parse_flag
from stream.distributions.numerics import exp_or_inf
from stream.families.inspection import require_model


class BayesFactor:
    """The prequential Bayes factor of two models, updated one event at a time.

    An event is scored only if both predictives were proper before it. Earlier events train both models, so an
    improper prior's arbitrary constant never enters. With proper priors, it is the ratio of marginal likelihoods.

    Args:
        first: The model in the numerator.
        second: The model in the denominator.

    >>> import stream
    >>> fair, uninformed = (stream.model("bernoulli", prior={"alpha": a, "beta": a}) for a in (1e9, 1))
    >>> round(bayes_factor(uninformed, fair, [1] * 7).factor, 4)
    16.0
    """

    def __init__(self, first: Updater[Any], second: Updater[Any]) -> None:
        require_model(first)
        require_model(second)
        self.models = first, second
        self.states = first.initial(), second.initial()
        self.scored = 0
        self.training = 0
        """The number of events that could not be scored."""

        self._log_factor = 0.0

    def observe(self, value: Any, **details: Any) -> None:
        """Score and learn one event. If either model rejects it, `InvalidObservation` is raised and nothing changes.

        Args:
            value: The observed value.
            **details: `trials`, `exposure`, `sd`, `censored`, `features` or `time`. Each model gets those that it uses.
        """
        details_by_model = [
            {name: x for name, x in details.items() if _accepts_covariate(model, name)}
            for model in self.models
        ]
        if unused := [name for name in details if name not in details_by_model[0] | details_by_model[1]]:
            raise InvalidObservation(f"a Bayes factor between these models does not use {unused[0]}")
        censored = details.get("censored") is not None and parse_flag(details["censored"], "censored") == 1.0
        if censored and not all("censored" in model_details for model_details in details_by_model):
            raise InvalidObservation("censored must be false: only one of the models supports censoring")
        inputs = list(zip(self.models, self.states, details_by_model, strict=True))
        first, second = (
            model.update(state, value, **model_details) for model, state, model_details in inputs
        )
        predictions = [
            _get_predictive_and_value(model, state, model_details, value)
            for model, state, model_details in inputs
        ]
        if all(predictive.proper for predictive, _ in predictions):
            _require_same_measure(predictions[0][0], predictions[1][0])
            first_score, second_score = (
                p.log_tails(x)[1] if censored else p.log_density(x) for p, x in predictions
            )
            self._log_factor += first_score - second_score
            self.scored += 1
        else:
            self.training += 1
        self.states = first, second

    @property
    def log_factor(self) -> float | None:
        """Positive if the data favour `first`. None until an event has been scored."""
        return self._log_factor if self.scored and self._log_factor == self._log_factor else None

    @property
    def factor(self) -> float | None:
        return None if self.log_factor is None else exp_or_inf(self.log_factor)

    @property
    def probability(self) -> float | None:
        """The posterior probability of `first`, from even odds."""
        return None if self.log_factor is None else float(expit(self.log_factor))

    def __repr__(self) -> str:
        odds = "undefined" if self.factor is None else f"{self.factor:.4g} (log {self.log_factor:.4g})"
        return f"<BayesFactor: {odds} from {self.scored:,} events, after {self.training:,} to train>"


def bayes_factor(
    first: Updater[Any], second: Updater[Any], values: Iterable[Any], **details: Any
) -> BayesFactor:
    """Return a `BayesFactor` that has observed `values`.

    Args:
        first: The model in the numerator.
        second: The model in the denominator.
        values: The observations, in order.
        **details: As for `BayesFactor.observe`: one value for all events, or a sequence with one for each.

    >>> import stream
    >>> bayes_factor(stream.model("lognormal"), stream.model("exponential"), [9, 10, 11, 10]).scored
    2
    """
    factor = BayesFactor(first, second)
    list(map_events(values, details, factor.observe))
    return factor


def _accepts_covariate(model: Any, name: str) -> bool:
    return name == "time" or name in (
        model.traits.covariates if hasattr(model, "traits") else COVARIATE_NAMES
    )


def _get_predictive_and_value(
    model: Any, state: Any, details: dict[str, Any], value: Any
) -> tuple[Distribution, Any]:
    """The predictive, and the value as the model reads it."""
    covariates = {name: given for name, given in details.items() if name != "censored"}
    if not hasattr(model, "make_event"):
        return model.predictive(state, **covariates), value
    parsed_value = model.make_event(value).value
    if model.traits.takes == "vector" and "trials" in model.traits.covariates:
        covariates.setdefault("trials", float(parsed_value.sum()))
    return model.predictive(state, **covariates), parsed_value


def _require_same_measure(first: Distribution, second: Distribution) -> None:
    if first.discrete != second.discrete:
        raise UsageError(
            f"one model predicts a {first.family} and the other a {second.family}: the ratio of a "
            "probability to a density depends on the units, so compare two of counts or of measurements"
        )
