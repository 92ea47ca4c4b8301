"""Bayesian online changepoint detection (Adams and MacKay, 2007) over any family."""

from math import exp, inf, log
from typing import Any

from stream.core.errors import UsageError
from stream.core.event import Event
from stream.core.frozen import StateVector
from stream.core.model_state import ModelState
from stream.core.schema import StateSchema
from stream.core.values import format_value
from stream.distributions.mixture import Mixture, UnorderedMixture, Weighted
from stream.updaters.wrapper import ModelWrapper, fill_zeros, get_log_score, load_summary, store_summary

DEFAULT_EXPECTED_RUN_LENGTH = 250.0
"""The prior mean of the number of events between changepoints."""

MAX_HYPOTHESIS_COUNT = 12
"""The number of run lengths that are kept. `ChangepointModel.get_components` unrolls the same number."""

MAX_EVENT_EVIDENCE = 5.0
"""The maximum log Bayes factor that one event contributes. An event that would exceed it is an outlier."""

MIN_LOG_ODDS = 6.5
"""The log posterior odds at which a changepoint is declared."""

MIN_REGIME_LENGTH = 3.0

MAX_TRANSIENT_LENGTH = 5.0
"""The end of a regime of at most this many events is not declared, since the regime may have been outliers.
The limit rises to three times as many if the next regime needed at least as many events to be declared."""

LOCALIZATION_LENGTH = 20.0
LOCALIZATION_PROBABILITY = 0.6
"""The start of a run counts as localized once the run has this length or this posterior probability."""

SELF_SUFFICIENT_WEIGHT = 32.0
"""A run of at least this total weight uses no data-dependent prior."""

MIN_CONSTANT_WEIGHT = 8.0
"""A regime of at least this total weight and zero variance is treated as a constant stream."""

HEADER_SCHEMA = StateSchema(hypothesis_count=1, new_regime_length=1, prior_weight=1, prior_run_offset=1)
"""A new run's data-dependent prior is the summary of the run at `prior_run_offset`, scaled to `prior_weight`."""

HYPOTHESIS_COUNT, NEW_REGIME_LENGTH, PRIOR_WEIGHT, PRIOR_RUN_OFFSET = HEADER_SCHEMA.get_offsets(
    *HEADER_SCHEMA.blocks
)
RUNS = HEADER_SCHEMA.size

RUN_SCHEMA = StateSchema(probability=1, length=1, total_weight=1, log_bayes_factor=1, log_score=1)
"""The blocks before a run's summary. `log_bayes_factor` compares the run with the declared regime."""

PROBABILITY, LENGTH, TOTAL_WEIGHT, LOG_BAYES_FACTOR, LOG_SCORE = RUN_SCHEMA.get_offsets(*RUN_SCHEMA.blocks)
SUMMARY = RUN_SCHEMA.size

ALL_EVENTS, REGIME = -2, -1
"""The indices of the two runs that precede the hypotheses, which are ordered from longest to shortest."""


def parse_expected_run_length(changepoints: object) -> float:
    """Convert the option `changepoints` to the expected number of events between changepoints."""
    if changepoints is True:
        return DEFAULT_EXPECTED_RUN_LENGTH
    if not isinstance(changepoints, int | float) or not 1.0 < changepoints <= 1e15:
        raise UsageError(
            "changepoints must be true, or the expected number of events between changes in (1, 1e15], "
            f"got {format_value(changepoints)}"
        )
    return float(changepoints)


class ChangepointWrapper(ModelWrapper):
    """A wrapper that declares changepoints."""

    expected_run_length: float

    @property
    def options(self) -> dict[str, Any]:
        is_default = self.expected_run_length == DEFAULT_EXPECTED_RUN_LENGTH
        return {**self.inner.options, "changepoints": is_default or self.expected_run_length}


class ChangepointModel(ChangepointWrapper):
    """A family whose parameters are redrawn from the prior, with a constant hazard, after each event.

    The predictive is a mixture over the length of the current run. The posterior is that of the events since
    the last declared changepoint, excluding outliers.

    With a proper prior this is the recursion of Adams and MacKay (2007), "Bayesian Online Changepoint
    Detection". An improper prior cannot score a new run. A short run then takes a down-weighted summary of
    the current regime as its prior, and a run may skip an outlier instead of ending.
    """

    has_improper_prior: bool

    detects_constants: bool
    """Whether a long run with an improper posterior implies that all its values are equal."""

    @staticmethod
    def from_family(
        family: Any, expected_run_length: float = DEFAULT_EXPECTED_RUN_LENGTH
    ) -> ChangepointModel:
        """Create the changepoint model that suits the family's type of value."""
        is_ordered = family.traits.takes in ("number", "flag")
        model_class = ChangepointModel if is_ordered else UnorderedChangepointModel
        detects_constants = is_ordered and not family.traits.covariates
        return model_class(family, expected_run_length, not family.prior.proper, detects_constants)

    def run_lengths(self, state: ModelState) -> dict[int, float]:
        """Return the posterior probability of each run length, counted in events before the next one.

        Args:
            state: A state of this model.

        >>> import stream
        >>> model = stream.model("poisson", prior={"shape": 1, "rate": 0.1}, changepoints=50)
        >>> probabilities = model.run_lengths(model.batch([2, 1, 3, 14, 12]))
        >>> max(probabilities, key=probabilities.get)
        2
        """
        vector = state.vector
        assert isinstance(state.model, ChangepointModel)
        runs = map(state.model.get_run_offset, reversed(range(int(vector[HYPOTHESIS_COUNT]))))
        return {int(vector[run + LENGTH]): vector[run + PROBABILITY] for run in runs}

    def get_run_offset(self, index: int) -> int:
        offset: int = RUNS + (index - ALL_EVENTS) * (SUMMARY + self.inner.state_size)
        return offset

    @property
    def state_schema(self) -> StateSchema:
        run_schema = StateSchema(header=RUN_SCHEMA, summary=self.inner.state_schema)
        return StateSchema(header=HEADER_SCHEMA, runs=run_schema.repeat(MAX_HYPOTHESIS_COUNT - ALL_EVENTS))

    @property
    def state_size(self) -> int:
        return self.get_run_offset(MAX_HYPOTHESIS_COUNT)

    def initialize_state(self, state: StateVector) -> None:
        for index in range(ALL_EVENTS, MAX_HYPOTHESIS_COUNT):
            store_summary(self.inner, state, self.get_run_offset(index) + SUMMARY, self.inner.initial())
        state[HYPOTHESIS_COUNT] = 1.0
        state[self.get_run_offset(0) + PROBABILITY] = 1.0

    @property
    def baseline_model(self) -> Any:
        return self.inner

    def get_baseline_offset(self, state: StateVector) -> int:
        return self.get_run_offset(REGIME) + SUMMARY

    def get_posterior(self, state: StateVector) -> Any:
        return self.inner.posterior(self.get_run_summary(state, self.get_run_offset(REGIME)))

    def get_predictive(self, state: StateVector, event: Event) -> Any:
        return Mixture(self.get_components(state, event))

    def get_new_regime_length(self, state: StateVector) -> int:
        return int(state[NEW_REGIME_LENGTH])

    def update_state(self, state: StateVector, event: Event) -> None:
        regime, hypothesis_count = self.get_run_offset(REGIME), int(state[HYPOTHESIS_COUNT])
        regime_score = self.score_regime(state, event)
        for index in range(hypothesis_count):
            run = self.get_run_offset(index)
            score = get_log_score(self.get_run_predictive(state, run, event), event)
            state[run + LOG_SCORE] = score if abs(score) < inf else -inf
        outlier_score = state[self.get_run_offset(hypothesis_count - 1) + LOG_SCORE] - MAX_EVENT_EVIDENCE
        is_outlier = regime_score < outlier_score or regime_score == -inf
        weight = event.weight

        self.extend_run(state, self.get_run_offset(ALL_EVENTS), event, True)
        self.extend_run(state, regime, event, not is_outlier)
        for index in range(hypothesis_count):
            run = self.get_run_offset(index)
            score = state[run + LOG_SCORE]
            # A short run that has so far matched the regime must not gain evidence from its heavier tails.
            matches_regime = index < hypothesis_count - 1 and state[run + LOG_BAYES_FACTOR] < 1.0
            evidence = MAX_EVENT_EVIDENCE if regime_score == -inf else weight * (score - regime_score)
            skips_event = self.has_improper_prior and (
                (is_outlier and matches_regime) or score < outlier_score
            )
            if skips_event:
                state[run + LOG_SCORE] = outlier_score
            elif evidence == evidence and weight > 0.0:
                state[run + LOG_BAYES_FACTOR] += max(min(evidence, MAX_EVENT_EVIDENCE), -MAX_EVENT_EVIDENCE)
            self.extend_run(state, run, event, not skips_event)
        self.update_probabilities(state, weight)
        self.declare_changepoint(state)
        if hypothesis_count == MAX_HYPOTHESIS_COUNT:
            self.merge_closest_runs(state)
        self.append_empty_run(state)
        if self.has_improper_prior:
            self.select_prior_run(state)

    # Prediction.

    def get_run_summary(self, state: StateVector, run: int) -> Any:
        return load_summary(self.inner, state, run + SUMMARY)

    def get_components(self, state: StateVector, event: Event) -> tuple[Weighted, ...]:
        # Compiled code cannot build a tuple in a loop.
        return (
            self.get_four_components(state, event, 0)
            + self.get_four_components(state, event, 4)
            + self.get_four_components(state, event, 8)
        )

    def get_four_components(self, state: StateVector, event: Event, start: int) -> tuple[Weighted, ...]:
        return (
            self.get_component(state, event, start),
            self.get_component(state, event, start + 1),
            self.get_component(state, event, start + 2),
            self.get_component(state, event, start + 3),
        )

    def get_component(self, state: StateVector, event: Event, index: int) -> Weighted:
        run = self.get_run_offset(index)
        return Weighted(state[run + PROBABILITY], self.get_run_predictive(state, run, event))

    def get_run_predictive(self, state: StateVector, run: int, event: Event) -> Any:
        """Return one run's predictive. The weight of its data-dependent prior decays as the run grows."""
        family, summary, run_weight = self.inner, self.get_run_summary(state, run), state[run + TOTAL_WEIGHT]
        if state[PRIOR_WEIGHT] == 0.0:
            return family.predict(summary, event)
        regime_length = state[self.get_run_offset(REGIME) + LENGTH]
        if run_weight >= SELF_SUFFICIENT_WEIGHT or state[run + LENGTH] >= regime_length:
            predictive = family.predict(summary, event)
            if predictive.proper:
                return predictive
        prior_run = int(state[PRIOR_RUN_OFFSET])
        prior_weight = max(state[PRIOR_WEIGHT] - run_weight, 1.0 / (1.0 + run_weight))
        factor = min(prior_weight / state[prior_run + TOTAL_WEIGHT], 1.0)
        prior_summary = family.scale(self.get_run_summary(state, prior_run), factor)
        return family.predict(family.merge(summary, prior_summary), event)

    def select_prior_run(self, state: StateVector) -> None:
        """Take the prior from the current regime if it is proper, since older data may have another scale."""
        family = self.inner
        run = self.get_run_offset(REGIME if self.get_posterior(state).proper else ALL_EVENTS)
        state[PRIOR_RUN_OFFSET] = float(run)
        summary, run_weight = self.get_run_summary(state, run), state[run + TOTAL_WEIGHT]
        if state[PRIOR_WEIGHT] == 0.0 and run_weight > 0.0 and family.posterior(summary).proper:
            weight = 1.0
            while (
                weight < run_weight
                and not family.posterior(family.scale(summary, weight / run_weight)).proper
            ):
                weight += 1.0 + weight // 8.0
            # Two events more than a proper posterior needs give the predictive a finite variance.
            state[PRIOR_WEIGHT] = weight + 2.0

    # Updating.

    def score_regime(self, state: StateVector, event: Event) -> float:
        """Return the event's log score under the declared regime: -inf if it ends a constant regime."""
        family, regime = self.inner, self.get_run_offset(REGIME)
        summary = self.get_run_summary(state, regime)
        score = get_log_score(family.predict(summary, event), event)
        if score == score or not self.detects_constants or state[regime + TOTAL_WEIGHT] < MIN_CONSTANT_WEIGHT:
            return score
        return -inf if family.posterior(family.add_event(summary, event)).proper else score

    def extend_run(self, state: StateVector, run: int, event: Event, updates_summary: bool) -> None:
        if updates_summary:
            summary = self.inner.add_event(self.get_run_summary(state, run), event)
            store_summary(self.inner, state, run + SUMMARY, summary)
            state[run + TOTAL_WEIGHT] += event.weight
        state[run + LENGTH] += 1.0

    def update_probabilities(self, state: StateVector, weight: float) -> None:
        """Apply Bayes' rule. An event that no run could score, or that has zero weight, has no effect."""
        hypothesis_count, max_score, total = int(state[HYPOTHESIS_COUNT]), -inf, 0.0
        for index in range(hypothesis_count):
            run = self.get_run_offset(index)
            if state[run + PROBABILITY] > 0.0:
                max_score = max(max_score, state[run + LOG_SCORE])
        for index in range(hypothesis_count):
            run = self.get_run_offset(index)
            if max_score > -inf and weight > 0.0 and state[run + PROBABILITY] > 0.0:
                state[run + PROBABILITY] *= exp(weight * (state[run + LOG_SCORE] - max_score))
            state[run + LOG_SCORE] = 0.0
            total += state[run + PROBABILITY]
        for index in range(hypothesis_count):
            state[self.get_run_offset(index) + PROBABILITY] /= total

    def declare_changepoint(self, state: StateVector) -> None:
        """Make the most probable run the regime, if it is shorter and its Bayes factor exceeds the threshold."""
        hypothesis_count = int(state[HYPOTHESIS_COUNT])
        regime, best = self.get_run_offset(REGIME), self.get_run_offset(0)
        for index in range(1, hypothesis_count):
            if state[self.get_run_offset(index) + PROBABILITY] > state[best + PROBABILITY]:
                best = self.get_run_offset(index)
        length, regime_length = state[best + LENGTH], state[regime + LENGTH]
        state[NEW_REGIME_LENGTH] = 0.0
        # The threshold is doubled while further events may still move the estimated start.
        is_localized = state[best + PROBABILITY] > LOCALIZATION_PROBABILITY or length >= LOCALIZATION_LENGTH
        threshold = (log(self.expected_run_length) + MIN_LOG_ODDS) * (1.0 if is_localized else 2.0)
        if MIN_REGIME_LENGTH <= length < regime_length and state[best + LOG_BAYES_FACTOR] >= threshold:
            if regime_length - length > min(max(length, MAX_TRANSIENT_LENGTH), 3.0 * MAX_TRANSIENT_LENGTH):
                state[NEW_REGIME_LENGTH] = length
            self.copy_run(state, best, regime)
            for index in range(hypothesis_count):
                state[self.get_run_offset(index) + LOG_BAYES_FACTOR] = 0.0

    def merge_closest_runs(self, state: StateVector) -> None:
        """Merge the adjacent pair of runs with the lowest cost, and keep the more probable run's summary."""
        min_cost, merge_index = inf, 0
        for index in range(MAX_HYPOTHESIS_COUNT - 1):
            longer, shorter = self.get_run_offset(index), self.get_run_offset(index + 1)
            relative_difference = 1.0 - state[shorter + LENGTH] / state[longer + LENGTH]
            cost = relative_difference * min(state[longer + PROBABILITY], state[shorter + PROBABILITY])
            if cost < min_cost:
                min_cost, merge_index = cost, index
        longer, shorter = self.get_run_offset(merge_index), self.get_run_offset(merge_index + 1)
        merged_probability = state[longer + PROBABILITY] + state[shorter + PROBABILITY]
        if state[shorter + PROBABILITY] > state[longer + PROBABILITY]:
            self.copy_run(state, shorter, longer)
        state[longer + PROBABILITY] = merged_probability
        for index in range(merge_index + 1, MAX_HYPOTHESIS_COUNT - 1):
            self.copy_run(state, self.get_run_offset(index + 1), self.get_run_offset(index))
        state[HYPOTHESIS_COUNT] -= 1.0

    def append_empty_run(self, state: StateVector) -> None:
        """Add the hypothesis that the next event starts a run."""
        hypothesis_count, hazard = int(state[HYPOTHESIS_COUNT]), 1.0 / self.expected_run_length
        for index in range(hypothesis_count):
            state[self.get_run_offset(index) + PROBABILITY] *= 1.0 - hazard
        run = self.get_run_offset(hypothesis_count)
        fill_zeros(state, run, SUMMARY)
        store_summary(self.inner, state, run + SUMMARY, self.inner.initial())
        state[run + PROBABILITY] = hazard
        state[HYPOTHESIS_COUNT] += 1.0

    def copy_run(self, state: StateVector, source: int, target: int) -> None:
        for offset in range(SUMMARY + self.inner.state_size):
            state[target + offset] = state[source + offset]


class UnorderedChangepointModel(ChangepointModel):
    """A changepoint model of labels or vectors."""

    def get_predictive(self, state: StateVector, event: Event) -> Any:
        return UnorderedMixture(self.get_components(state, event))
