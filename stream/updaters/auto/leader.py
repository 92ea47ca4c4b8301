"""The record's `leader`: a short description of the structure and the noise that `auto` favours."""

from stream.core.calendar import SECONDS_PER_WEEK
from stream.core.frozen import StateVector
from stream.updaters.auto import cycles, filters, history, noise
from stream.updaters.auto.layout import CYCLES, ESTIMATE, FILTERS, HISTORY, NOISE
from stream.updaters.auto.prediction import SMALL_COUNT, get_posterior_weights

LEADER_NAMES = (
    "level",
    "heavy-tailed level",
    "moving level",
    "trend",
    "autoregression",
    "volatile autoregression",
    "daily",
    "weekly",
    "yearly",
    "log level",
    "log moving level",
    "log autoregression",
    "log daily",
    "counts",
    "moving counts",
    "daily counts",
)

_LIGHT, _HEAVY, _LOG, _COUNT = range(4)
_NOISE_GROUPS = (_HEAVY, _LIGHT, _HEAVY, _HEAVY, _LOG, _LOG, _COUNT)
_DAILY, _WEEKLY, _YEARLY = range(filters.AUTOREGRESSIVE + 1, filters.AUTOREGRESSIVE + 4)
_NAMES_BY_STRUCTURE = (  # a row for each kind of filter and each cycle, and a column for each group of noise
    ("level", "heavy-tailed level", "log level", "counts"),
    ("moving level", "moving level", "log moving level", "moving counts"),
    ("trend", "trend", "trend", "moving counts"),
    ("autoregression", "volatile autoregression", "log autoregression", "moving counts"),
    ("daily", "daily", "log daily", "daily counts"),
    ("weekly",) * 4,
    ("yearly",) * 4,
)
_INDICES = tuple(tuple(map(LEADER_NAMES.index, row)) for row in _NAMES_BY_STRUCTURE)


def find_leader(state: StateVector, axis: cycles.CycleAxis) -> int:
    """Return an index into LEADER_NAMES. The cycle that `season` names counts as daily."""
    is_count = state[HISTORY + history.HAS_FRACTION] == 0.0
    weights, component = state[NOISE + noise.MEAN_WEIGHTS :], noise.LIGHT
    for index in range(noise.COMPONENT_COUNT):
        if weights[index] > weights[component] and (is_count or index != noise.COUNT):
            component = index
    if is_count and state[ESTIMATE] < SMALL_COUNT:
        component = noise.COUNT  # every component describes rare counts equally well
    period = cycles.get_leading_period(state[CYCLES:], axis)
    if period == 0.0:
        structure = filters.get_leading_kind(state[FILTERS:], get_posterior_weights(state))
    elif period == cycles.SECONDS_PER_YEAR:
        structure = _YEARLY
    else:
        structure = _WEEKLY if period == SECONDS_PER_WEEK else _DAILY
    return _INDICES[structure][_NOISE_GROUPS[component]]
