"""The base class of count distributions: tails, quantiles and entropy from each subclass's mass function."""

from math import exp, expm1, inf, log, log1p, nan, sqrt
from typing import ClassVar

import numpy as np

from stream.core.distribution import Distribution
from stream.distributions.numerics import log_complement, log_or_minus_inf, ndtri
from stream.distributions.numerics.contingency_table import is_lesser_tail, tail_over_weight
from stream.distributions.numerics.summation import build_summation_rule

type FloatQuadruple = tuple[float, float, float, float]

INFINITE_CELL = 2.0**200
"""Represents an infinite cell of a 2x2 table. A power of two, so it scales exactly."""

_MAX_QUANTILE = 1e305
"""A quantile past this is reported as infinite."""

_MAX_RESOLVED_COUNT = 1e15
"""Above this count, neighbouring counts have equal tails to rounding error, so any of them is a valid quantile."""

_TIE_TOLERANCE = 1e-12
"""Tails this close, relatively, are equal: rounding must not decide whether a cdf of 1/2 reaches 0.5."""

_RECURRENCE_STEP_LIMIT = 24.0
"""This many steps of the mass recurrence cost about as much as one direct evaluation of a tail."""

_MIN_SUMMED_TAIL = 1e-3
"""A smaller tail would cancel when it is computed as the complement of a sum of masses."""


class CountDistribution(Distribution):
    """A distribution on 0, 1, ..., `max_count`. The methods that a subclass defines may assume it is proper."""

    discrete: ClassVar[bool] = True

    # Subclasses define these, and `proper`, `mean`, `variance`, `mode` and sampling.

    @property
    def max_count(self) -> float:
        """The end of the support."""
        return inf

    def log_mass(self, k: float) -> float:
        """log P(X = k), for an integer k in the support."""
        raise NotImplementedError

    def get_tail_table(self, k: float) -> FloatQuadruple:
        """The 2x2 table whose tail (see `numerics.contingency_table`) is P(X > k), for 0 <= k < `max_count`."""
        raise NotImplementedError

    def get_mass_ratios(self, k: float) -> tuple[float, float]:
        """The weight of `get_tail_table(k)` over the mass at k, and over the mass at k + 1."""
        raise NotImplementedError

    def cumulants(self) -> FloatQuadruple:
        """The mean, the variance, and the next two cumulants over the variance.

        They only guide the search for a quantile. Where they diverge, the last two are infinite and the
        first two are a rough centre and squared width.
        """
        raise NotImplementedError

    # Derived methods.

    def log_density(self, x: float) -> float:
        if not self.proper or x != x:
            return nan
        return self.log_mass(x + 0.0) if 0.0 <= x <= self.max_count and x % 1.0 == 0.0 else -inf

    def log_tails(self, x: float) -> tuple[float, float]:
        if not self.proper or x != x:
            return nan, nan
        if x < 0.0:
            return -inf, 0.0
        if x > self.max_count or x == inf:
            return 0.0, -inf
        k = x // 1.0
        if 0.0 < x <= 1.5 * _RECURRENCE_STEP_LIMIT and x < self.max_count:
            below, mass = _sum_masses(self, k)
            if 0.0 < below < 1.0 - _MIN_SUMMED_TAIL - mass:
                return log(below + mass), log1p(-below if x == k else -below - mass)
        log_mass = self.log_mass(k)
        if x == 0.0:
            return log_mass, 0.0
        if x == self.max_count:
            return 0.0, log_mass
        upward, ratio = _evaluate_lesser_tail(self, k)
        if upward:
            log_lower = _log_other_tail(log_mass, ratio)
            if x == k:
                return log_lower, min(log_mass + log1p(ratio), 0.0)
            return log_lower, log_mass + log_or_minus_inf(ratio)
        log_lower = min(log_mass + log1p(ratio), 0.0)
        if x == k:
            return log_lower, _log_other_tail(log_mass, ratio)
        return log_lower, log_complement(log_lower)

    def quantile(self, p: float) -> float:
        if not (self.proper and 0.0 <= p <= 1.0):
            return nan
        if p == 0.0 or p == 1.0:
            return self.max_count if p == 1.0 else 0.0
        # A cdf within half a unit in the last place of p rounds to p.
        return _find_quantiles(self, min(p, 1.0 - p + 2.0**-54), p <= 0.5, p > 0.5)[0 if p <= 0.5 else 1]

    def bounds(self, tail: float) -> tuple[float, float]:
        if self.proper and 0.0 < tail <= 0.5:
            return _find_quantiles(self, tail, True, True)
        return self.quantile(tail), self.quantile(1.0 - tail)

    @property
    def entropy(self) -> float:
        if not self.proper:
            return nan
        # Between these edges the mass is smooth: none spans a doubling of the distance to either end, or
        # much more than a standard deviation's worth of probability.
        quantiles = [k for z in range(11) for k in self.bounds(0.5 * exp(-0.5 * z * (z + 1.0)))]
        first, last = min(min(quantiles), _MAX_QUANTILE), min(max(quantiles), _MAX_QUANTILE)
        powers_of_two = 2.0 ** np.arange(1013)
        edges = np.concatenate([quantiles, powers_of_two, self.max_count - powers_of_two, [0.0, inf]])
        counts, weights = build_summation_rule(
            np.unique(edges.clip(max(first - 8.0, 0.0), min(last + 8.0, self.max_count) + 1.0))
        )
        log_masses = np.array([self.log_mass(k) for k in counts.tolist()])
        log_masses[log_masses == -inf] = 0.0  # an impossible count adds nothing
        entropy = 0.0 - float((np.sign(weights) * np.exp(log_masses + np.log(abs(weights)))) @ log_masses)
        if last == _MAX_QUANTILE:  # the remainder is a power law, whose index follows from tail / mass
            log_mass, log_tail = self.log_mass(last), self.log_tails(last)[1]
            entropy += exp(log_tail) * (1.0 - log_mass + exp(log_tail - log_mass - log(last)))
        return entropy


def _sum_masses(distribution: CountDistribution, k: float) -> tuple[float, float]:
    """P(X < k) and P(X = k), by the mass recurrence from zero. Both are 0 if the first mass is out of range."""
    log_first = distribution.log_mass(0.0)
    if log_first < -400.0:
        return 0.0, 0.0
    below, mass, count = 0.0, exp(log_first), 0.0
    while count < k:
        up, down = distribution.get_mass_ratios(count)
        below += mass
        mass *= up / down
        count += 1.0
    return below, mass


def _evaluate_lesser_tail(distribution: CountDistribution, k: float) -> tuple[bool, float]:
    """Whether the lesser tail at k is the upper one, and its probability without k over the mass at k."""
    if k == distribution.max_count:
        return True, 0.0
    a, b, c, d = distribution.get_tail_table(k)
    if is_lesser_tail(a, b, c, d):
        return True, distribution.get_mass_ratios(k)[0] * tail_over_weight(a, b, c, d)
    if k == 0.0:
        return False, 0.0
    a, b, c, d = distribution.get_tail_table(k - 1.0)
    return False, distribution.get_mass_ratios(k - 1.0)[1] * tail_over_weight(b, a, d, c)


def _log_other_tail(log_mass: float, ratio: float) -> float:
    """log(1 - ratio * mass), which is never less than the log of the mass itself."""
    underflows = log_mass < -700.0 and ratio > 1.0  # in a heavy tail the mass underflows first
    probability = exp(log_mass + log(ratio)) if underflows else exp(log_mass) * ratio
    return log1p(-probability) if probability < 1.0 else log_mass


def _find_quantiles(
    distribution: CountDistribution, tail: float, lower: bool, upper: bool
) -> tuple[float, float]:
    """The first count with P(X <= k) >= tail, and the first with P(X > k) <= tail, each only if its flag is set."""
    if distribution.max_count == 1.0:
        one, zero = distribution.get_mass_ratios(0.0)  # in proportion to the two masses
        level = tail * (one + zero)
        return 0.0 if zero >= level * (1.0 - _TIE_TOLERANCE) else 1.0, 0.0 if one <= level * (
            1.0 + _TIE_TOLERANCE
        ) else 1.0
    mean, variance, third, fourth = distribution.cumulants()
    if not variance > 0.0:
        return float(mean), float(mean)
    low = high = nan
    if variance < _RECURRENCE_STEP_LIMIT * _RECURRENCE_STEP_LIMIT and tail > _MIN_SUMMED_TAIL:
        if mean < 1.5 * _RECURRENCE_STEP_LIMIT and 2.0 * mean <= distribution.max_count:
            low, high = _accumulate_from_end(distribution, tail, 0.0, 1.0)
        elif (
            distribution.max_count - mean < 1.5 * _RECURRENCE_STEP_LIMIT
            and distribution.max_count < _MAX_RESOLVED_COUNT
        ):
            high, low = _accumulate_from_end(distribution, tail, distribution.max_count, -1.0)
        if low == low and high == high:
            return low, high
    z, sd = -ndtri(tail), sqrt(variance)
    centre, half_width, error_bound = _cornish_fisher(mean, sd, third, fourth, z)
    if lower and low != low:
        low = _round_up_if_certain(centre - half_width, error_bound, distribution.max_count)
        if low != low:
            low = _search_quantile(
                distribution,
                tail,
                False,
                _estimate_quantile(distribution.max_count, centre - half_width, mean, sd, third, -z),
            )
    if upper and high != high:
        high = _round_up_if_certain(centre + half_width, error_bound, distribution.max_count)
        if high != high:
            high = _search_quantile(
                distribution,
                tail,
                True,
                _estimate_quantile(distribution.max_count, centre + half_width, mean, sd, third, z),
            )
    return low, high


def _accumulate_from_end(
    distribution: CountDistribution, tail: float, start: float, step: float
) -> tuple[float, float]:
    """The nearer quantile and the farther, by summing masses from one end. One too far away is NaN."""
    total = mass = exp(distribution.log_mass(start))
    first_level = tail * (1.0 - step * _TIE_TOLERANCE)
    second_level = 1.0 - tail - step * (tail * _TIE_TOLERANCE + 1e-14)
    k = first_quantile = start
    index_shift = min(step, 0.0)
    for _ in range(int(min(distribution.max_count, 5.0 * _RECURRENCE_STEP_LIMIT))):
        if total >= second_level:
            break
        up, down = distribution.get_mass_ratios(k + index_shift)
        mass *= down / up if index_shift else up / down
        k += step
        if total < first_level:
            first_quantile = k
        total += mass
    return first_quantile if total >= first_level else nan, k if total >= second_level else nan


def _cornish_fisher(
    mean: float, sd: float, third: float, fourth: float, z: float
) -> tuple[float, float, float]:
    """The centre and half-width of the counts at scores -z and z on the smoothed cdf, and an error bound.

    The bound follows the first omitted term, and is twice the largest error found over random parameters.
    All are NaN where the series does not converge.
    """
    inverse_sd = 1.0 / sd
    skew, kurtosis, square = third * inverse_sd, fourth * inverse_sd * inverse_sd, z * z
    expansion_size = max(skew * skew, abs(kurtosis), inverse_sd * inverse_sd)
    if not expansion_size * (4.0 + square) < 1.0:
        return nan, nan, nan
    centre = mean - 0.5 + third * (square - 1.0) / 6.0
    scale_correction = (kurtosis * (square - 3.0) - inverse_sd * inverse_sd) / 24.0 - skew * skew * (
        2.0 * square - 5.0
    ) / 36.0
    error_bound = (
        sd * expansion_size * sqrt(expansion_size) * (0.5 + square * (0.1 + 0.04 * square))
        + 1e-15 * mean
        + 1e-11 * sd
    )
    return centre, sd * z * (1.0 + scale_correction), error_bound


def _round_up_if_certain(estimate: float, error_bound: float, max_count: float) -> float:
    """The estimate rounded up, or NaN if an error of `error_bound` could change that."""
    k = 0.0 - (error_bound - estimate) // 1.0
    return k if estimate + error_bound <= k and 0.0 <= k <= max_count else nan


def _estimate_quantile(
    max_count: float, estimate: float, mean: float, sd: float, third: float, z: float
) -> float:
    """A count to start from: the estimate if there is one, or else Wilson and Hilferty's for a matching gamma."""
    if estimate != estimate:
        skew = third / sd
        if z < 0.0 or skew == inf:  # a more skewed gamma would not reach the end of the support
            skew = min(skew, 2.0 * sd / mean)
        elif mean < max_count:
            skew = max(skew, -2.0 * sd / (max_count - mean))
        shift = z - skew / 6.0
        curvature = skew * shift / 6.0
        estimate = mean - 0.5 + sd * shift * (1.0 + curvature * (1.0 + curvature / 3.0))
    return min(estimate + 1.0, max_count, _MAX_QUANTILE) // 1.0 if estimate > 0.0 else 0.0


def _search_quantile(distribution: CountDistribution, tail: float, upper: bool, k: float) -> float:
    """The first count with P(X > k) <= tail if `upper`, or else with P(X <= k) >= tail.

    Halley's method runs on the log of the tail against the log odds of the count, which is close to a
    straight line however heavy the tail. It stops when its error can no longer change the count, or when
    the mass recurrence can reach the count.
    """
    max_count, log_target, sign = distribution.max_count, log(tail), -1.0 if upper else 1.0
    lower_bound, upper_bound, iteration_count = (
        -1.0,
        max_count,
        0,
    )  # the answer is above `lower_bound` and no more than `upper_bound`
    while True:
        log_tail, ratio = _evaluate_tail(distribution, k, upper)
        residual = sign * (log_target - log_tail) - min(_TIE_TOLERANCE, 1e-3 / (1.0 + ratio))
        target, error_bound = _take_halley_step(distribution, k, residual, ratio, sign)
        quantile = _round_up_if_certain(target, error_bound, max_count)
        if (
            quantile != quantile
            and abs(target - k) < _RECURRENCE_STEP_LIMIT
            and abs(residual) < 2.0
            and k < _MAX_RESOLVED_COUNT
        ):
            quantile = _step_to_quantile(distribution, k, sign * expm1(sign * residual) * ratio)
        if quantile == quantile:
            return quantile
        lower_bound, upper_bound = (k, upper_bound) if residual > 0.0 else (lower_bound, k)
        if lower_bound >= _MAX_QUANTILE:
            return inf
        if upper_bound - lower_bound <= max(1.0, 5e-16 * lower_bound):
            return upper_bound
        iteration_count += 1
        if iteration_count > 8 and iteration_count % 2 == 0:  # periodic bisection bounds the iteration count
            target = nan
        k = _clamp_to_bracket(target, lower_bound, min(upper_bound, 2.0 * _MAX_QUANTILE))


def _evaluate_tail(distribution: CountDistribution, k: float, upper: bool) -> tuple[float, float]:
    """The log of P(X > k) if `upper`, or else of P(X <= k), and that probability over the mass at k."""
    log_mass = distribution.log_mass(k)
    upward, ratio = _evaluate_lesser_tail(distribution, k)
    if not upward:
        ratio += 1.0
    if upward == upper:
        return log_mass + log_or_minus_inf(ratio), ratio
    log_tail = _log_other_tail(log_mass, ratio)
    return log_tail, exp(min(log_tail - log_mass, 709.0))


def _take_halley_step(
    distribution: CountDistribution, k: float, residual: float, ratio: float, sign: float
) -> tuple[float, float]:
    """Where the log of the smoothed tail is `residual` away from its value at k, and an error bound."""
    left, right = k + 1.0, distribution.max_count - k + 0.5
    log_odds_slope, step, error_bound = 1.0 / left + 1.0 / right, residual * ratio, inf
    if k < distribution.max_count and ratio > 1.0:
        up, down = distribution.get_mass_ratios(k)
        slope = (up - down) / (0.5 * up + 0.5 * down)  # of the log of the mass
        curvature = 0.5 * step * (slope + 1.0 / left - 1.0 / right - sign / ratio) + 0.5 * slope
        if abs(curvature) < 0.5:
            step /= 1.0 + curvature
            change = (abs(step) + 2.0) * (abs(slope) + log_odds_slope + 1.0 / ratio)
            if change < 0.1:  # the second term is for rounding in the slope
                error_bound = abs(step) * (change * change + min(change, 4e-16 * abs(step)))
    # The move is along the log odds. Written as a difference, it stays accurate when k is large.
    growth = expm1(min(step * log_odds_slope, 700.0))
    fraction, complement = left / (left + right), 1.0 / (1.0 + left / right)
    target = min(k + left * (complement * growth / max(1.0 + fraction * growth, complement)), _MAX_QUANTILE)
    if k >= _MAX_RESOLVED_COUNT:
        return target, 0.0 if error_bound < 1e-15 * k else inf
    return target, error_bound + 2e-16 * k


def _clamp_to_bracket(target: float, lower_bound: float, upper_bound: float) -> float:
    """A count strictly between the two: `target` if it is, or else their geometric mean."""
    if not lower_bound - 1.0 < target < upper_bound + 1.0:
        target = sqrt(lower_bound + 2.0) * sqrt(upper_bound + 2.0) - 2.0
    first, last = lower_bound + max(1.0, 2e-16 * lower_bound), upper_bound - max(1.0, 2e-16 * upper_bound)
    return max(min(target + 1.0, last), first) // 1.0


def _step_to_quantile(distribution: CountDistribution, k: float, residual: float) -> float:
    """The first count whose cdf exceeds that at k by `residual` masses of k, or NaN if it is too far away."""
    mass = 1.0
    for _ in range(2 * int(_RECURRENCE_STEP_LIMIT)):
        if residual > 0.0:
            if k == distribution.max_count:
                return k
            up, down = distribution.get_mass_ratios(k)
            mass *= up / down
            k, residual = k + 1.0, residual - mass
            if residual <= 0.0:
                return k
        else:
            residual += mass
            if residual > 0.0 or k == 0.0:
                return k
            k -= 1.0
            up, down = distribution.get_mass_ratios(k)
            mass *= down / up
    return nan
