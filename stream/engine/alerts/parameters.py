"""The constants of `auto`'s alert policy that were fitted to labelled incidents."""

from math import sqrt

from stream.core.frozen import Frozen
from stream.distributions.numerics import ndtri

GAUSSIAN_EXCESS_RATE = 0.05
"""The fraction of Gaussian values beyond 2 standard deviations."""

REFERENCE_STEP_SECONDS = 300.0


class AdaptiveParameters(Frozen):
    """docs/alerts.md describes the method."""

    excess_sd: float = 2.0
    """The threshold above which peaks enter the tail model, in standard deviations."""

    tail_index: float = 0.225
    """The prior mean of a peak's log excess. No tail limit is below the one that this index gives."""

    warmup_event_count: float = 500.0
    """The warm-up lasts this many events, or for the time that they take five minutes apart if that is less."""

    extra_exceedance_count: float = 0.9
    """The exceedances that are tolerated beyond `alert_rate`, for events five minutes apart or with no time."""

    extreme_ratio: float = 1.2
    """A residual is a new extreme if it is this multiple of the extreme on its side."""

    extreme_rate_share: float = 0.01
    """A new extreme alerts only if its Gaussian tail probability is below this share of `alert_rate`."""

    short_span: float = 5.0
    long_span: float = 24.0
    """The spans of the moving averages, in events."""

    level_window: float = 200.0
    """The number of events that the baseline's level averages over."""

    frequent_rate_ratio: float = 20.0
    """Episodes are too frequent to be rare from this multiple of `alert_rate`."""

    def get_min_tail_sd(self, rate: float) -> float:
        """Return the prior's limit for `rate` exceedances per event, in standard deviations."""
        limit: float = self.excess_sd * (GAUSSIAN_EXCESS_RATE / rate) ** self.tail_index
        return limit

    def get_min_extreme_sd(self, rate: float) -> float:
        return -ndtri(self.extreme_rate_share * rate)

    def get_allowance(self, step_seconds: float) -> float:
        """Scale `extra_exceedance_count` to the step, since events that are further apart hold more incidents each."""
        ratio = step_seconds / REFERENCE_STEP_SECONDS
        return self.extra_exceedance_count * (sqrt(ratio) if ratio > 0.0 else 1.0)

    def get_warmup_weight(self, event_count: float, step_seconds: float) -> float:
        """Return 1 during the warm-up, and afterwards a value that falls towards 0."""
        ratio = step_seconds / REFERENCE_STEP_SECONDS
        share = self.warmup_event_count / (event_count * (ratio if ratio > 1.0 else 1.0))
        return min(share * share, 1.0)

    def get_frequent_count(self, expected_count: float, allowance: float) -> float:
        """Return the number of episodes that is frequent where `alert_rate` gives `expected_count`."""
        return self.frequent_rate_ratio * expected_count + 2.0 * (1.0 + allowance)
