"""The total probability of the vectors of counts that are no more likely than a given one.

The functions take a distribution of counts with a fixed total, in the form of independent counts conditioned
on their sum: `stream.distributions.multinomial.CountVectorDistribution`.
"""

from math import exp, floor, inf, log, sqrt
from typing import Any

from stream.core.frozen import Frozen
from stream.distributions.numerics import log_beta, log_complement, normal_log_tails
from stream.distributions.numerics.vector_ops import zeros

MAX_ENUMERATED_OUTCOMES = 20_000
"""Up to this many possible vectors are summed one by one. More take a saddlepoint approximation."""

TIE_TOLERANCE = 1e-8
"""Log masses this close count as equal."""

LOG_NEGLIGIBLE_RATIO = -40.0
"""The log of a relative term that is too small to change a sum."""


def ranked_log_tails(distribution: Any, outcome: Any, log_mass: float) -> tuple[float, float]:
    """log P(at least as likely) and log P(no more likely) for an outcome with this log mass."""
    size, trials = distribution.size, distribution.trials
    log_outcomes = -log_beta(trials + 1.0, float(size)) - log(trials + size)
    if log_outcomes <= log(MAX_ENUMERATED_OUTCOMES):
        return _enumerate_log_tails(distribution, outcome, log_mass)
    log_tail = saddlepoint_log_tail(distribution, log_mass + distribution.total_log_mass())
    # The tail holds this outcome at least, and at most every outcome at this one's mass.
    log_upper = min(max(log_tail, log_mass), log_mass + log_outcomes, 0.0)
    return max(log_complement(log_upper), log_mass), log_upper


def _enumerate_log_tails(distribution: Any, outcome: Any, log_mass: float) -> tuple[float, float]:
    trials = int(distribution.trials)
    stride, terms = trials + 1, zeros(distribution.size * (trials + 1))
    size, base_log_ratio = 0, 0.0
    for index in range(
        distribution.size
    ):  # a row of terms, less the first, for each count that can be above zero
        log_ratios = distribution.compute_log_mass_ratios(index)
        if log_ratios[0] > -inf:
            offset = size * stride
            for count in range(trials):
                terms[offset + count + 1] = terms[offset + count] + log_ratios[count]
            base_log_ratio -= terms[offset + int(outcome[index])]
            size += 1
    if size == 1:
        return 0.0, 0.0
    # The first two counts share counts[0], and counts[i] is count i + 1. `first` is the first above zero.
    counts = [0] * (size - 1)
    counts[0], first, less_likely, more_likely = trials, 0, 0.0, 0.0
    while True:
        end = stride + counts[0]
        for count in range(counts[0] + 1):
            log_ratio = (
                base_log_ratio + terms[count] + terms[end - count]
            )  # this vector's log mass less the outcome's
            if log_ratio >= -TIE_TOLERANCE:
                more_likely += exp(log_ratio + log_mass)
            if LOG_NEGLIGIBLE_RATIO < log_ratio <= TIE_TOLERANCE:
                less_likely += exp(log_ratio)
        if first == size - 2:
            log_more_likely = log(more_likely) if more_likely > 0.0 else log_mass
            return min(0.0, log_more_likely), min(0.0, log_mass + log(max(less_likely, 1.0)))
        # The next vector passes one trial from `first` to its neighbour, and the rest back to the start.
        moved, neighbour = counts[first], (first + 2) * stride + counts[first + 1]
        base_log_ratio += (
            terms[neighbour + 1] - terms[neighbour] - (terms[(first + 1) * stride + moved] if first else 0.0)
        )
        counts[first] = 0
        counts[first + 1] += 1
        counts[0] = moved - 1
        first = 0 if moved > 1 else first + 1


class SummationGrid(Frozen):
    """Nodes for summing over each count in turn: its distance from the mean, its term and its log width."""

    ends: list[int]
    offsets: list[float]
    terms: list[float]
    log_widths: list[float]


class CumulantFunction(Frozen):
    """The cumulant function of the score and the total, less their observed values, with two derivatives.

    `power` multiplies each term, and `slope` each count.
    """

    power: float
    slope: float
    value: float
    d_power: float
    d_slope: float
    d2_power: float
    d2_power_slope: float
    d2_slope: float

    @property
    def determinant(self) -> float:
        return self.d2_power * self.d2_slope - self.d2_power_slope * self.d2_power_slope


def saddlepoint_log_tail(distribution: Any, score: float) -> float:
    """Skovgaard's approximation to log P(sum of terms <= score), given the total."""
    grid = build_grid(distribution)
    centre = _minimize_cumulant_function(
        grid, score, _evaluate_cumulant_function(grid, score, 1.0, 0.0), False
    )
    if not centre.determinant > 1e-12 * centre.d2_power * centre.d2_slope:
        return 0.0  # every outcome is as likely as every other
    sd = sqrt(centre.determinant / centre.d2_slope)
    if abs(centre.d_power) < 0.003 * sd:  # the formula is 0/0 at the mean
        score += centre.d_power + 0.003 * sd
        centre = _evaluate_cumulant_function(grid, score, 1.0, centre.slope)
    start = centre
    if centre.d_power > 0.0:  # the minimum under a normal approximation
        guess = _evaluate_cumulant_function(grid, score, 1.0 / (1.0 + centre.d_power / (sd * sd)), 0.0)
        start = guess if guess.value < centre.value else centre
    saddle = _minimize_cumulant_function(grid, score, start, True)
    root = sqrt(2.0 * max(centre.value - saddle.value, 1e-12))
    standardised = abs(saddle.power - 1.0) * sqrt(max(saddle.determinant, 0.0) / centre.d2_slope)
    # The curvature vanishes at the boundary of the support, so the correction is clipped.
    correction = min(max(log(max(standardised / root, 1e-300)) / root, -1.0), 1.0)
    return normal_log_tails((root + correction) * (-1.0 if centre.d_power > 0.0 else 1.0))[0]


def build_grid(distribution: Any) -> SummationGrid:
    """Every count near 0 and near the total, and elsewhere steps that grow away from the mean."""
    ends, offsets, terms, log_widths = [0] * distribution.size, [0.0][:0], [0.0][:0], [0.0][:0]
    trials, means = distribution.trials, distribution.mean
    for index in range(distribution.size):
        mean, sd, count, previous_step = float(means[index]), distribution.component_sd(index), 0.0, 1.0
        # With sd >= mean the mass function is U-shaped, and its rare values lie in a narrow band around the mean.
        min_step = 0.3 * sd if sd < mean else 1.0
        while count <= trials:
            max_step = min(0.25 * count, 0.25 * (trials - count), max(min_step, 0.15 * abs(count - mean)))
            next_step = max(1.0, float(floor(max_step)))
            term = distribution.component_log_mass(index, count)
            if term > -inf:
                offsets.append(count - mean)
                terms.append(term)
                log_widths.append(log(0.5 * (previous_step + next_step)))
            count, previous_step = count + next_step, next_step
        ends[index] = len(terms)
    return SummationGrid(ends, offsets, terms, log_widths)


def _evaluate_cumulant_function(
    grid: SummationGrid, score: float, power: float, slope: float
) -> CumulantFunction:
    offsets, terms, log_widths = grid.offsets, grid.terms, grid.log_widths
    value, by_power = -power * score, -score
    by_slope = power_power = power_slope = slope_slope = 0.0
    start = 0
    for end in grid.ends:
        max_log_weight, peak = -inf, start
        for node in range(start, end):
            log_weight = power * terms[node] + slope * offsets[node] + log_widths[node]
            if log_weight > max_log_weight:
                max_log_weight, peak = log_weight, node
        mass = t = x = tt = tx = xx = 0.0
        for node in range(start, end):
            term, offset = terms[node] - terms[peak], offsets[node] - offsets[peak]
            log_weight = power * term + slope * offset + (log_widths[node] - log_widths[peak])
            if log_weight > LOG_NEGLIGIBLE_RATIO:
                weight = exp(min(log_weight, 0.0))
                mass, t, x = mass + weight, t + weight * term, x + weight * offset
                tt += weight * term * term
                tx += weight * term * offset
                xx += weight * offset * offset
        t, x, start = t / mass, x / mass, end
        value += max_log_weight + log(mass)
        by_power += terms[peak] + t
        by_slope += offsets[peak] + x
        power_power += tt / mass - t * t
        power_slope += tx / mass - t * x
        slope_slope += xx / mass - x * x
    return CumulantFunction(power, slope, value, by_power, by_slope, power_power, power_slope, slope_slope)


def _minimize_cumulant_function(
    grid: SummationGrid, score: float, current: CumulantFunction, free_power: bool
) -> CumulantFunction:
    """Newton's method with halved steps on a convex function, over the slope and perhaps the power."""
    for _ in range(40):
        if not (current.determinant if free_power else current.d2_slope) > 0.0:
            break
        power = (
            (current.d2_power_slope * current.d_slope - current.d2_slope * current.d_power)
            / current.determinant
            if free_power
            else 0.0
        )
        slope = -(current.d_slope + current.d2_power_slope * power) / current.d2_slope
        if not 1e-11 < -(power * current.d_power + slope * current.d_slope) < 1e100:
            break
        for _ in range(50):
            trial = _evaluate_cumulant_function(grid, score, current.power + power, current.slope + slope)
            if trial.value < current.value:
                break
            power, slope = 0.5 * power, 0.5 * slope
        else:
            break
        current = trial
    return current
