"""`auto` as an in-place model."""

from math import nan
from typing import Any, ClassVar

from numpy.typing import NDArray

from stream.core.calendar import SECONDS_PER_DAY, SECONDS_PER_WEEK, Calendar
from stream.core.event import MAX_MAGNITUDE, Event, is_count
from stream.core.frozen import StateVector, pack_fields
from stream.core.model import Expectation, Traits
from stream.core.model_state import ModelState
from stream.core.schema import StateSchema
from stream.core.sequential import SequentialModel
from stream.core.timestamps import Period
from stream.distributions.numerics.vector_ops import allocate_scratch
from stream.updaters.auto import autoregression, clock, filters, history, layout, stacking
from stream.updaters.auto.cycles import CycleAxis
from stream.updaters.auto.distributions import BoundedPredictive, ExpectedValuePosterior
from stream.updaters.auto.layout import (
    AUTOREGRESSION,
    CLOCK,
    ESTIMATE,
    EVENT_COUNT,
    FILTERS,
    FOUND_PERIOD,
    HAS_FULL_STATE,
    HISTORY,
    MOMENTS,
    STACKING,
)
from stream.updaters.auto.leader import LEADER_NAMES, find_leader
from stream.updaters.auto.learning import learn_event, search_period
from stream.updaters.auto.prediction import (
    Target,
    get_cached_moments,
    make_context,
    make_posterior,
    make_predictive,
    predict_candidates,
    predict_moments,
)
lazy from stream.core.forecast import Forecaster
lazy from stream.updaters.auto import migration
lazy from stream.updaters.auto.forecaster import AutoForecaster

CHECKPOINT_PAIRS_SIZE = 2 * stacking.CHECKPOINT_COUNT


class Auto(SequentialModel):
    """A structural forecaster for any stream of numbers, with nothing to tune. `build_auto` makes it.

    The mean comes from dynamic linear models over seasonal profiles and from an autoregression, and the shape of
    the noise from a mixture. docs/forecasting.md describes each part.

    Attributes:
        calendar: The local wall clock.
        season_length: The period that `season` names, in seconds or events, or 0 for the calendar's cycles.
        uses_time: Whether the cycles run on event time. Otherwise they count events.
        timezone: The name of the time zone.
        season: The `season` option as text.

    >>> model = build_auto()
    >>> round(model.posterior(model.batch([9.5, 10.5] * 20)).mean)
    10
    """

    has_variable_size: ClassVar[bool] = True
    max_state_size: ClassVar[int] = layout.FULL_SIZE

    calendar: Calendar
    season_length: float
    uses_time: bool
    timezone: str
    season: str | None

    @property
    def traits(self) -> Traits:
        return Traits(
            f"any number up to {MAX_MAGNITUDE:g} in size; with trials, an integer from 0 to trials; "
            "and not both trials and exposure",
            optional_covariates=("trials", "exposure"),
            timezone=self.timezone,
            needs_time=self.uses_time and self.season is not None,
            component_names=LEADER_NAMES,
        )

    @property
    def options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"model": "auto"}
        if self.season is not None:
            options["season"] = Period.parse(self.season).option_value
        if self.timezone != "UTC":
            options["timezone"] = self.timezone
        return options

    @property
    def state_schema(self) -> StateSchema:
        return layout.SCHEMA

    @property
    def v1_state_size(self) -> int:
        return migration.get_v1_schema(self).size

    def migrate_v1_state(self, saved: NDArray[Any]) -> NDArray[Any]:
        return migration.migrate_v1_state(self, saved)

    def make_forecaster(self, state: ModelState) -> Forecaster:
        return AutoForecaster(self, state)

    def rewind_clock(self, state: StateVector, time: float) -> None:
        if state[CLOCK + clock.HAS_TIME] != 0.0 and state[CLOCK + clock.LATEST_TIME] > time:
            for offset in range(CLOCK, CLOCK + clock.SCHEMA.size):
                state[offset] = 0.0
            clock.observe_time(state[CLOCK:], time)
            self.cache_forecast(state, clock.get_due_time(state[CLOCK:]))

    @property
    def state_size(self) -> int:
        return layout.COMPACT_SIZE

    def get_required_size(self, state: StateVector) -> int:
        return layout.FULL_SIZE if state[EVENT_COUNT] >= layout.COMPACT_EVENT_COUNT else layout.COMPACT_SIZE

    def accepts(self, event: Event) -> bool:
        value, trials, exposure = event.value, event.trials, event.exposure
        if trials == trials:
            return bool(is_count(value) and is_count(trials) and value <= trials and exposure != exposure)
        if exposure == exposure and not (
            0.0 < exposure <= MAX_MAGNITUDE or (exposure == 0.0 and value == 0.0)
        ):
            return False
        return bool(abs(value) <= MAX_MAGNITUDE)

    def _get_event_period(self, state: StateVector) -> float:
        """Return the period of the first cycle if the cycles count events, and otherwise 0."""
        if not self.uses_time:
            return self.season_length
        return (
            state[FOUND_PERIOD]
            if state[CLOCK + clock.HAS_TIME] == 0.0 and state[HAS_FULL_STATE] != 0.0
            else 0.0
        )

    def make_target(self, state: StateVector, time: float, event_offset: float) -> Target:
        """Locate `time` on the axis of the cycles. If they count events, it is `event_offset` after the next one."""
        has_full_state, event_period = state[HAS_FULL_STATE] != 0.0, self._get_event_period(state)
        if event_period > 0.0:
            axis = CycleAxis(1.0, event_period, False, has_full_state)
            return Target(time, state[EVENT_COUNT] + event_offset, axis, 0.0)
        step = clock.get_step(state[CLOCK:]) if state[CLOCK + clock.GAP_COUNT] > 0.0 else 0.0
        position, update_time = self.calendar.to_local_seconds(time), state[CLOCK + clock.UPDATE_TIME]
        change = (position - time) - (self.calendar.to_local_seconds(update_time) - update_time)
        axis = CycleAxis(step, self.season_length, True, has_full_state)
        return Target(time, position, axis, change / step if step > 0.0 and abs(change) > 1.0 else 0.0)

    def cache_forecast(self, state: StateVector, time: float) -> None:
        """Store the moments for `time`, from which the predictive is built."""
        if state[HISTORY + history.COUNT] > 0.0:
            pack_fields(state[MOMENTS:], predict_moments(state, self.make_target(state, time, 0.0))[0])

    def advance_time(self, state: StateVector, time: float) -> None:
        """Forecast for `time`. A late event is placed at its own time of day, and leaves the clock where it is."""
        if time == time and state[HISTORY + history.COUNT] > 0.0:
            if state[CLOCK + clock.HAS_TIME] == 0.0:
                time = clock.get_due_time(state[CLOCK:])
            if time != get_cached_moments(state).time:
                self.cache_forecast(state, time)

    def advance_idle_time(self, state: StateVector, time: float) -> None:
        """Move the posterior to `time` as well as the predictive."""
        latest_time = state[CLOCK + clock.LATEST_TIME]
        if (
            state[CLOCK + clock.HAS_TIME] != 0.0
            and state[HISTORY + history.COUNT] > 0.0
            and abs(time - latest_time) > 0.0
        ):
            moments, estimate = predict_moments(state, self.make_target(state, time, 0.0))
            pack_fields(state[MOMENTS:], moments)
            if time > latest_time:
                pack_fields(state[ESTIMATE:], estimate)

    def update_state(self, state: StateVector, event: Event) -> None:
        timeline = state[CLOCK:]
        is_missing = event.weight == 0.0 or event.trials == 0.0 or event.exposure == 0.0
        if is_missing and event.time != event.time and self._get_event_period(state) == 0.0:
            return
        if state[EVENT_COUNT] >= layout.COMPACT_EVENT_COUNT:
            state[HAS_FULL_STATE] = 1.0
        previous_step = clock.get_step(timeline) if timeline[clock.GAP_COUNT] > 0.0 else 0.0
        clock.observe_time(timeline, event.time)
        time = event.time if event.time == event.time else timeline[clock.LATEST_TIME]
        target = self.make_target(state, time, 0.0)
        rate = nan
        if not is_missing:
            rate = learn_event(state, get_cached_moments(state), target, event)
            timeline[clock.UPDATE_TIME] = timeline[clock.LATEST_TIME]
        elif state[HISTORY + history.COUNT] > 0.0:
            pack_fields(state[ESTIMATE:], predict_moments(state, target)[1])
        state[EVENT_COUNT] += 1.0
        step = clock.get_step(timeline)
        if previous_step > 0.0 and step != previous_step:
            filters.rescale_slopes(state[FILTERS:], min(max(step / previous_step, 1e-3), 1e3))
        if rate == rate and target.axis.has_full_state and time == timeline[clock.LATEST_TIME]:
            self._update_stacking(state, time, rate)
            if self.season_length == 0.0:
                search_period(state)
        self.cache_forecast(state, clock.get_due_time(timeline))

    def _update_stacking(self, state: StateVector, time: float, rate: float) -> None:
        step = clock.get_step(state[CLOCK:])
        for index in range(stacking.TRACK_COUNT):
            track, spacing = state[STACKING + index * stacking.TRACK_SIZE :], stacking.SPACINGS[index]
            if stacking.score_track(track, spacing, time, step, rate):
                pairs, interval = allocate_scratch(CHECKPOINT_PAIRS_SIZE), int(spacing)
                autoregression.predict_path(
                    state[AUTOREGRESSION:], stacking.CHECKPOINT_COUNT * interval, interval, pairs
                )
                for checkpoint in range(stacking.CHECKPOINT_COUNT):
                    steps = (checkpoint + 1) * spacing
                    target = self.make_target(state, time + steps * step, steps - 1.0)
                    candidates = predict_candidates(
                        state, target, pairs[2 * checkpoint], pairs[2 * checkpoint + 1]
                    )
                    stacking.record_checkpoint(track, checkpoint, candidates.means, candidates.variance)

    def get_posterior(self, state: StateVector) -> ExpectedValuePosterior:
        return make_posterior(state)

    def get_predictive(self, state: StateVector, event: Event) -> BoundedPredictive:
        return make_predictive(state, get_cached_moments(state), event)

    def get_expectation(self, state: StateVector, event: Event) -> Expectation:
        moments = get_cached_moments(state)
        units = make_context(state, moments, event).units
        return Expectation(units * moments.center, moments.seasonal, units)

    def get_leader_index(self, state: StateVector) -> int:
        return find_leader(state, self.make_target(state, 0.0, 0.0).axis)


def build_auto(timezone: str = "UTC", season: Period | None = None) -> Auto:
    """Build the default model. Unless `season` names another cycle, it learns daily, weekly and yearly ones."""
    calendar = Calendar.from_timezone(timezone)
    if season is None:
        return Auto(calendar, 0.0, True, timezone, None)
    is_calendar_cycle = season.is_duration and season.length in (SECONDS_PER_DAY, SECONDS_PER_WEEK)
    return Auto(
        calendar,
        0.0 if is_calendar_cycle else season.length,
        season.is_duration,
        timezone,
        str(season.option_value),
    )
