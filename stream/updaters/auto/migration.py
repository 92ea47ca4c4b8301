"""Converts a key's state from format 1, where `auto` averaged fifteen simple models, into the current one.

The counts, the clock, the level, the trend, the noise scales and the seasonal profiles carry over. The filters
start as uncertain as after one observation, so the first predictives are a little wide, and never too narrow.
"""

from math import sqrt
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from stream.core.calendar import SECONDS_PER_DAY, SECONDS_PER_WEEK
from stream.core.frozen import Frozen, StateVector, pack_fields
from stream.core.schema import StateSchema
from stream.updaters.auto import clock, cycles, filters, history, layout, noise, profile, slots
from stream.updaters.auto.prediction import Target, get_posterior_weights, make_estimate

if TYPE_CHECKING:
    from stream.updaters.auto.model import Auto

type Array = NDArray[np.float64]

_HEADER = (
    "has_time",
    "latest_time",
    "count",
    "previous",
    "resolution",
    "has_fraction",
    "mean",
    "variance",
    "elapsed",
    "mean_gap",
    "gap_count",
    "position",
    "steadiness",
)
# A continuous part holds an error count, a variance, a floor and an outlier run, and then its mean model: a count,
# a mean, and a slope or four autoregressive statistics. One float precedes it for each seasonal or log wrapper.
_PART_SIZES = {
    "moving_level": 6,
    "level": 6,
    "heavy_tailed_level": 6,
    "trend": 7,
    "autoregression": 10,
    "volatile_autoregression": 10,
    "daily": 11,
    "weekly": 11,
    "log_level": 7,
    "log_autoregression": 11,
    "log_moving_level": 11,
    "log_daily": 12,
    "counts": 5,
    "moving_counts": 5,
    "daily_counts": 5,
}
_PART_COUNT = len(_PART_SIZES)
_NOISE_COMPONENTS = (
    *(noise.ROBUST, noise.LIGHT, noise.HEAVY, noise.LIGHT),
    *(noise.LIGHT, noise.HEAVY, noise.LIGHT, noise.LIGHT),
    *(noise.LOG_LEVEL, noise.LOG_LEVEL, noise.LOG_RATIO, noise.LOG_RATIO),
    *(noise.COUNT, noise.COUNT, noise.COUNT),
)
"""The noise component that takes each part's weight."""

_ERROR_COUNT, _VARIANCE, _MEAN, _SLOPE = 0, 1, 5, 6
_EXCESS_VARIANCE, _SQUARED_MEANS = 2, 3
_MIN_SQUARED_SLOPE_RATIO, _NO_TREND_WEIGHT = 0.01, 1e-3
"""If the squared slope is over this share of the error variance, filters without a trend get this relative weight."""

_MAX_PROFILE_VARIANCE_RATIO = 1.6
_MAX_CARRIED_CYCLES = 3.0
_CARRIED_VISIT_COUNT = 50.0


class _Fit(Frozen):
    """What one of the old linear parts had learnt."""

    variance: float
    mean: float
    slope: float
    is_seasonal: bool


def get_v1_schema(model: Auto) -> StateSchema:
    """Return the layout of format 1. Each profile holds a mean and a weight for each knot."""
    coarse, fine = (
        count if model.uses_time else max(min(count, int(model.season_length)), 1) for count in (48, 168)
    )
    return StateSchema(
        **dict.fromkeys(_HEADER, 1),
        mean_weights=_PART_COUNT,
        weights=3 * _PART_COUNT,
        **_PART_SIZES,
        coarse_profile=2 * coarse,
        fine_profile=2 * fine,
    )


def migrate_v1_state(model: Auto, saved: Array) -> Array:
    """Return the state vector of `model` that continues the format 1 vector `saved`."""
    old = {name: saved[elements] for name, elements in get_v1_schema(model).get_slices().items()}
    header = {name: float(old[name][0]) for name in _HEADER}
    event_count = header["count"] if model.uses_time else header["elapsed"]
    has_full_state = event_count >= layout.COMPACT_EVENT_COUNT
    vector = np.zeros(layout.FULL_SIZE if has_full_state else layout.COMPACT_SIZE)
    state: StateVector = vector.data
    state[layout.EVENT_COUNT], state[layout.HAS_FULL_STATE] = event_count, float(has_full_state)
    if header["has_time"]:
        _migrate_clock(state[layout.CLOCK :], header)
    if header["count"] == 0.0:
        return vector

    fit, past = _select_fit(old, header), state[layout.HISTORY :]
    past[history.COUNT], past[history.PREVIOUS] = header["count"], header["previous"]
    past[history.RESOLUTION], past[history.HAS_FRACTION] = header["resolution"], header["has_fraction"]
    past[history.HAS_NEGATIVE] = float(old["log_level"][0] > 0.0)
    past[history.TYPICAL_UNITS], past[history.INLIER_RUN] = 1.0, header["count"]
    for index in range(history.FIRST_VALUE_COUNT):
        past[history.FIRST_VALUES + index] = header["mean"]

    target = model.make_target(state, header["latest_time"], -1.0)
    _migrate_profiles(state[layout.CYCLES :], target, old, header, fit)
    seasonal = past[history.PREVIOUS_SEASONAL] = cycles.read_cycles(
        state[layout.CYCLES :], target.axis, target.position
    )[0]
    _migrate_filters(state[layout.FILTERS :], fit, seasonal)
    state[layout.FILTERS + filters.COUNT] = min(header["count"], _CARRIED_VISIT_COUNT)
    _migrate_noise(state[layout.NOISE :], old, header["count"], fit)
    average = filters.average_filters(
        state[layout.FILTERS :],
        get_posterior_weights(state),
        0.0,
        seasonal,
        1.0,
        history.get_min_variance(past),
    )
    pack_fields(state[layout.ESTIMATE :], make_estimate(average, average.mean, average.signal_variance))
    model.cache_forecast(state, clock.get_due_time(state[layout.CLOCK :]))
    return vector


def _migrate_clock(state: StateVector, header: dict[str, float]) -> None:
    clock.observe_time(state, header["latest_time"])
    if header["mean_gap"] > 0.0:
        state[clock.MEAN_GAP] = state[clock.MODAL_GAP] = header["mean_gap"]
        state[clock.GAP_COUNT] = header["gap_count"]


def _select_fit(old: dict[str, Array], header: dict[str, float]) -> _Fit:
    """Return the fit of the linear part with the least error variance, with its mean at the latest event."""
    fits = []
    for name in ("level", "trend", "autoregression", "daily", "weekly"):
        is_seasonal = name in ("daily", "weekly")
        seasonal, part = (old[name][0], old[name][1:]) if is_seasonal else (0.0, old[name])
        if part[_ERROR_COUNT] < 3.0:
            continue
        mean = seasonal + part[_MEAN]
        if is_seasonal or name == "autoregression":
            recent, recent_mean, recent_variance, covariance = part[_MEAN + 1 :]
            if recent_variance > 0.0:
                mean += np.clip(covariance / recent_variance, -1.0, 1.0) * (recent - recent_mean)
        slope = part[_SLOPE] if name == "trend" else 0.0
        fits.append(
            _Fit(
                min(float(part[_VARIANCE]), 1e200),
                float(np.clip(mean, -1e100, 1e100)),
                float(slope),
                is_seasonal,
            )
        )
    fallback = _Fit(min(header["variance"], 1e200), min(max(header["mean"], -1e100), 1e100), 0.0, False)
    return min(fits, key=lambda fit: fit.variance, default=fallback)


def _migrate_profiles(
    state: StateVector, target: Target, old: dict[str, Array], header: dict[str, float], fit: _Fit
) -> None:
    axis = target.axis
    knots_by_period = {SECONDS_PER_DAY: old["coarse_profile"], SECONDS_PER_WEEK: old["fine_profile"]}
    if axis.season:
        knots_by_period = {axis.season: old["fine_profile"]}
    shorter_cycles: list[tuple[float, Array]] = []
    for index in range(cycles.CYCLE_COUNT):
        offset, period, capacity = axis.get_cycle(index)
        if period not in knots_by_period or header["elapsed"] < period:
            return
        # A profile that predicted far worse than a simpler part holds a trend or smeared outliers.
        names = ("daily", "weekly") if period == SECONDS_PER_DAY else ("weekly",)
        if min(old[name][1 + _VARIANCE] for name in names) > _MAX_PROFILE_VARIANCE_RATIO * fit.variance:
            return
        block, knots = state[offset:], knots_by_period[period]
        slot_count = cycles.count_slots(period, axis.step, capacity)
        width = period / slot_count
        phase = target.position % width if axis.step > 0.75 * width else 0.5 * (width - axis.step)
        positions = np.arange(slot_count) * width + (phase if phase < 0.75 * width else phase - width)
        values = _interpolate_knots(knots, period, positions)
        for shorter_period, shorter_knots in shorter_cycles if fit.is_seasonal else ():
            values -= _interpolate_knots(shorter_knots, shorter_period, positions) - header["mean"]
        shorter_cycles.append((period, knots))

        block[slots.PERIOD], block[slots.SLOT_COUNT] = period, float(slot_count)
        for slot, value in enumerate((values - values.mean()).tolist()):
            block[slots.get_slot_offset(slot)] = value or slots.SMALLEST_SLOT
        block[slots.FILLED_COUNT], block[slots.START] = float(slot_count), target.position - period
        block[slots.CYCLE_COUNT] = (
            min(header["elapsed"] // period, _MAX_CARRIED_CYCLES) if fit.is_seasonal else 1.0
        )
        block[slots.VISIT_COUNT] = slot_count * block[slots.CYCLE_COUNT]
        block[slots.BASELINE] = float(values.mean())
        block[slots.ERROR_VARIANCE] = fit.variance if fit.is_seasonal else min(header["variance"], 1e200)
        # These statistics make the coefficients 1 if the old profile had predicted well, and otherwise 0.
        square = _CARRIED_VISIT_COUNT * (float(values.var()) + fit.variance)
        block[slots.SMOOTH_SMOOTH], block[slots.SMOOTH_RESIDUAL] = square, square * fit.is_seasonal
        square = _CARRIED_VISIT_COUNT * fit.variance
        block[slots.DETAIL_DETAIL], block[slots.DETAIL_RESIDUAL] = square, square * fit.is_seasonal
        profile.solve_coefficients(block)


def _interpolate_knots(knots: Array, period: float, positions: Array) -> Array:
    means, is_filled = knots[::2].clip(-1e100, 1e100), knots[1::2] > 0.0
    if not is_filled.any():
        return np.zeros(len(positions))
    knot_positions = np.arange(len(means)) * period / len(means)
    return np.asarray(np.interp(positions, knot_positions[is_filled], means[is_filled], period=period))


def _migrate_filters(state: StateVector, fit: _Fit, seasonal: float) -> None:
    filters.initialize_filters(state, fit.mean)
    for index, spec in enumerate(filters.SPECS):
        block = state[filters.OFFSETS[index] :]
        block[filters.LEVEL] -= spec.seasonal_loading * seasonal
        if spec.kind == filters.TREND:
            block[filters.DRIFT] = fit.slope
        elif fit.slope * fit.slope > _MIN_SQUARED_SLOPE_RATIO * fit.variance:
            state[filters.WEIGHTS + index] *= _NO_TREND_WEIGHT
        step_variance = spec.level_variance + (0.0 if spec.kind == filters.TREND else spec.drift_variance)
        block[filters.NOISE_VARIANCE] = fit.variance / (1.0 + step_variance)


def _migrate_noise(state: StateVector, old: dict[str, Array], count: float, fit: _Fit) -> None:
    noise.initialize_noise(state, fit.mean)
    state[noise.NONZERO_COUNT] = count
    weights = np.bincount(_NOISE_COMPONENTS, old["mean_weights"] + old["weights"][:_PART_COUNT]) + 0.1
    for index, weight in enumerate((weights / weights.sum()).tolist()):
        state[index] = state[noise.MEAN_WEIGHTS + index] = weight
    for index in (noise.PERSISTENT, noise.ROBUST):
        state[noise.VARIANCES + index] = fit.variance
    log_part = old["log_level"][1:]
    state[noise.VARIANCES + noise.LOG_LEVEL] = float(log_part[_VARIANCE])
    state[noise.LOCATIONS + noise.LOG_LEVEL] = float(log_part[_MEAN])
    relative_variance = (
        (sqrt(fit.variance) / fit.mean) ** 2 if fit.mean > 1e-50 and fit.variance < 1e100 else 0.0
    )
    state[noise.VARIANCES + noise.LOG_RATIO] = max(relative_variance, float(log_part[_VARIANCE]))
    state[noise.EXCESS_VARIANCE] = float(old["counts"][_EXCESS_VARIANCE])
    state[noise.SQUARED_MEANS] = float(old["counts"][_SQUARED_MEANS])
