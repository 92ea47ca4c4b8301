"""Labels, from a fixed list or from an open set."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from math import fsum, log, nan
from typing import Annotated, Any, ClassVar

import msgspec
import numpy as np

from stream.core.errors import InvalidObservation, StateError, UsageError
from stream.core.event import MAX_MAGNITUDE, Event, is_count
from stream.core.family import Family, Sample
from stream.core.frozen import StateVector
from stream.core.model import Traits
from stream.core.values import format_value, parse_label
from stream.distributions.categorical import UNSEEN, Categorical, LabelDirichlet
from stream.distributions.dirichlet import categorical_fisher
from stream.distributions.numerics import log_gamma, log_gamma_ratio
from stream.distributions.numerics.label_counts import EMPTY_LABEL_COUNTS, MAX_DICT_LABELS, LabelCounts

MAX_LABEL_COUNT = 1_000_000
MAX_LABEL_LENGTH = 4096

JEFFREYS = LabelDirichlet.from_concentrations({}, 0.5)

Positive = Annotated[float, msgspec.Meta(gt=0.0)]


class LabelEntry(msgspec.Struct):
    label: str
    value: float


class SavedLabelCounts(msgspec.Struct):
    counts: dict[str, Positive]
    total: Annotated[float, msgspec.Meta(ge=0.0)]
    unit: Positive


class CategoricalModel(Family[LabelCounts]):
    """label ~ Categorical(p), with p ~ Dirichlet over listed labels and a Dirichlet process over the rest.

    After n events, a label seen c times has probability c / (n + unseen), and the rest is for new labels.

    Args:
        prior: A result of `make_prior`.
        max_labels: The maximum number of distinct labels for one key.

    >>> model = CategoricalModel()
    >>> model.predictive(model.batch(["GET", "PUT"])).mean
    {'GET': 0.4, 'PUT': 0.4, '(unseen)': 0.2}
    """

    name = "categorical"
    traits = Traits(
        f"a label of up to {MAX_LABEL_LENGTH} characters, other than {UNSEEN}",
        "label",
        has_numeric_state=False,
    )
    summary = LabelCounts
    priors: ClassVar = {"jeffreys": JEFFREYS, "flat": LabelDirichlet.from_concentrations({}, 1.0)}

    prior: LabelDirichlet = JEFFREYS
    max_labels: int = MAX_LABEL_COUNT

    def __post_init__(self) -> None:
        if not is_count(self.max_labels - 1.0):
            raise UsageError(f"max_labels must be a positive integer, got {format_value(self.max_labels)}")

    def accepts(self, event: Event) -> bool:
        label = event.value
        if self.prior.unseen == 0.0:
            return label in self.prior.listed
        return len(label) <= MAX_LABEL_LENGTH and label != UNSEEN

    def describe_rejection(self, event: Event) -> str:
        if self.prior.unseen == 0.0 and not self.accepts(event):
            allowed = format_value(list(self.prior.alpha))
            return f"label {format_value(event.value)} is invalid: the prior allows only {allowed}"
        return super().describe_rejection(event)

    def initial(self) -> LabelCounts:
        return EMPTY_LABEL_COUNTS

    def update(self, state: LabelCounts, value: Any, /, **details: Any) -> LabelCounts:
        return self.add_event(state, self.make_valid_event(value, **details))

    def summarise(self, event: Event) -> LabelCounts:
        return LabelCounts.from_label(event.value)

    def add_event(self, state: LabelCounts, event: Event) -> LabelCounts:
        if event.weight == 1.0 and len(state.counts) <= MAX_DICT_LABELS and event.value in state.counts:
            return state.increment(event.value)
        return Family.add_event(self, state, event)

    def merge(self, state: LabelCounts, other: LabelCounts) -> LabelCounts:
        return self._check_label_count(state.merge(other, self.prior.listed))

    def scale(self, state: LabelCounts, factor: float) -> LabelCounts:
        return state.scale(factor, self.prior.listed)

    def summarise_all(self, sample: Sample) -> LabelCounts:
        weights = defaultdict(list)
        for label, weight in zip(sample.value.tolist(), sample.weight.tolist(), strict=True):
            weights[label].append(weight)
        counts = {label: fsum(label_weights) for label, label_weights in weights.items()}
        return self._check_label_count(
            LabelCounts.from_mapping(counts, self.prior.listed, sample.weighted_sum(1.0))
        )

    def _check_label_count(self, state: LabelCounts) -> LabelCounts:
        if len(state.counts) > self.max_labels:
            raise InvalidObservation(
                f"cannot add a label: the label count has reached max_labels={self.max_labels}"
            )
        return state

    def posterior(self, state: LabelCounts) -> LabelDirichlet:
        return self.prior.condition_on(state)

    def predict(self, state: LabelCounts, event: Event) -> Categorical:
        return Categorical(self.prior.condition_on(state))

    def log_marginal(self, state: LabelCounts) -> float:
        prior = self.prior
        terms = (
            log_gamma_ratio(prior.listed[label], n)
            if label in prior.listed
            else log(prior.unseen) + log_gamma(n)
            for label, n in state.weights.items()
        )
        return fsum(terms) - log_gamma_ratio(prior.total, state.weight)

    def statistics(self, state: LabelCounts) -> dict[str, Any]:
        return {"count": state.weight, "counts": state.weights}

    def mle(self, state: LabelCounts) -> dict[str, Any]:
        labels, total = self.posterior(state).alpha, state.weight
        return {
            "probabilities": {label: state.get_weight(label) / total if total else nan for label in labels}
        }

    def likelihood(self, parameters: Mapping[str, Any], event: Event) -> Categorical:
        listed = dict(parameters["probabilities"])
        unseen = listed.pop(UNSEEN, 0.0)
        return Categorical(LabelDirichlet.from_concentrations(listed, unseen))

    def fisher(self, parameters: Mapping[str, Any], event: Event) -> Any:
        return categorical_fisher(np.array(list(parameters["probabilities"].values())))

    # The state vector has one element, which holds the LabelCounts object.

    @property
    def state_size(self) -> int:
        return 1

    def read_summary(self, vector: StateVector) -> LabelCounts:
        state: LabelCounts = vector[0] or EMPTY_LABEL_COUNTS
        return state

    def write_summary(self, vector: StateVector, state: LabelCounts) -> None:
        vector[0] = state

    def encode(self, state: LabelCounts) -> Any:
        return {"counts": dict(sorted(state.counts.items())), "total": state.total, "unit": state.unit}

    def decode(self, saved: Any) -> LabelCounts:
        try:
            parsed = msgspec.convert(saved, SavedLabelCounts)
        except msgspec.ValidationError as error:
            raise StateError(f"the saved label counts are damaged: {error}") from None
        return LabelCounts.from_mapping(parsed.counts, self.prior.listed, parsed.total, parsed.unit)

    @classmethod
    def make_prior(cls, params: Mapping[str, Any]) -> LabelDirichlet:
        """`alpha` by label, or one `alpha` for all `labels`, and `unseen`.

        Listing labels closes the set unless `unseen` is given. With no labels, `alpha` stands for `unseen`.
        """
        if len(params) > 1 and not {"alpha", "labels"} & set(params):
            named = dict(params)
            params = {"unseen": named.pop("unseen", 0.0), "alpha": named}
        alpha, labels, unseen = params.get("alpha"), params.get("labels"), params.get("unseen", 0.0)
        if not params or set(params) - {"alpha", "labels", "unseen"}:
            raise UsageError(
                f"a categorical prior takes alpha, labels and unseen; got {format_value(list(params))}"
            )
        with suppress(msgspec.ValidationError):  # as tables of records write it
            alpha = {entry.label: entry.value for entry in msgspec.convert(alpha, list[LabelEntry])}
        if labels is not None:
            label_weights = alpha if isinstance(alpha, list | tuple) else None
            if not isinstance(labels, list | tuple) or len(label_weights or labels) != len(labels):
                raise UsageError("the prior's labels must be a list, with one alpha for all or one for each")
            alpha = dict(
                zip(labels, label_weights or [0.5 if alpha is None else alpha] * len(labels), strict=True)
            )
        elif not isinstance(alpha, Mapping):
            if alpha is not None and "unseen" in params:
                raise UsageError(
                    "the prior's alpha must be given by label, or with labels, when unseen is given"
                )
            alpha, unseen = {}, unseen if alpha is None else alpha
        listed = {
            parse_label(label, "the prior's label"): _validate_concentration(x) for label, x in alpha.items()
        }
        if UNSEEN in listed:
            raise UsageError(f"{UNSEEN} cannot be a label: give its concentration as unseen")
        return LabelDirichlet.from_concentrations(
            listed, 0.0 if listed and unseen == 0 else _validate_concentration(unseen)
        )


def _validate_concentration(value: Any) -> float:
    if not isinstance(value, int | float) or not 0.0 < value <= MAX_MAGNITUDE:
        raise UsageError(
            f"a categorical prior's concentrations must be positive numbers, got {format_value(value)}"
        )
    return float(value)
