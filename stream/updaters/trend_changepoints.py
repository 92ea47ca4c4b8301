"""The run-length posterior of `ChangepointModel`, over segments with a level and a linear trend."""

from math import nan, pi, sin, sqrt
from typing import Any

from stream.core.event import Event, is_count
from stream.core.frozen import Frozen, StateVector, count_fields, pack_fields, unpack_fields
from stream.core.schema import StateSchema
from stream.distributions.student_t import StudentT
from stream.updaters.changepoints import ALL_EVENTS, LENGTH, REGIME, TOTAL_WEIGHT, ChangepointModel
from stream.updaters.wrapper import get_log_score

# These four are fitted to simulated series: benchmarks/annotated_series.py, and stationary noise.

SLOPE_PENALTY = 12.0
"""A slope is shrunk to 0 unless its squared t statistic exceeds this, so that it does not absorb a small step."""

LONG_RUN_VARIANCE_FACTOR = 3.0
"""The noise variance is at least this multiple of the excess long-run variance of AR(1) residuals. It exceeds 1
because real residuals have longer memory, and a line fitted to a short regime hides part of their variance."""

MAX_VARIANCE_FLOOR_FRACTION = 0.004
"""That floor exceeds the residual variance by at most this fraction of the stream's total sum of squares. By default, a
change that explains about a tenth of that sum is then declared however autocorrelated the residuals are."""

OUTLIER_VARIANCE_RATIO = 50.0
"""An isolated outlier is left out of the regime. In the floor, it stands for this multiple of the residual variance."""

PRIOR_DEGREES_OF_FREEDOM = 3.0
"""The weight of the regime's residual variance in a run's prior: the least that gives a finite variance."""

NEW_LEVEL_VARIANCE_RATIO = 9.0
"""A new run's first value is centred on the previous value, with this multiple of the noise variance."""

WARMUP_EVENT_COUNT = 5.0
MAX_AUTOCORRELATION = 0.95

MIN_AVERAGE_WEIGHT, MAX_AVERAGE_WEIGHT = 20.0, 1000.0
"""The range of the effective sample size of the sign correlation and the outlier rate, which start at 0."""

MIN_COUNT_VARIANCE = 0.25
"""The minimum noise variance of counts, which is the maximum of a flag. A gap in sparse counts is then no change."""

DETECTOR_SCHEMA = StateSchema(
    previous_value=1,
    previous_sign=1,
    sign_correlation=1,
    was_outlier=1,
    outlier_rate=1,
    has_non_count_value=1,
    variance_floor=1,
)
(
    PREVIOUS_VALUE,
    PREVIOUS_SIGN,
    SIGN_CORRELATION,
    WAS_OUTLIER,
    OUTLIER_RATE,
    HAS_NON_COUNT_VALUE,
    VARIANCE_FLOOR,
) = DETECTOR_SCHEMA.get_offsets(*DETECTOR_SCHEMA.blocks)
DETECTOR_SIZE = DETECTOR_SCHEMA.size


class TrendStatistics(Frozen):
    """The centred sufficient statistics of a linear regression of values on their indices."""

    count: float = 0.0
    mean_index: float = 0.0
    mean_value: float = 0.0
    index_squares: float = 0.0
    cross_product: float = 0.0
    value_squares: float = 0.0

    @property
    def explained_squares(self) -> float:
        """The sum of squares that the least-squares slope explains, or 0 with fewer than three values."""
        return self.cross_product / self.index_squares * self.cross_product if self.count > 2.0 else 0.0

    @property
    def residual_variance(self) -> float:
        """The variance about the least-squares line."""
        return max(self.value_squares - self.explained_squares, 0.0) / max(self.count - 2.0, 1.0)

    def predict_value(self, index: float, prior_variance: float, variance_floor: float) -> StudentT:
        """Return the predictive at `index`, with the slope shrunk by a positive-part James-Stein factor.

        Args:
            index: The index of the value.
            prior_variance: The centre of the prior for the noise variance.
            variance_floor: The minimum noise variance.
        """
        explained_squares, distance = self.explained_squares, index - self.mean_index
        penalty = SLOPE_PENALTY * max(self.residual_variance, variance_floor)
        mean, squares, leverage = self.mean_value, self.value_squares, 1.0 / self.count
        if explained_squares > penalty:
            slope_factor = (1.0 - penalty / explained_squares) * distance / self.index_squares
            mean += slope_factor * self.cross_product
            squares = max(squares - explained_squares, 0.0) + penalty
            leverage += slope_factor * distance
        degrees_of_freedom = PRIOR_DEGREES_OF_FREEDOM + self.count - 1.0
        variance = (PRIOR_DEGREES_OF_FREEDOM * prior_variance + squares) / degrees_of_freedom
        return StudentT(degrees_of_freedom, mean, sqrt(max(variance, variance_floor) * (1.0 + leverage)))


class TrendSegment(Frozen):
    """The part of a family's interface that a run needs. An event's `time` is its index."""

    @property
    def state_schema(self) -> StateSchema:
        return StateSchema.from_fields(TrendStatistics)

    @property
    def state_size(self) -> int:
        return count_fields(TrendStatistics)

    def initial(self) -> TrendStatistics:
        return TrendStatistics(0.0, 0.0, 0.0, 0.0, 0.0, 0.0)

    def read_summary(self, state: StateVector) -> TrendStatistics:
        return unpack_fields(TrendStatistics, state)

    def write_summary(self, state: StateVector, summary: TrendStatistics) -> None:
        pack_fields(state, summary)

    def add_event(self, summary: TrendStatistics, event: Event) -> TrendStatistics:
        count = summary.count + 1.0
        index_error, value_error = event.time - summary.mean_index, event.value - summary.mean_value
        shrinkage = summary.count / count
        return TrendStatistics(
            count,
            summary.mean_index + index_error / count,
            summary.mean_value + value_error / count,
            summary.index_squares + shrinkage * index_error * index_error,
            summary.cross_product + shrinkage * index_error * value_error,
            summary.value_squares + shrinkage * value_error * value_error,
        )


class TrendChangepointDetector(ChangepointModel):
    """Finds changes of level, trend or variance in a sequence of numbers. `inner` is a `TrendSegment`.

    Each run is a linear regression whose variance prior is the declared regime's residual variance. The mean of
    autocorrelated residuals varies more than that of independent ones, which sets a floor on every run's noise
    variance. The state is that of `ChangepointModel`, followed by the blocks of DETECTOR_SCHEMA.
    """

    def detect_change(self, state: StateVector, value: float) -> None:
        """Process the next value. `get_new_regime_length` then tells whether it revealed a changepoint."""
        extra, index = state[self.state_size :], state[self.get_run_offset(ALL_EVENTS) + LENGTH]
        event, regime = Event(value, 1.0, index), self.get_run_offset(REGIME)
        if not is_count(value):
            extra[HAS_NON_COUNT_VALUE] = 1.0
        extra[VARIANCE_FLOOR] = self.compute_variance_floor(state)
        residual = value - self.get_run_predictive(state, regime, event).loc
        previous_count = state[regime + TOTAL_WEIGHT]
        self.update_state(state, event)

        extra[PREVIOUS_VALUE] = value
        weight = min(index + MIN_AVERAGE_WEIGHT, MAX_AVERAGE_WEIGHT)
        if residual == residual:
            # Signs, unlike products of residuals, are not dominated by outliers or by the changes themselves.
            sign = 0.0 if abs(residual) <= 1e-12 * abs(value) else 1.0 if residual > 0.0 else -1.0
            extra[SIGN_CORRELATION] += (sign * extra[PREVIOUS_SIGN] - extra[SIGN_CORRELATION]) / weight
            extra[PREVIOUS_SIGN] = sign
        added_count = state[regime + TOTAL_WEIGHT] - previous_count
        ends_outlier = extra[WAS_OUTLIER] if added_count == 1.0 else 0.0
        extra[OUTLIER_RATE] += (ends_outlier - extra[OUTLIER_RATE]) / weight
        extra[WAS_OUTLIER] = 1.0 if added_count == 0.0 else 0.0

    def compute_variance_floor(self, state: StateVector) -> float:
        """Return the minimum noise variance of every run: for autocorrelation, outliers and rounding."""
        extra, regime = state[self.state_size :], self.get_run_summary(state, self.get_run_offset(REGIME))
        variance, rounding_error = regime.residual_variance, 1e-12 * regime.mean_value
        total_squares = self.get_run_summary(state, self.get_run_offset(ALL_EVENTS)).value_squares
        # The sign correlation r of a Gaussian process implies the correlation sin(pi r / 2).
        correlation = min(max(sin(0.5 * pi * extra[SIGN_CORRELATION]), 0.0), MAX_AUTOCORRELATION)
        autocorrelation_variance = min(
            LONG_RUN_VARIANCE_FACTOR * 2.0 * correlation / (1.0 - correlation) * variance,
            variance + MAX_VARIANCE_FLOOR_FRACTION * total_squares,
        )
        variance_floor: float = max(
            autocorrelation_variance + OUTLIER_VARIANCE_RATIO * extra[OUTLIER_RATE] * variance,
            rounding_error * rounding_error,
            1e-300 if extra[HAS_NON_COUNT_VALUE] else MIN_COUNT_VARIANCE,
        )
        return variance_floor

    def get_run_predictive(self, state: StateVector, run: int, event: Event) -> Any:
        extra, regime = state[self.state_size :], self.get_run_summary(state, self.get_run_offset(REGIME))
        if event.time < WARMUP_EVENT_COUNT or regime.count < 3.0:
            return StudentT(nan, nan, nan)
        summary = self.get_run_summary(state, run)
        if summary.count > 0.0:
            return summary.predict_value(event.time, regime.residual_variance, extra[VARIANCE_FLOOR])
        variance = NEW_LEVEL_VARIANCE_RATIO * max(regime.residual_variance, extra[VARIANCE_FLOOR])
        return StudentT(PRIOR_DEGREES_OF_FREEDOM, extra[PREVIOUS_VALUE], sqrt(variance))

    def score_regime(self, state: StateVector, event: Event) -> float:
        return get_log_score(self.get_run_predictive(state, self.get_run_offset(REGIME), event), event)

    def select_prior_run(self, state: StateVector) -> None:
        """The prior always comes from the declared regime."""
