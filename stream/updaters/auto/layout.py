"""The blocks of `auto`'s state vector. A new key's vector ends inside `cycles`."""

from stream.core.frozen import Frozen
from stream.core.schema import StateSchema
from stream.updaters.auto import (
    autoregression,
    clock,
    cycles,
    factors,
    filters,
    history,
    noise,
    stacking,
    zeros,
)
from stream.updaters.auto.moments import ForecastMoments


class Estimate(Frozen):
    """The expected value per unit at the current time, and its parts."""

    mean: float
    variance: float
    noise_variance: float
    slope: float
    deviation: float
    seasonal: float


SCHEMA = StateSchema(
    event_count=1,
    has_full_state=1,
    clock=clock.SCHEMA,
    history=history.SCHEMA,
    estimate=StateSchema.from_fields(Estimate),
    moments=StateSchema.from_fields(ForecastMoments),
    zeros=zeros.SCHEMA,
    noise=noise.SCHEMA,
    filters=filters.SCHEMA,
    cycles=cycles.SIZE,
    found_period=1,
    posterior_weights=filters.FILTER_COUNT,
    spread_factor=factors.SCHEMA,
    nonzero_factor=factors.SCHEMA,
    autoregression=autoregression.SCHEMA,
    stacking=stacking.SCHEMA,
)
EVENT_COUNT, HAS_FULL_STATE, CLOCK, HISTORY = SCHEMA.get_offsets(
    "event_count", "has_full_state", "clock", "history"
)
ESTIMATE, MOMENTS, ZEROS, NOISE = SCHEMA.get_offsets("estimate", "moments", "zeros", "noise")
FILTERS, CYCLES, AUTOREGRESSION, STACKING = SCHEMA.get_offsets(
    "filters", "cycles", "autoregression", "stacking"
)
SPREAD_FACTOR, NONZERO_FACTOR = SCHEMA.get_offsets("spread_factor", "nonzero_factor")

FOUND_PERIOD, POSTERIOR_WEIGHTS = SCHEMA.get_offsets("found_period", "posterior_weights")

COMPACT_SIZE, FULL_SIZE = CYCLES + cycles.COMPACT_SIZE, SCHEMA.size
COMPACT_EVENT_COUNT = 100.0
