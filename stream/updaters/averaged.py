"""Model averaging by predictive score, with switching between models."""

# ruff: noqa: SIM113 (compiled code cannot enumerate a tuple of mixed classes)

from itertools import accumulate
from math import nan
from typing import Any

import numpy as np
from msgspec.structs import force_setattr
from numpy.typing import NDArray

from stream.core.errors import UsageError
from stream.core.event import Event
from stream.core.frozen import StateVector, each, replace
from stream.core.model import Traits, allocate_state
from stream.core.schema import StateSchema
from stream.core.sequential import SequentialModel
from stream.distributions.mixture import Mixture, Weighted
from stream.updaters.fixed_share import (
    MIN_LOG_SCORE,
    select_top_components,
    update_weights,
)
from stream.updaters.wrapper import get_log_score

HEADER_SCHEMA = StateSchema(weights=1, scores=1, shares=1)
"""The state starts with these arrays, each with one element per component. The components' states follow."""

SCORES, SHARES = HEADER_SCHEMA.get_offsets("scores", "shares")
HEADER_ARRAY_COUNT = HEADER_SCHEMA.size


class Averaged(SequentialModel):
    """Several models of the same scalar values, each weighted by its predictive likelihood.

    Weights follow Bayes' rule, except that at each event a fraction `share` of the total is redistributed evenly:
    the fixed-share algorithm of Herbster and Warmuth, "Tracking the Best Expert" (1998). That is exact inference
    if the true model is redrawn with that probability. A component can regain the lead after
    log(component count / share) nats of better scores, however long it has trailed.

    The posterior and predictive mix the first component with the three heaviest of the others, so they are exact
    for up to four. An improper component is omitted. To compile, the components after the first must have
    predictives of one class, and posteriors of one class.

    Args:
        components: Two or more models.
        share: The probability of a switch at each event.
        adaptation_rate: If positive, each component's share rises at this rate to its observed switching frequency.
        min_relative_weight: Components after the first are omitted below this fraction of the largest weight.
        names: The record's `leader` for each component.

    >>> import stream
    >>> model = Averaged((stream.model("normal"), stream.model("normal", half_life=5)))
    >>> round(model.posterior(model.batch([1.0, 2.0] * 50 + [11.0, 12.0] * 50)).mean)
    12
    """

    components: tuple[Any, ...]
    share: float = 1e-3
    adaptation_rate: float = 0.0
    min_relative_weight: float = 0.0
    names: tuple[str, ...] | None = None
    component_offsets: tuple[float, ...] = ()
    """The offset of each component's state, and the total size. It is derived, not an argument."""

    def __post_init__(self) -> None:
        if len(self.components) < 2 or len(self.names or self.components) != len(self.components):
            raise UsageError("averaging needs two or more models, and a name for each if any is named")
        if not 1e-100 <= self.share <= 1.0:
            raise UsageError(f"share must be in (0, 1], got {self.share}")
        for name in ("adaptation_rate", "min_relative_weight"):
            if not 0.0 <= getattr(self, name) <= 1.0:
                raise UsageError(f"{name} must be in [0, 1], got {getattr(self, name)}")
        for component in self.components:
            if (
                (component.has_variable_size and not hasattr(component, "max_state_size"))
                or not component.traits.has_numeric_state
                or component.traits.takes not in ("number", "flag")
            ):
                raise UsageError(
                    f"{component!r} cannot be averaged: a component must take scalars and have a fixed state size"
                )
        # `auto` predicts masses or densities, as the data require.
        fixed_components = [x for x in self.components if x.options["model"] != "auto"]
        if len(set(map(_predicts_counts, fixed_components))) > 1:
            raise UsageError(
                "a mass and a density cannot be compared: average models of counts, or of measurements"
            )
        sizes = (getattr(component, "max_state_size", component.state_size) for component in self.components)
        offsets = tuple(accumulate(sizes, initial=HEADER_ARRAY_COUNT * len(self.components)))
        force_setattr(self, "component_offsets", offsets)  # type: ignore[arg-type]

    @property
    def traits(self) -> Traits:
        all_traits: list[Traits] = [component.traits for component in self.components]
        return replace(
            all_traits[0],
            value_description="; and ".join(dict.fromkeys(traits.value_description for traits in all_traits)),
            covariates=tuple(
                name
                for name in all_traits[0].covariates
                if all(name in traits.covariates for traits in all_traits)
            ),
            needs_time=any(traits.needs_time for traits in all_traits),
            component_names=self.names or tuple(map(repr, self.components)),
        )

    @property
    def options(self) -> dict[str, Any]:
        component_options = [component.options for component in self.components]
        return {
            "model": "averaged",
            "parts": component_options,
            "share": self.share,
            "adapt": self.adaptation_rate,
            "window": self.min_relative_weight,
        }

    @property
    def state_schema(self) -> StateSchema:
        header = dict.fromkeys(HEADER_SCHEMA.blocks, len(self.components))
        components = {
            f"component_{index}": component.state_schema for index, component in enumerate(self.components)
        }
        return StateSchema(**header, **components)

    @property
    def state_size(self) -> int:
        return int(self.component_offsets[-1])

    @property
    def v1_state_size(self) -> int:
        return int(self.component_offsets[0]) + sum(component.v1_state_size for component in self.components)

    def migrate_v1_state(self, saved: NDArray[Any]) -> NDArray[Any]:
        state, offset = np.zeros(self.state_size), int(self.component_offsets[0])
        state[:offset] = saved[:offset]
        for index, component in enumerate(self.components):
            migrated = component.migrate_v1_state(saved[offset : offset + component.v1_state_size])
            self._get_component_state(state, index)[: len(migrated)] = migrated
            offset += component.v1_state_size
        return state

    def _get_component_state(self, state: StateVector, index: int) -> StateVector:
        return state[int(self.component_offsets[index]) : int(self.component_offsets[index + 1])]

    def initialize_state(self, state: StateVector) -> None:
        count, index = len(self.components), 0
        for component in each(self.components):
            state[index] = 1.0 / count
            state[SHARES * count + index] = self.share / count
            component.initialize_state(self._get_component_state(state, index))
            index += 1

    def accepts(self, event: Event) -> bool:
        rejection_count = 0
        for component in each(self.components):
            rejection_count += 0 if component.accepts(event) else 1
        return rejection_count == 0

    def advance_time(self, state: StateVector, time: float) -> None:
        index = 0
        for component in each(self.components):
            component.advance_time(self._get_component_state(state, index), time)
            index += 1

    def advance_idle_time(self, state: StateVector, time: float) -> None:
        for index, component in enumerate(self.components):
            component.advance_idle_time(self._get_component_state(state, index), time)

    def rewind_clock(self, state: StateVector, time: float) -> None:
        for index, component in enumerate(self.components):
            component.rewind_clock(self._get_component_state(state, index), time)

    def update_state(self, state: StateVector, event: Any) -> None:
        scores, index = state[SCORES * len(self.components) :], 0
        for component in each(self.components):
            component_state = self._get_component_state(state, index)
            score = get_log_score(component.get_predictive(component_state, event), event)
            scores[index] = min(score, -MIN_LOG_SCORE) if score > MIN_LOG_SCORE else MIN_LOG_SCORE
            component.update_state(component_state, event)
            index += 1
        if event.weight > 0.0:
            count = len(self.components)
            update_weights(
                state, scores, state[SHARES * count :], count, event.weight, self.share, self.adaptation_rate
            )

    def get_leader_index(self, state: StateVector) -> int:
        leader = 0
        for index in range(1, len(self.components)):
            if state[index] > state[leader]:
                leader = index
        return leader

    # Compiled code cannot index a tuple of mixed classes, so these two methods iterate over it.

    def get_posterior(self, state: StateVector) -> Mixture:
        top_indices = select_top_components(state, len(self.components), self.min_relative_weight)
        second = third = fourth = self.components[1].get_posterior(self._get_component_state(state, 1))
        others, index = self.components[1:], 1
        for component in each(others):
            if index > 1 and index in top_indices:
                distribution = component.get_posterior(self._get_component_state(state, index))
                second, third, fourth = _assign_component(
                    distribution, index, top_indices, second, third, fourth
                )
            index += 1
        return _build_mixture(
            state,
            top_indices,
            self.components[0].get_posterior(self._get_component_state(state, 0)),
            second,
            third,
            fourth,
        )

    def get_predictive(self, state: StateVector, event: Any) -> Mixture:
        top_indices = select_top_components(state, len(self.components), self.min_relative_weight)
        second = third = fourth = self.components[1].get_predictive(
            self._get_component_state(state, 1), event
        )
        others, index = self.components[1:], 1
        for component in each(others):
            if index > 1 and index in top_indices:
                distribution = component.get_predictive(self._get_component_state(state, index), event)
                second, third, fourth = _assign_component(
                    distribution, index, top_indices, second, third, fourth
                )
            index += 1
        return _build_mixture(
            state,
            top_indices,
            self.components[0].get_predictive(self._get_component_state(state, 0), event),
            second,
            third,
            fourth,
        )


def _predicts_counts(component: Any) -> bool:
    state = allocate_state(component.state_size, True)
    component.initialize_state(state)
    return bool(component.get_predictive(state, Event(nan)).discrete)


def _assign_component(
    distribution: Any, index: int, top_indices: tuple[int, int, int], second: Any, third: Any, fourth: Any
) -> Any:
    a, b, c = top_indices
    return (
        distribution if index == a else second,
        distribution if index == b else third,
        distribution if index == c else fourth,
    )


def _build_mixture(
    weights: StateVector, top_indices: tuple[int, int, int], first: Any, second: Any, third: Any, fourth: Any
) -> Mixture:
    a, b, c = top_indices
    w = weights[0] if first.proper else 0.0
    x = weights[a] if a and second.proper else 0.0
    y = weights[b] if b and third.proper else 0.0
    z = weights[c] if c and fourth.proper else 0.0
    total = w + x + y + z
    if total == 0.0:  # all are improper, and so is the mixture
        w = total = 1.0
    w, x, y, z = w / total, x / total, y / total, z / total
    return Mixture((Weighted(w, first), Weighted(x, second), Weighted(y, third), Weighted(z, fourth)))
