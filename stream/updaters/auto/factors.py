"""How a non-negative quantity varies with the hour of the day and the day of the week.

The result is the product of two ratios, each of a bin's discounted mean to the overall mean. A ratio is shrunk
towards 1 by its regression coefficient on past values, so it is 1 where the quantity does not follow the clock.
"""

from math import floor

from stream.core.frozen import StateVector
from stream.core.schema import StateSchema

HOUR_COUNT, DAY_COUNT = 24, 7
_HEADER = {"mean": 1, "count": 1, "cross_product": 1, "square": 1}
BIN_SCHEMA = StateSchema(mean=1, count=1)
HOURS_SCHEMA = StateSchema(**_HEADER, bins=BIN_SCHEMA.repeat(HOUR_COUNT))
SCHEMA = StateSchema(hours=HOURS_SCHEMA, days=StateSchema(**_HEADER, bins=BIN_SCHEMA.repeat(DAY_COUNT)))
MEAN, COUNT, CROSS_PRODUCT, SQUARE, BINS = HOURS_SCHEMA.get_offsets(*_HEADER, "bins")
(DAYS,) = SCHEMA.get_offsets("days")
BIN_SIZE = BIN_SCHEMA.size

PRIOR_COUNT = 3.0
HOUR_WINDOW_DAYS, DAY_WINDOW_WEEKS, MIN_WINDOW = 10.0, 4.0, 30.0


def _get_bins(days: float) -> tuple[int, int]:
    hours = floor(min(max(HOUR_COUNT * days + 0.024, -1e15), 1e15))  # the offset allows for jitter
    return hours % HOUR_COUNT, hours // HOUR_COUNT % DAY_COUNT


def _get_relative_excess(table: StateVector, index: int) -> float:
    offset = BINS + BIN_SIZE * index
    if table[MEAN] < 1e-100 or table[offset + COUNT] == 0.0:
        return 0.0
    excess: float = table[offset + MEAN] / table[MEAN] - 1.0
    return excess


def _get_ratio(table: StateVector, index: int) -> float:
    coefficient: float = min(max(table[CROSS_PRODUCT] / (table[SQUARE] + PRIOR_COUNT), 0.0), 1.0)
    return 1.0 + coefficient * _get_relative_excess(table, index)


def read_factor(state: StateVector, days: float) -> float:
    """Return the quantity's expected ratio to its overall mean, at a time in `days`."""
    hour, day = _get_bins(days)
    return _get_ratio(state, hour) * _get_ratio(state[DAYS:], day)


def update_factor(state: StateVector, days: float, events_per_day: float, value: float) -> None:
    """Learn from a `value` of the quantity, at a time in `days`."""
    hour, day = _get_bins(days)
    _update_table(state, hour, HOUR_COUNT, value, HOUR_WINDOW_DAYS * events_per_day / HOUR_COUNT)
    _update_table(state[DAYS:], day, DAY_COUNT, value, DAY_WINDOW_WEEKS * events_per_day)


def _update_table(table: StateVector, index: int, bin_count: int, value: float, window: float) -> None:
    window = max(window, MIN_WINDOW)
    if table[MEAN] >= 1e-100:
        excess, discount = _get_relative_excess(table, index), 1.0 - 1.0 / (window * bin_count)
        table[CROSS_PRODUCT] = discount * table[CROSS_PRODUCT] + excess * (value / table[MEAN] - 1.0)
        table[SQUARE] = discount * table[SQUARE] + excess * excess
    table[COUNT] = min(table[COUNT] + 1.0, window * bin_count)
    table[MEAN] += (value - table[MEAN]) / table[COUNT]
    offset = BINS + BIN_SIZE * index
    if table[offset + COUNT] == 0.0:
        table[offset + MEAN], table[offset + COUNT] = table[MEAN], PRIOR_COUNT
    table[offset + COUNT] = min(table[offset + COUNT] + 1.0, window)
    table[offset + MEAN] += (value - table[offset + MEAN]) / table[offset + COUNT]
