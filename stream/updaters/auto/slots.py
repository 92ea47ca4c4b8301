"""The layout of a seasonal profile: its header, its slots and their outlier codes. A slot of exactly 0 is empty."""

from stream.core.frozen import StateVector
from stream.core.schema import StateSchema

HEADER_SCHEMA = StateSchema(
    period=1,
    slot_count=1,
    start=1,
    cycle_count=1,
    visit_index=1,
    visit_weight=1,
    visit_mean=1,
    visit_winsorized_mean=1,
    visit_count=1,
    filled_count=1,
    slot_sum=1,
    baseline=1,
    baseline_slope=1,
    baseline_shift=1,
    error_variance=1,
    outlier_run=1,
    anchor=1,
    smooth_coefficient=1,
    detail_coefficient=1,
    cross_products=5,
)
PERIOD, SLOT_COUNT, START, CYCLE_COUNT = HEADER_SCHEMA.get_offsets(
    "period", "slot_count", "start", "cycle_count"
)
VISIT_INDEX, VISIT_WEIGHT, VISIT_MEAN, VISIT_WINSORIZED_MEAN = HEADER_SCHEMA.get_offsets(
    "visit_index", "visit_weight", "visit_mean", "visit_winsorized_mean"
)
VISIT_COUNT, FILLED_COUNT, SLOT_SUM = HEADER_SCHEMA.get_offsets("visit_count", "filled_count", "slot_sum")
BASELINE, BASELINE_SLOPE, BASELINE_SHIFT = HEADER_SCHEMA.get_offsets(
    "baseline", "baseline_slope", "baseline_shift"
)
ERROR_VARIANCE, OUTLIER_RUN, CROSS_PRODUCTS = HEADER_SCHEMA.get_offsets(
    "error_variance", "outlier_run", "cross_products"
)
ANCHOR, SMOOTH_COEFFICIENT, DETAIL_COEFFICIENT = HEADER_SCHEMA.get_offsets(
    "anchor", "smooth_coefficient", "detail_coefficient"
)
SMOOTH_SMOOTH, SMOOTH_DETAIL, DETAIL_DETAIL, SMOOTH_RESIDUAL, DETAIL_RESIDUAL = range(
    CROSS_PRODUCTS, CROSS_PRODUCTS + 5
)
HEADER_SIZE = HEADER_SCHEMA.size

GROUP_SLOT_COUNT, CODE_BITS = 8, 6
"""After the header, each group of slots follows one float that packs the slots' outlier codes."""

CODE_MASK = (1 << CODE_BITS) - 1
SMALLEST_SLOT = 5e-324


def get_profile_size(slot_count: int) -> int:
    """Return the number of floats in a profile of `slot_count` slots."""
    return HEADER_SIZE + slot_count + (slot_count + GROUP_SLOT_COUNT - 1) // GROUP_SLOT_COUNT


def get_slot_offset(slot: int) -> int:
    return HEADER_SIZE + 1 + slot + slot // GROUP_SLOT_COUNT


def swap_outlier_code(state: StateVector, slot: int, code: int) -> int:
    """Store the slot's outlier code, and return the previous one. 0 means that the visit was no outlier."""
    offset = HEADER_SIZE + slot // GROUP_SLOT_COUNT * (GROUP_SLOT_COUNT + 1)
    shift, codes = slot % GROUP_SLOT_COUNT * CODE_BITS, int(state[offset])
    previous = codes >> shift & CODE_MASK
    state[offset] = float(codes + ((code - previous) << shift))
    return previous


def clear_outlier_codes(state: StateVector) -> None:
    for offset in range(HEADER_SIZE, get_profile_size(int(state[SLOT_COUNT])), GROUP_SLOT_COUNT + 1):
        state[offset] = 0.0


def get_radius(slot_count: int) -> int:
    return max(slot_count // 48, 1)


def move_slot(state: StateVector, slot: int, change: float) -> None:
    """Add `change` to a slot unless it is empty."""
    offset = get_slot_offset(slot)
    if state[offset] != 0.0:
        value = state[offset] + change
        state[offset] = value if value != 0.0 else SMALLEST_SLOT
        state[SLOT_SUM] += change


def remove_trend(state: StateVector, latest_slot: int, shift: float) -> None:
    """Subtract from the slots a ramp that rises by `shift` per cycle, and move the baseline to its end."""
    slot_count = int(state[SLOT_COUNT])
    for age in range(slot_count):
        move_slot(state, (latest_slot - age) % slot_count, shift * ((age + 0.5) / slot_count - 0.5))
    state[BASELINE] += 0.5 * shift
