"""A discounted Bayesian regression of each value on earlier ones, iterated for longer horizons.

The regressors are the last two values, four values around one short period back, four seasonal exponential averages
around one long period back, and the recent mean change over each period. That nests double seasonal exponential
smoothing with autoregressive errors (Taylor, 2003). The coefficients have independent normal priors around 0,
and the errors are Student t.

A plain exponential average over the short period is kept besides, as a candidate for long horizons.
"""

from math import sqrt

from stream.core.frozen import StateVector
from stream.core.schema import StateSchema
from stream.distributions.numerics.vector_ops import allocate_scratch

RECENT_COUNT, SEASONAL_LAG_COUNT = 2, 4
REGRESSOR_COUNT = RECENT_COUNT + 2 * SEASONAL_LAG_COUNT + 2
PRODUCT_COUNT = REGRESSOR_COUNT * (REGRESSOR_COUNT + 1) // 2
MIN_PERIOD, MAX_SHORT_PERIOD, LONG_PERIOD_RATIO = 4, 24, 7
SHORT_SIZE, LONG_SIZE = MAX_SHORT_PERIOD + 2, LONG_PERIOD_RATIO * MAX_SHORT_PERIOD + 2
DEFAULT_SHORT_PERIOD, DEFAULT_LONG_PERIOD = MIN_PERIOD, 60

ADJUSTED, RAW, ROOTED = range(3)
"""What the regression describes: seasonally adjusted values, the values, or their square roots."""

# The lags are all that an iterated forecast changes. `values` and `averages` are ring buffers.
LAGS_SCHEMA = StateSchema(
    period=1, value_count=1, mean=1, short_change=1, long_change=1, values=SHORT_SIZE, averages=LONG_SIZE
)
PERIOD, VALUE_COUNT, MEAN = LAGS_SCHEMA.get_offsets("period", "value_count", "mean")
SHORT_CHANGE, LONG_CHANGE = LAGS_SCHEMA.get_offsets("short_change", "long_change")
VALUES, AVERAGES = LAGS_SCHEMA.get_offsets("values", "averages")
SCHEMA = StateSchema(
    lags=LAGS_SCHEMA,
    transform=1,
    fit_count=1,
    error_variance=1,
    coefficients=REGRESSOR_COUNT,
    responses=REGRESSOR_COUNT,
    products=PRODUCT_COUNT,
    short_averages=MAX_SHORT_PERIOD,
)
TRANSFORM, FIT_COUNT, ERROR_VARIANCE = SCHEMA.get_offsets("transform", "fit_count", "error_variance")
COEFFICIENTS, RESPONSES, PRODUCTS = SCHEMA.get_offsets("coefficients", "responses", "products")
(SHORT_AVERAGES,) = SCHEMA.get_offsets("short_averages")
LAGS_SIZE, SIZE = LAGS_SCHEMA.size, SCHEMA.size

WINDOW, VARIANCE_WINDOW = 1000.0, 100.0
AVERAGE_WINDOW, SHORT_CHANGE_WINDOW, LONG_CHANGE_WINDOW = 4.0, 6.0, 24.0
SHORT_AVERAGE_WINDOW = 3.0
VARIANCE_WINDOW_SHARE = 0.3
"""At first the error variance covers this share of the rows, since early coefficients are poor."""

PRIOR_PRECISION, ERROR_DF = 4.0, 6.0
SOLVE_INTERVAL = 16
MIN_FIT_COUNT = 48.0
MAX_SQUARED_ERROR = 50.0
"""A squared error enters the error variance as at most this multiple of it."""

LONG_LAG_DISCOUNT = 0.01
"""The weight left to the rows that were fitted before the long period had been seen."""

MAX_HORIZON = 2 * LONG_SIZE


def _get_periods(state: StateVector) -> tuple[int, int]:
    """Return the short and the long period."""
    period = int(state[PERIOD])
    if 0 < period <= MAX_SHORT_PERIOD:
        return period, LONG_PERIOD_RATIO * period
    return DEFAULT_SHORT_PERIOD, period if period else DEFAULT_LONG_PERIOD


def _apply_transform(state: StateVector, value: float) -> float:
    return sqrt(max(value, 0.0)) if state[TRANSFORM] == ROOTED else value


def _invert_transform(state: StateVector, value: float) -> float:
    return value * max(value, 0.0) if state[TRANSFORM] == ROOTED else value


def _get_value(lags: StateVector, lag: int) -> float:
    value: float = lags[VALUES + (int(lags[VALUE_COUNT]) - lag) % SHORT_SIZE]
    return value


def _append_value(lags: StateVector, value: float) -> None:
    """Append a transformed `value`. Without a period, the averages are the values themselves."""
    short_period, long_period = _get_periods(lags)
    count, average = int(lags[VALUE_COUNT]), value
    if count >= short_period:
        lags[SHORT_CHANGE] += (
            value - _get_value(lags, short_period) - lags[SHORT_CHANGE]
        ) / SHORT_CHANGE_WINDOW
    if count >= long_period:
        change = value - lags[AVERAGES + (count - long_period) % LONG_SIZE]
        lags[LONG_CHANGE] += (change - lags[LONG_CHANGE]) / LONG_CHANGE_WINDOW
        if lags[PERIOD] > 0.0:
            average += change / min(count // long_period + 1.0, AVERAGE_WINDOW) - change
    lags[VALUES + count % SHORT_SIZE], lags[AVERAGES + count % LONG_SIZE] = value, average
    lags[VALUE_COUNT] += 1.0


def _predict_next(state: StateVector, lags: StateVector, row: StateVector) -> float:
    """Return the transformed forecast that follows `lags`, and leave its regressors in `row`."""
    short_period, long_period = _get_periods(lags)
    count, mean = int(lags[VALUE_COUNT]), lags[MEAN]
    for index in range(SEASONAL_LAG_COUNT):
        row[index] = lags[VALUES + (count + 1 - short_period - index) % SHORT_SIZE] - mean
        average = lags[AVERAGES + (count + 1 - long_period - index) % LONG_SIZE]
        row[SEASONAL_LAG_COUNT + index] = average - mean if count >= long_period + 2 else 0.0
    for index in range(RECENT_COUNT):
        row[2 * SEASONAL_LAG_COUNT + index] = lags[VALUES + (count - 1 - index) % SHORT_SIZE] - mean
    row[REGRESSOR_COUNT - 2], row[REGRESSOR_COUNT - 1] = lags[SHORT_CHANGE], lags[LONG_CHANGE]
    forecast: float = mean
    for index in range(REGRESSOR_COUNT):
        forecast += state[COEFFICIENTS + index] * row[index]
    return forecast


def _has_lags(state: StateVector) -> bool:
    result: bool = state[VALUE_COUNT] >= SHORT_SIZE
    return result


def predict_path(state: StateVector, steps: int, interval: int, results: list[float]) -> None:
    """Iterate the regression for `steps` values, and write a pair to `results` for every `interval` of them.

    A pair is a forecast and its variance relative to the error variance. Nothing is written beyond MAX_HORIZON, or
    until the regression has been fitted.
    """
    if not (0 < steps <= MAX_HORIZON and state[FIT_COUNT] > MIN_FIT_COUNT and _has_lags(state)):
        return
    row = allocate_scratch(REGRESSOR_COUNT)
    if steps == 1:
        results[0], results[1] = _invert_transform(state, _predict_next(state, state, row)), 1.0
        return
    lags, impulse_lags, variance = allocate_scratch(LAGS_SIZE), allocate_scratch(LAGS_SIZE), 0.0
    for offset in range(LAGS_SIZE):
        lags[offset] = state[offset]
    impulse_lags[PERIOD], impulse_lags[VALUE_COUNT] = state[PERIOD], state[VALUE_COUNT]
    for step in range(steps):
        forecast = _predict_next(state, lags, row)
        response = _predict_next(state, impulse_lags, row) if step else 1.0
        _append_value(lags, forecast)
        _append_value(impulse_lags, response)
        variance += response * response
        offset = 2 * (step // interval)
        results[offset], results[offset + 1] = _invert_transform(state, forecast), variance


def get_short_average(state: StateVector, steps: int) -> float:
    """Return the average of the last few values that are whole short periods before the value `steps` ahead."""
    phase = (int(state[VALUE_COUNT]) + steps - 1) % _get_periods(state)[0]
    return _invert_transform(state, state[SHORT_AVERAGES + phase])


def write_history(state: StateVector, values: list[float]) -> None:
    """Write the last LONG_SIZE averages to `values`, oldest first. They have every period of the values."""
    count = int(state[VALUE_COUNT])
    for index in range(LONG_SIZE):
        values[index] = _invert_transform(state, state[AVERAGES + (count + index) % LONG_SIZE])


def clip_to_history(state: StateVector, value: float, winsorized_value: float) -> float:
    """Return an outlier confined to the range of the history, so that a recurring extreme is kept whole."""
    low = high = winsorized_value
    for index in range(min(int(state[VALUE_COUNT]), LONG_SIZE)):
        past_value = _invert_transform(state, state[AVERAGES + index])
        low, high = min(low, past_value), max(high, past_value)
    return min(max(value, low), high)


def configure_regression(state: StateVector, period: int, transform: int) -> None:
    """Discard the fit if `period` has changed, and the history too if `transform` changes its units."""
    period *= (MIN_PERIOD + period - 1) // max(period, 1)  # so that the seasonal lags follow the recent ones
    has_new_units = (state[TRANSFORM] == ROOTED) != (transform == ROOTED)
    if has_new_units or state[PERIOD] != period:
        for offset in range(0 if has_new_units else LAGS_SIZE, SIZE):
            state[offset] = 0.0
    state[PERIOD], state[TRANSFORM] = float(period), float(transform)


def skip_steps(state: StateVector, count: int) -> None:
    """Fill `count` missing steps with clipped forecasts, or start the history afresh after a long gap."""
    if count >= LONG_SIZE:
        state[VALUE_COUNT] = state[SHORT_CHANGE] = state[LONG_CHANGE] = 0.0
    for _ in range(count if state[VALUE_COUNT] > 0.0 else 0):
        forecast = latest = _invert_transform(state, _get_value(state, 1))
        if _has_lags(state):
            forecast = _invert_transform(
                state, _predict_next(state, state, allocate_scratch(REGRESSOR_COUNT))
            )
        _append_value(state, _apply_transform(state, clip_to_history(state, forecast, latest)))


def update_autoregression(
    state: StateVector, value: float, weight: float, spread: float, reference_variance: float
) -> None:
    """Fit the next `value`, and append it to the history.

    Args:
        state: The regression.
        value: The next value.
        weight: The row's weight.
        spread: The value's relative noise sd.
        reference_variance: Another model's error variance, which stands in until there are coefficients.
    """
    transformed_value = _apply_transform(state, value)
    if _has_lags(state):
        is_first_long_row = state[VALUE_COUNT] == _get_periods(state)[1] + 2
        discount = LONG_LAG_DISCOUNT if is_first_long_row else 1.0 - 1.0 / WINDOW
        row, response, offset = allocate_scratch(REGRESSOR_COUNT), transformed_value - state[MEAN], PRODUCTS
        error = (value - _invert_transform(state, _predict_next(state, state, row))) / spread
        if state[TRANSFORM] == ROOTED:  # by the delta method, so that the products are in the data's units
            weight *= 4.0 * state[MEAN] * state[MEAN]
        else:
            weight /= spread * spread
        if state[FIT_COUNT] > MIN_FIT_COUNT and state[ERROR_VARIANCE] > 0.0:  # the EM weight under t errors
            weight *= (ERROR_DF + 1.0) / (ERROR_DF + error * error / state[ERROR_VARIANCE])
        for i in range(REGRESSOR_COUNT):
            scaled = weight * row[i]
            state[RESPONSES + i] = discount * state[RESPONSES + i] + scaled * response
            for j in range(i + 1):
                state[offset + j] = discount * state[offset + j] + scaled * row[j]
            offset += i + 1
        state[FIT_COUNT] += 1.0
        if state[FIT_COUNT] <= 2.0 * SOLVE_INTERVAL:
            state[ERROR_VARIANCE] = reference_variance
        else:
            square = min(error * error, MAX_SQUARED_ERROR * max(reference_variance, state[ERROR_VARIANCE]))
            window = min(VARIANCE_WINDOW_SHARE * state[FIT_COUNT], VARIANCE_WINDOW)
            state[ERROR_VARIANCE] += (square - state[ERROR_VARIANCE]) / window
        if int(state[FIT_COUNT]) % SOLVE_INTERVAL == 0:
            _solve_coefficients(state)
    _update_short_average(state, transformed_value)
    _append_value(state, transformed_value)
    state[MEAN] += (transformed_value - state[MEAN]) / min(state[VALUE_COUNT], WINDOW)


def _update_short_average(state: StateVector, value: float) -> None:
    period = _get_periods(state)[0]
    offset = SHORT_AVERAGES + int(state[VALUE_COUNT]) % period
    visit_count = int(min(state[VALUE_COUNT], state[FIT_COUNT])) // period
    state[offset] += (value - state[offset]) / min(visit_count + 1.0, SHORT_AVERAGE_WINDOW)


def _solve_coefficients(state: StateVector) -> None:
    """Solve the normal equations by Cholesky's method. A regressor without variance gets the coefficient 0."""
    factor = allocate_scratch(PRODUCT_COUNT)  # its diagonal holds reciprocals
    solution = allocate_scratch(REGRESSOR_COUNT)
    for i in range(REGRESSOR_COUNT):
        row, remainder = i * (i + 1) // 2, state[RESPONSES + i]
        for j in range(i + 1):
            column, total = j * (j + 1) // 2, state[PRODUCTS + row + j]
            if j == i:
                total += PRIOR_PRECISION * state[ERROR_VARIANCE] + 1e-11 * total
            for k in range(j):
                total -= factor[row + k] * factor[column + k]
            if j < i:
                factor[row + j] = total * factor[column + j]
                remainder -= factor[row + j] * solution[j]
            else:
                factor[row + i] = 1.0 / sqrt(total) if total > 1e-250 else 0.0
        solution[i] = remainder * factor[row + i]
    for i in range(REGRESSOR_COUNT - 1, -1, -1):
        for j in range(i + 1, REGRESSOR_COUNT):
            solution[i] -= factor[j * (j + 1) // 2 + i] * solution[j]
        solution[i] = min(max(solution[i] * factor[i * (i + 3) // 2], -100.0), 100.0)
        state[COEFFICIENTS + i] = solution[i]
