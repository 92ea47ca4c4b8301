"""A seasonal profile: the mean departure from a baseline in each slot of a cycle.

The events in one slot form a visit, whose mean updates the slot as in Holt and Winters' method. A reading splits
the profile into a locally smoothed part and the detail, and shrinks each by its regression coefficient on past
visits, so that noise is not forecast. The shrinkage is limited to a few standard deviations (Efron and Morris's
limited translation, 1972), so that one large scheduled event is forecast in full.

An outlying visit is learnt in full only if the previous visit to its slot was a similar outlier. A run of outliers
that lasts most of a cycle moves the baseline instead.
"""

from math import floor, log, sqrt

from stream.core.frozen import StateVector
from stream.updaters.auto.first_cycle import close_first_cycle
from stream.updaters.auto.slots import (
    ANCHOR,
    BASELINE,
    BASELINE_SHIFT,
    BASELINE_SLOPE,
    CYCLE_COUNT,
    DETAIL_COEFFICIENT,
    DETAIL_DETAIL,
    DETAIL_RESIDUAL,
    ERROR_VARIANCE,
    FILLED_COUNT,
    OUTLIER_RUN,
    PERIOD,
    SLOT_COUNT,
    SLOT_SUM,
    SMALLEST_SLOT,
    SMOOTH_COEFFICIENT,
    SMOOTH_DETAIL,
    SMOOTH_RESIDUAL,
    SMOOTH_SMOOTH,
    START,
    VISIT_COUNT,
    VISIT_INDEX,
    VISIT_MEAN,
    VISIT_WEIGHT,
    VISIT_WINSORIZED_MEAN,
    clear_outlier_codes,
    get_radius,
    get_slot_offset,
    remove_trend,
    swap_outlier_code,
)

LOG_CODE_RATIO = log(1.6)
"""Adjacent outlier codes differ in magnitude by this log ratio."""

PRIOR_SMOOTH_COEFFICIENT, PRIOR_DETAIL_COEFFICIENT, PRIOR_COUNT = 0.6, 0.3, 3.0
OUTLIER_SDS = 3.5
MAX_ISOLATED_RUN = 3.0
"""More outlying visits on one side may be a step of the level. An ordinary visit cancels this many."""

LEVEL_SHIFT_SHARE = 0.75
"""Outliers on one side for this share of a cycle are a shift of the level, not of the shape."""

SPIKE_TOLERANCE = 0.3
"""A scheduled spike may vary by this share of its height, however small the noise elsewhere."""

MAX_SHRINKAGE_SDS = 3.0
BASELINE_GAIN_PER_CYCLE, MAX_BASELINE_GAIN, SLOPE_GAIN = 1.5, 0.3, 0.1
COEFFICIENT_WINDOW_CYCLES, VARIANCE_WINDOW_CYCLES, MIN_WINDOW_VISITS = 8.0, 2.0, 100.0
MAX_INDEX = 2.0**52


def resize_profile(state: StateVector, slot_count: int, min_sd: float, window: float) -> None:
    """Change the number of slots in place. Each new slot takes the value of the old slot at its centre."""
    if state[VISIT_WEIGHT] > 0.0:
        _close_visit(state, min_sd, window)
    old_count = int(state[SLOT_COUNT])
    old_filled_count, filled_count, slot_sum = state[FILLED_COUNT], 0.0, 0.0
    for index in range(slot_count if old_count else 0):
        slot = slot_count - 1 - index if slot_count > old_count else index
        value = state[get_slot_offset((2 * slot + 1) * old_count // (2 * slot_count))]
        state[get_slot_offset(slot)] = value
        filled_count += 1.0 if value != 0.0 else 0.0
        slot_sum += value
    state[SLOT_COUNT], state[FILLED_COUNT], state[SLOT_SUM] = float(slot_count), filled_count, slot_sum
    state[BASELINE_SLOPE] *= old_count / slot_count
    state[VISIT_COUNT] = state[VISIT_COUNT] * filled_count // max(old_filled_count, 1.0)
    if filled_count == 0.0:
        state[CYCLE_COUNT] = 0.0
    clear_outlier_codes(state)


def _locate_visit(state: StateVector, position: float, step: float) -> tuple[int, float]:
    """Return the index of the visit that holds `position`, and the offset from its centre in slots.

    Slots begin a quarter of a step early, so that jitter does not move a scheduled event between slots.
    """
    width = state[PERIOD] / state[SLOT_COUNT]
    lead = 0.25 * min(step / width, 1.0)
    shifted = min(max(position / width + lead, -MAX_INDEX), MAX_INDEX)
    index = floor(shifted)
    return index, shifted - index - 0.5 + lead if step < 0.75 * width else 0.0


def _split_slot(state: StateVector, slot: int) -> tuple[float, float]:
    """Return the centred triangular average of the slots around `slot`, and the slot's difference from it."""
    slot_count = int(state[SLOT_COUNT])
    mean, radius = state[SLOT_SUM] / state[FILLED_COUNT], get_radius(slot_count)
    total = total_weight = 0.0
    for distance in range(-radius, radius + 1):
        neighbour = slot + distance
        value = state[get_slot_offset(neighbour if 0 <= neighbour < slot_count else neighbour % slot_count)]
        if value != 0.0:
            weight = radius + 1.0 - abs(distance)
            total += weight * (value - mean)
            total_weight += weight
    smooth = total / total_weight if total_weight > 0.0 else 0.0
    value = state[get_slot_offset(slot)]
    return smooth, value - mean - smooth if value != 0.0 else 0.0


def solve_coefficients(state: StateVector) -> None:
    """Set the coefficients of the smooth part and the detail to their posterior means, confined to [0, 1]."""
    ridge, cross = PRIOR_COUNT * state[ERROR_VARIANCE], state[SMOOTH_DETAIL]
    smooth_square, detail_square = state[SMOOTH_SMOOTH] + ridge, state[DETAIL_DETAIL] + ridge
    if not (smooth_square > 0.0 and detail_square > 0.0):
        state[SMOOTH_COEFFICIENT], state[DETAIL_COEFFICIENT] = (
            PRIOR_SMOOTH_COEFFICIENT,
            PRIOR_DETAIL_COEFFICIENT,
        )
        return
    smooth = (state[SMOOTH_RESIDUAL] + ridge * PRIOR_SMOOTH_COEFFICIENT) / smooth_square
    detail = (state[DETAIL_RESIDUAL] + ridge * PRIOR_DETAIL_COEFFICIENT - cross * smooth) / detail_square
    detail /= max(1.0 - cross / smooth_square * (cross / detail_square), 1e-9)
    detail = min(detail, 1.0) if detail > 0.0 else 0.0
    smooth -= cross / smooth_square * detail
    state[SMOOTH_COEFFICIENT], state[DETAIL_COEFFICIENT] = min(smooth, 1.0) if smooth > 0.0 else 0.0, detail


def read_profile(state: StateVector, position: float, step: float, window: float) -> tuple[float, float]:
    """Return the seasonal effect at `position` and its variance. Both are 0 until a whole cycle has been seen."""
    if state[CYCLE_COUNT] == 0.0:
        return 0.0, 0.0
    index, offset = _locate_visit(state, position, step)
    slot_count = int(state[SLOT_COUNT])
    slot = index % slot_count
    smooth, detail = _split_slot(state, slot)
    smooth_coefficient, detail_coefficient = state[SMOOTH_COEFFICIENT], state[DETAIL_COEFFICIENT]
    effect = smooth_coefficient * smooth + detail_coefficient * detail
    if state[CYCLE_COUNT] > 1.0:
        limit = MAX_SHRINKAGE_SDS * sqrt(state[ERROR_VARIANCE])
        effect = min(max(effect, smooth + detail - limit), smooth + detail + limit)
    if offset != 0.0:  # interpolate with the minmod slope, which is 0 at a step or a spike
        value = state[get_slot_offset(slot)]
        left = value - state[get_slot_offset((slot - 1) % slot_count)]
        right = state[get_slot_offset((slot + 1) % slot_count)] - value
        if left * right > 0.0:
            effect += smooth_coefficient * offset * (left if abs(left) < abs(right) else right)
    slot_variance = state[ERROR_VARIANCE] / min(state[CYCLE_COUNT] + 1.0, 2.0 * window)
    smooth_share = 0.7 / (get_radius(slot_count) + 1.0)  # of a slot's noise, in the triangular average
    retained_share = (
        smooth_share * smooth_coefficient * smooth_coefficient
        + (1.0 - smooth_share) * detail_coefficient * detail_coefficient
    )
    return effect - smooth_coefficient * state[ANCHOR], slot_variance * retained_share


def anchor_profile(state: StateVector, position: float, step: float) -> None:
    """Measure the effect from its smooth part at `position`, so that a cycle that starts there causes no jump."""
    state[ANCHOR] = _split_slot(state, _locate_visit(state, position, step)[0] % int(state[SLOT_COUNT]))[0]


def get_explained_variance(state: StateVector) -> float:
    """Return the variance that the profile has explained, as a multiple of its error variance."""
    if state[CYCLE_COUNT] == 0.0:
        return 0.0
    explained = state[SMOOTH_COEFFICIENT] * state[SMOOTH_RESIDUAL]
    explained += state[DETAIL_COEFFICIENT] * state[DETAIL_RESIDUAL]
    count = min(state[VISIT_COUNT], _get_coefficient_window(state))
    ratio: float = explained / count / max(state[ERROR_VARIANCE], 1e-300)
    return ratio


def _get_coefficient_window(state: StateVector) -> float:
    filled_count: float = state[FILLED_COUNT]
    return max(COEFFICIENT_WINDOW_CYCLES * filled_count, 2.0 * MIN_WINDOW_VISITS)


def update_profile(
    state: StateVector,
    position: float,
    step: float,
    value: float,
    winsorized_value: float,
    weight: float,
    min_sd: float,
    window: float,
) -> None:
    """Add an observation to its visit, and close the visit if the next event is due in another slot.

    Args:
        state: The profile.
        position: The observation's place on the axis of the cycle: local seconds, or an event index.
        step: The typical distance between observations on that axis.
        value: The observation.
        winsorized_value: The observation as it fills an empty slot, where no earlier visit can confirm it.
        weight: Its weight within the visit.
        min_sd: The floor of the error sd in the test for outliers.
        window: The number of visits that a slot averages.
    """
    index = _locate_visit(state, position, step)[0]
    if state[VISIT_COUNT] == 0.0 and state[VISIT_WEIGHT] == 0.0:
        if _locate_visit(state, position - step, step)[0] == index:
            return  # a part of a visit would misstate its slot, and the first cycle's trend
        state[START] = position
    elif state[VISIT_WEIGHT] > 0.0 and index != state[VISIT_INDEX]:
        if index < state[VISIT_INDEX]:
            return
        _close_visit(state, min_sd, window)
    state[VISIT_INDEX] = float(index)
    state[VISIT_WEIGHT] += weight
    share = weight / state[VISIT_WEIGHT]
    state[VISIT_MEAN] = (1.0 - share) * state[VISIT_MEAN] + share * value
    state[VISIT_WINSORIZED_MEAN] = (1.0 - share) * state[VISIT_WINSORIZED_MEAN] + share * winsorized_value
    if _locate_visit(state, position + step, step)[0] != index:
        _close_visit(state, min_sd, window)
    if state[FILLED_COUNT] > 0.0 and position + 1.5 * step - state[START] >= state[PERIOD]:
        if state[CYCLE_COUNT] == 0.0:
            close_first_cycle(state)
            solve_coefficients(state)
        state[CYCLE_COUNT] = max(float(floor(state[VISIT_COUNT] / state[FILLED_COUNT])), 1.0)


def _close_visit(state: StateVector, min_sd: float, window: float) -> None:
    slot = int(state[VISIT_INDEX]) % int(state[SLOT_COUNT])
    previous = state[get_slot_offset(slot)]
    state[VISIT_WEIGHT] = 0.0
    state[VISIT_COUNT] += 1.0
    if state[FILLED_COUNT] == 0.0:
        state[BASELINE] = state[VISIT_WINSORIZED_MEAN]
    if previous != 0.0:
        value = previous + _learn_visit(state, slot, min_sd, window)
        solve_coefficients(state)
    else:
        value = state[VISIT_WINSORIZED_MEAN] - state[BASELINE]
        if state[CYCLE_COUNT] > 0.0:  # the neighbours say what is plausible
            smooth, limit = (
                _split_slot(state, slot)[0],
                OUTLIER_SDS * max(sqrt(state[ERROR_VARIANCE]), min_sd),
            )
            value = min(max(value, smooth - limit), smooth + limit) + state[SLOT_SUM] / state[FILLED_COUNT]
        state[FILLED_COUNT] += 1.0
    state[get_slot_offset(slot)] = value if value != 0.0 else SMALLEST_SLOT
    state[SLOT_SUM] += value - previous
    if state[BASELINE_SHIFT] != 0.0 and state[VISIT_COUNT] >= 2.0 * state[FILLED_COUNT]:
        remove_trend(state, slot, state[BASELINE_SHIFT])
        state[BASELINE_SHIFT] = 0.0


def _learn_visit(state: StateVector, slot: int, min_sd: float, window: float) -> float:
    """Update the baseline, the error variance and the coefficients from a visit, and return the slot's change."""
    filled_count = state[FILLED_COUNT]
    smooth, detail = _split_slot(state, slot)
    state[BASELINE] += state[BASELINE_SLOPE]
    residual = state[VISIT_MEAN] - state[BASELINE]
    error = residual - smooth - detail
    limit = OUTLIER_SDS * max(sqrt(state[ERROR_VARIANCE]), min_sd)
    clipped_error, code = min(max(error, -limit), limit), 0
    if limit < abs(error) <= SPIKE_TOLERANCE * abs(detail) and state[CYCLE_COUNT] > 1.0:
        swap_outlier_code(state, slot, 0)
        return _recenter_profile(state, error / min(state[CYCLE_COUNT], window))
    if clipped_error == error or limit == 0.0:
        _shorten_run(state)
        _update_cross_products(state, smooth, detail, residual)
    else:
        side = 1.0 if error > 0.0 else -1.0
        state[OUTLIER_RUN] = max(side * state[OUTLIER_RUN], 0.0) * side + side
        if abs(state[OUTLIER_RUN]) >= max(LEVEL_SHIFT_SHARE * filled_count, MAX_ISOLATED_RUN):
            state[BASELINE] += error
            state[OUTLIER_RUN] = 0.0
            clear_outlier_codes(state)
            return 0.0
        magnitude = min((log(abs(error)) - log(limit)) / LOG_CODE_RATIO, 29.0)
        code = (33 if error > 0.0 else 1) + int(magnitude)
    # A step of the level must change neither the slots nor their variance.
    may_be_step = code > 0 and abs(state[OUTLIER_RUN]) > MAX_ISOLATED_RUN
    error_count = min(
        state[VISIT_COUNT] - filled_count, max(VARIANCE_WINDOW_CYCLES * filled_count, MIN_WINDOW_VISITS)
    )
    if not may_be_step:
        state[ERROR_VARIANCE] += (clipped_error * clipped_error - state[ERROR_VARIANCE]) / (error_count + 1.0)

    visit_number = max(floor((state[VISIT_COUNT] - 1.0) / filled_count) + 1.0, 2.0)
    previous_code = swap_outlier_code(state, slot, code)
    is_repeated = previous_code > 0 and abs(code - previous_code) <= 1
    refutes_first_visit = visit_number == 2.0 and abs(residual) < 0.5 * abs(smooth + detail)
    if code > 0 and (is_repeated or (refutes_first_visit and not may_be_step)):
        _shorten_run(state)
        swap_outlier_code(state, slot, 0)
        return _recenter_profile(state, error)
    if may_be_step:
        return 0.0
    if code > 0:
        clipped_error *= 0.5
    gain = min(BASELINE_GAIN_PER_CYCLE / filled_count, MAX_BASELINE_GAIN)
    if visit_number == 2.0:  # the baseline moves by the mean difference from the first cycle
        gain = 1.0 / (state[VISIT_COUNT] - filled_count + 1.0)
        state[BASELINE_SHIFT] += gain * clipped_error
    elif state[BASELINE_SLOPE] != 0.0:
        state[BASELINE_SLOPE] += SLOPE_GAIN * gain * gain * clipped_error
    state[BASELINE] += gain * clipped_error
    change: float = (1.0 - gain) * clipped_error / min(visit_number, window)
    return change


def _recenter_profile(state: StateVector, change: float) -> float:
    """Offset what a large `change` of one slot does to the mean, so that no other effect moves. Return `change`."""
    state[BASELINE] += change / state[FILLED_COUNT]
    state[ANCHOR] -= change / state[FILLED_COUNT]
    return change


def _shorten_run(state: StateVector) -> None:
    state[OUTLIER_RUN] -= min(max(state[OUTLIER_RUN], -MAX_ISOLATED_RUN), MAX_ISOLATED_RUN)


def _update_cross_products(state: StateVector, smooth: float, detail: float, residual: float) -> None:
    discount = 1.0 - 1.0 / _get_coefficient_window(state)
    state[SMOOTH_SMOOTH] = discount * state[SMOOTH_SMOOTH] + smooth * smooth
    state[SMOOTH_DETAIL] = discount * state[SMOOTH_DETAIL] + smooth * detail
    state[DETAIL_DETAIL] = discount * state[DETAIL_DETAIL] + detail * detail
    state[SMOOTH_RESIDUAL] = discount * state[SMOOTH_RESIDUAL] + smooth * residual
    state[DETAIL_RESIDUAL] = discount * state[DETAIL_RESIDUAL] + detail * residual
