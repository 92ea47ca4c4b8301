"""A control chart whose limit is learnt from the tail of its own residuals.

The tail model is peaks over threshold (Davison and Smith, 1990). Each run of residuals with one sign contributes its
peak, if that is beyond `excess_sd` standard deviations. The log excesses are exponential, which is a Pareto tail, with
a gamma prior on their rate. A peak beyond the limit is censored there, so an incident of any size raises the limit by
the same small step, and equal incidents keep alerting until they are frequent.

A Pareto tail overstates one that is bounded, so a new extreme, well beyond every earlier residual, alerts too.
"""

from math import copysign, exp, log, sqrt

from stream.core.frozen import Frozen, StateVector
from stream.core.schema import StateSchema
from stream.engine.alerts.episodes import ESCALATION_FACTOR, UNMEASURED_SCORE
from stream.engine.alerts.parameters import AdaptiveParameters

CHART_SCHEMA = StateSchema(scale=1, peak=1, peak_count=1, log_excess_sum=1, lowest=1, highest=1)
"""`scale` is the root mean square residual, and `peak` the current run's. The two extremes are absolute values."""

SCALE, PEAK, PEAK_COUNT, LOG_EXCESS_SUM, LOWEST, HIGHEST = CHART_SCHEMA.get_offsets(*CHART_SCHEMA.blocks)
CHART_SIZE = CHART_SCHEMA.size

PRIOR_PEAK_COUNT = 3.0
"""The weight of the prior on the tail index."""

HUBER_SD = 2.5
"""Where a scale is learnt robustly, a larger residual counts as this many standard deviations."""

SCALE_WINDOW = 10_000.0
TAIL_WINDOW = 100_000.0
"""The most events that the scale, and the tail model with the extremes, are learnt from."""

TAIL_DISCOUNT = 1.0 - 1.0 / TAIL_WINDOW
MAX_LOG_EXCESS = 30.0
MAX_SCORE = 1e6


class ChartContext(Frozen):
    """What all the charts of a key share at one event. Its methods take one chart's state."""

    parameters: AdaptiveParameters
    min_tail_sd: float
    min_extreme_sd: float
    """The lowest values of the two limits, in standard deviations."""

    event_count: float
    tolerated_count: float
    """The events that the tail was learnt from, and the exceedances that are tolerated among them."""

    age: float
    """The events that the scale was learnt from."""

    warmup_weight: float
    """1 during the warm-up, and falling towards 0 afterwards."""

    is_learning: bool
    """False during an episode, which changes only the extremes."""

    is_frequent: bool
    """Whether episodes are too frequent to be rare. Then only new extremes alert, and other peaks are learnt whole."""

    def get_tail_limit(self, chart: StateVector) -> float:
        peak_count = chart[PEAK_COUNT]
        total = chart[LOG_EXCESS_SUM] + PRIOR_PEAK_COUNT * self.parameters.tail_index
        log_excess = total / (peak_count + PRIOR_PEAK_COUNT) * log((peak_count + 1.0) / self.tolerated_count)
        tail_sd = self.parameters.excess_sd * exp(min(log_excess, MAX_LOG_EXCESS))
        limit: float = chart[SCALE] * max(tail_sd, self.min_tail_sd)
        return limit

    def get_extreme_limit(self, chart: StateVector, residual: float) -> float:
        extreme = get_extreme(chart, residual)
        limit: float = max(self.parameters.extreme_ratio * extreme, self.min_extreme_sd * chart[SCALE])
        return limit

    def observe_value(self, chart: StateVector, residual: float, uncensored_size: float) -> float:
        """As `observe_residual`, with a wider limit if an extreme in the warm-up suggests a tail not yet learnt."""
        threshold, extreme = self.parameters.excess_sd * chart[SCALE], get_extreme(chart, residual)
        score = self.observe_residual(chart, residual, uncensored_size)
        if not (self.is_learning and extreme > threshold > 0.0):
            return score
        return score / exp(self.warmup_weight * log(min(extreme / threshold, ESCALATION_FACTOR)))

    def observe_mean(self, chart: StateVector, mean: float, is_white_noise: bool) -> float:
        """As `observe_residual`. The scale of white noise is learnt robustly, so that it cannot follow a shift."""
        growth = sqrt(1.0 + self.get_scale_weight() * (HUBER_SD * HUBER_SD - 1.0))
        max_scale = growth * chart[SCALE]
        score = self.observe_residual(chart, mean, 0.0)
        if is_white_noise and not self.is_frequent:
            chart[SCALE] = min(chart[SCALE], max_scale)
        return score

    def get_scale_weight(self) -> float:
        """Weights that grow linearly with the age let the scale forget the key's first events."""
        return 1.0 / min(0.5 * self.age + 1.0, SCALE_WINDOW)

    def observe_residual(self, chart: StateVector, residual: float, uncensored_size: float) -> float:
        """Learn a residual, and return its size as a multiple of the limit from before it.

        It is censored at the tail limit, or at `uncensored_size` if that is larger.
        """
        size, extreme_limit = abs(residual), self.get_extreme_limit(chart, residual)
        tail_limit = self.get_tail_limit(chart)
        if tail_limit == 0.0:
            limit = tail_limit = size / UNMEASURED_SCORE
        else:
            limit = extreme_limit if self.is_frequent else min(tail_limit, extreme_limit)
        bound = max(tail_limit, limit, uncensored_size) if self.is_learning else tail_limit
        if self.is_learning:
            self._learn_residual(chart, copysign(min(size, bound), residual), size > limit, size > bound)
        if size > limit or not self.is_learning:
            # Bounded, so that one wild value does not rule out all later extremes.
            _update_extreme(chart, copysign(min(size, ESCALATION_FACTOR * bound), residual))
        return min(size, MAX_SCORE * limit) / limit if limit > 0.0 else 0.0

    def _learn_residual(self, chart: StateVector, residual: float, ends_run: bool, is_censored: bool) -> None:
        if residual * copysign(1.0, chart[PEAK]) <= 0.0:
            self._end_run(chart, False)
        if abs(residual) > abs(chart[PEAK]):
            chart[PEAK] = residual
        if ends_run:
            self._end_run(chart, is_censored)
        scale, weight = chart[SCALE], self.get_scale_weight()
        chart[SCALE] = sqrt((1.0 - weight) * scale * scale + weight * residual * residual)
        chart[LOWEST] *= TAIL_DISCOUNT
        chart[HIGHEST] *= TAIL_DISCOUNT
        if self.event_count >= TAIL_WINDOW:
            chart[PEAK_COUNT] *= TAIL_DISCOUNT
            chart[LOG_EXCESS_SUM] *= TAIL_DISCOUNT

    def _end_run(self, chart: StateVector, is_censored: bool) -> None:
        """Add the run's peak to the tail model. A censored one adds to the sum of excesses only."""
        size, threshold = abs(chart[PEAK]), self.parameters.excess_sd * chart[SCALE]
        if size > threshold > 0.0:
            chart[LOG_EXCESS_SUM] += log(size) - log(threshold)
            chart[PEAK_COUNT] += 0.0 if is_censored else 1.0
        _update_extreme(chart, chart[PEAK])
        chart[PEAK] = 0.0


def get_extreme(chart: StateVector, residual: float) -> float:
    """Return the largest size so far on the side of `residual`."""
    extreme: float = chart[HIGHEST if residual > 0.0 else LOWEST]
    return extreme


def _update_extreme(chart: StateVector, residual: float) -> None:
    side = HIGHEST if residual > 0.0 else LOWEST
    chart[side] = max(chart[side], abs(residual))
