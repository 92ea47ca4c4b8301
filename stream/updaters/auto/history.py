"""What the values so far say about their support, and which of them are outliers."""

from math import inf

from stream.core.event import is_count
from stream.core.frozen import StateVector
from stream.core.schema import StateSchema
from stream.updaters.auto.filters import MIN_VARIANCE

FIRST_VALUE_COUNT = 4
SCHEMA = StateSchema(
    count=1,
    previous=1,
    previous_seasonal=1,
    resolution=1,
    has_fraction=1,
    has_negative=1,
    has_trials=1,
    typical_units=1,
    maximum=1,
    maximum_count=1,
    outlier_run=1,
    inlier_run=1,
    volatility=1,
    first_values=FIRST_VALUE_COUNT,
)
COUNT, PREVIOUS, PREVIOUS_SEASONAL, RESOLUTION = SCHEMA.get_offsets(
    "count", "previous", "previous_seasonal", "resolution"
)
HAS_FRACTION, HAS_NEGATIVE, HAS_TRIALS = SCHEMA.get_offsets("has_fraction", "has_negative", "has_trials")
TYPICAL_UNITS, MAXIMUM, MAXIMUM_COUNT = SCHEMA.get_offsets("typical_units", "maximum", "maximum_count")
OUTLIER_RUN, INLIER_RUN, VOLATILITY, FIRST_VALUES = SCHEMA.get_offsets(
    "outlier_run", "inlier_run", "volatility", "first_values"
)

INLIER, WINSORIZED, DISCARDED, LEVEL_SHIFT = range(4)

MIN_CEILING_COUNT = 3.0
UNITS_WINDOW = 200.0
SHIFT_RUN = 3.0
"""This many successive outliers on one side are a new level."""

ISOLATION_COUNT = 50.0
"""A far outlier is discarded if this many observations before it were inliers."""

FIRST_VALUE_RANGES = 20.0
"""One of the first values is an outlier if it is this many times the others' range away from them."""


def get_lower_bound(state: StateVector) -> float:
    return 0.0 if state[HAS_NEGATIVE] == 0.0 else -inf


def get_upper_bound(state: StateVector) -> float:
    """Return 100 or 1 if the values have reached that maximum repeatedly, as percentages and fractions do."""
    maximum: float = state[MAXIMUM]
    is_ceiling = maximum == 100.0 or (maximum == 1.0 and state[HAS_FRACTION] != 0.0)
    return maximum if is_ceiling and state[MAXIMUM_COUNT] >= MIN_CEILING_COUNT else inf


def get_min_variance(state: StateVector) -> float:
    """Return the floor of every variance: that of a tenth of the resolution, or 0 while all values are equal."""
    resolution: float = state[RESOLUTION]
    return max(0.01 * resolution * resolution, MIN_VARIANCE) if resolution > 0.0 else 0.0


def classify_value(state: StateVector, rate: float, center: float, winsorized_rate: float) -> int:
    """Update the runs of outliers and inliers, and return how to learn from `rate`."""
    if winsorized_rate == rate:
        state[OUTLIER_RUN] = 0.0
        state[INLIER_RUN] += 1.0
        return INLIER
    side = 1.0 if rate > winsorized_rate else -1.0
    is_isolated = state[INLIER_RUN] >= min(ISOLATION_COUNT, state[COUNT])
    state[OUTLIER_RUN], state[INLIER_RUN] = max(side * state[OUTLIER_RUN], 0.0) * side + side, 0.0
    if abs(state[OUTLIER_RUN]) >= SHIFT_RUN:
        state[OUTLIER_RUN], state[INLIER_RUN] = 0.0, 1.0
        return LEVEL_SHIFT
    return (
        DISCARDED if is_isolated and abs(rate - center) > 2.0 * abs(winsorized_rate - center) else WINSORIZED
    )


def has_early_outlier(state: StateVector, rate: float, min_range: float) -> bool:
    """Return whether one of the first values, which came before any scale, is far from the others and `rate`."""
    for index in range(FIRST_VALUE_COUNT):
        low = high = rate
        for other in range(FIRST_VALUE_COUNT):
            if other != index:
                low, high = min(low, state[FIRST_VALUES + other]), max(high, state[FIRST_VALUES + other])
        margin = FIRST_VALUE_RANGES * max(high - low, min_range)
        if not low - margin <= state[FIRST_VALUES + index] <= high + margin:
            return True
    return False


def record_value(state: StateVector, value: float, rate: float, units: float, is_discarded: bool) -> None:
    """Count an observation. A discarded one says nothing about the support."""
    count, change = state[COUNT], abs(rate - state[PREVIOUS])
    if count > 0.0 and change > 0.0 and not 0.0 < state[RESOLUTION] < change:
        state[RESOLUTION] = change
    if count < FIRST_VALUE_COUNT:
        state[FIRST_VALUES + int(count)] = rate
    state[COUNT] = count + 1.0
    state[TYPICAL_UNITS] += (units - state[TYPICAL_UNITS]) / min(count + 1.0, UNITS_WINDOW)
    if is_discarded:
        return
    state[PREVIOUS] = rate
    if not is_count(value):
        state[HAS_FRACTION] = 1.0
    if value < 0.0:
        state[HAS_NEGATIVE] = 1.0
    if value >= state[MAXIMUM]:
        state[MAXIMUM_COUNT] = state[MAXIMUM_COUNT] + 1.0 if value == state[MAXIMUM] else 1.0
        state[MAXIMUM] = value
