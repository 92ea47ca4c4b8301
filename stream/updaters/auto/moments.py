"""What the mean model passes to the noise model."""

from stream.core.frozen import Frozen


class ForecastMoments(Frozen):
    """The forecast of the value per unit (trial or exposure) at one time, for a typical number of units."""

    time: float
    steps: float
    """The horizon, from the latest update."""

    seasonal: float
    seasonal_variance: float
    spread: float
    """The noise sd at this time of day and week, relative to the typical one."""

    center: float
    variance: float
    one_step_variance: float
    filter_variance: float
    """The variance according to the filters alone."""

    signal_share: float
    """The share of the variance that is not noise."""

    robust_variance: float
    """The squared scale of heavy-tailed errors at this horizon."""

    long_horizon_share: float
    """How far `variance` and `robust_variance` have been calibrated at this horizon, from 0 to 1."""

    zero_probability: float


class NoiseContext(Frozen):
    """What the noise components need to know about one event and the key's history, besides the moments."""

    units: float
    """The event's trials or exposure, or 1."""

    typical_units: float
    noise_factor: float
    variance_factor: float
    """The variance of the noise, and of the whole forecast, for `units` relative to `typical_units`."""

    is_count: bool
    is_proportion: bool
    is_positive: bool
    """Whether the values are bounded below by 0, and not above."""

    count: float
    """The number of earlier observations."""

    previous: float
    min_variance: float
    is_seasonal_jump: bool
    """Whether the cycles predict a large change from the previous value."""
