"""Weights and error scales for longer horizons, learnt from forecasts at those horizons.

One-step scores choose badly for long horizons, since a random walk wins them. So each of three tracks repeatedly
records the candidates' forecasts for a few checkpoints, and scores them when the values arrive. Its weights are the
convex combination of least squared error (Bates and Granger, 1969), with each error's influence bounded.
"""

from math import exp, floor, inf, log, sqrt

from stream.core.frozen import Frozen, StateVector
from stream.core.schema import StateSchema
from stream.distributions.numerics.vector_ops import allocate_scratch

CANDIDATE_COUNT, CHECKPOINT_COUNT = 5, 5
"""The first candidate is the forecast that one-step scores choose. It starts with all the weight."""

SPACINGS = (2.0, 10.0, 58.0)
"""For each track, the number of steps between checkpoints."""

TRACK_COUNT = len(SPACINGS)
NOMINAL_CHECKPOINT = 4.0
"""A track's estimates apply in full at this checkpoint, and are interpolated in the log horizon between tracks."""

CHECKPOINT_SCHEMA = StateSchema(means=CANDIDATE_COUNT, variance=1)
CHECKPOINT_SIZE = CHECKPOINT_SCHEMA.size
SCORED = -1.0
"""The variance of a checkpoint whose means have become errors."""

TRACK_SCHEMA = StateSchema(
    origin_time=1,
    next_checkpoint=1,
    error_count=1,
    variance_ratio=1,
    robust_ratio=1,
    weight_offsets=CANDIDATE_COUNT,
    error_products=CANDIDATE_COUNT * (CANDIDATE_COUNT + 1) // 2,
    checkpoints=CHECKPOINT_SCHEMA.repeat(CHECKPOINT_COUNT),
)
ORIGIN_TIME, NEXT_CHECKPOINT, ERROR_COUNT = TRACK_SCHEMA.get_offsets(
    "origin_time", "next_checkpoint", "error_count"
)
VARIANCE_RATIO, ROBUST_RATIO = TRACK_SCHEMA.get_offsets("variance_ratio", "robust_ratio")
WEIGHT_OFFSETS, ERROR_PRODUCTS, CHECKPOINTS = TRACK_SCHEMA.get_offsets(
    "weight_offsets", "error_products", "checkpoints"
)
TRACK_SIZE = TRACK_SCHEMA.size
SCHEMA = TRACK_SCHEMA.repeat(TRACK_COUNT)

ROBUST_DEGREES_OF_FREEDOM = 3.0
ROBUST_VARIANCE_SHARE = 0.6
"""The squared scale of a t distribution with those degrees of freedom, fitted to standard normal errors."""

PRIOR_COUNT, WEIGHT_PRIOR_COUNT, WEIGHT_WINDOW, RATIO_WINDOW = 5.0, 30.0, 300.0, 200.0
MAX_SQUARED_ERROR, MAX_HINDSIGHT_RATIO = 25.0, 4.0
RATIO_SAMPLING_VARIANCE = 15.0
"""The variance of a log ratio, times the number of its correlated errors."""

MIN_ORIGIN_INTERVAL, ORIGIN_SHIFT = 28.5, 4.5
"""Origins are this far apart at least, and this much more than a track's length, so that their phases vary."""

type Candidates = tuple[float, float, float, float, float]


class StackedForecast(Frozen):
    """The combined forecast. The ratios multiply the variance that the model implies."""

    mean: float
    variance_ratio: float
    robust_ratio: float
    """For the squared scale of heavy-tailed errors."""

    share: float
    """How far the ratios replace the one-step calibration, from 0 at one step to 1."""


def _get_weight(track: StateVector, index: int) -> float:
    offset: float = track[WEIGHT_OFFSETS + index]
    return offset + (1.0 if index == 0 else 0.0)


def stack_forecasts(state: StateVector, candidates: Candidates, steps: float) -> StackedForecast:
    """Combine the `candidates` for a horizon of `steps`."""
    mean, log_ratio, log_robust_ratio, share, previous_horizon = candidates[0], 0.0, 0.0, 0.0, 1.0
    for index in range(TRACK_COUNT):
        track, horizon = state[index * TRACK_SIZE :], NOMINAL_CHECKPOINT * SPACINGS[index]
        if track[ERROR_COUNT] == 0.0 or steps <= previous_horizon:
            break
        track_mean = 0.0
        for candidate in range(CANDIDATE_COUNT):
            track_mean += _get_weight(track, candidate) * candidates[candidate]
        fraction = min(log(steps / previous_horizon) / log(horizon / previous_horizon), 1.0)
        if index == 0:
            share, ratio_fraction = fraction, 1.0
        else:
            fraction = ratio_fraction = fraction * track[ERROR_COUNT] / (track[ERROR_COUNT] + PRIOR_COUNT)
        mean += fraction * (track_mean - mean)
        sampling_variance = RATIO_SAMPLING_VARIANCE / min(track[ERROR_COUNT], 2.0 * RATIO_WINDOW)
        track_log_ratio = _shrink_log_ratio(track[VARIANCE_RATIO], sampling_variance)
        log_ratio += ratio_fraction * (track_log_ratio - log_ratio)
        track_log_ratio = _shrink_log_ratio(track[ROBUST_RATIO] / ROBUST_VARIANCE_SHARE, sampling_variance)
        log_robust_ratio += ratio_fraction * (track_log_ratio - log_robust_ratio)
        previous_horizon = horizon
    # One incident inflates the mean square for weeks, so only the robust scale can widen the forecast.
    log_ratio = min(log_ratio, max(log_robust_ratio, 0.0))
    return StackedForecast(mean, exp(log_ratio), ROBUST_VARIANCE_SHARE * exp(log_robust_ratio), share)


def _shrink_log_ratio(ratio: float, sampling_variance: float) -> float:
    """Return log(`ratio`), shrunk to 0 unless it stands out from its sampling error, as by James and Stein."""
    log_ratio = log(ratio)
    return log_ratio * log_ratio * log_ratio / (log_ratio * log_ratio + sampling_variance)


def score_track(track: StateVector, spacing: float, time: float, step: float, value: float) -> bool:
    """Score `value` if `time` is a checkpoint. Return whether the track needs new forecasts from `time`."""
    elapsed = (time - track[ORIGIN_TIME]) / step
    is_complete = abs(elapsed) > max(CHECKPOINT_COUNT * spacing + ORIGIN_SHIFT, MIN_ORIGIN_INTERVAL)
    if is_complete or track[NEXT_CHECKPOINT] == 0.0:
        _close_origin(track)
        track[ORIGIN_TIME], track[NEXT_CHECKPOINT] = time, 1.0
        return True
    number = floor(elapsed / spacing + 0.5)
    if track[NEXT_CHECKPOINT] <= number <= CHECKPOINT_COUNT and abs(elapsed - number * spacing) <= 0.5:
        track[NEXT_CHECKPOINT] = number + 1.0
        _score_checkpoint(track, track[CHECKPOINTS + (number - 1) * CHECKPOINT_SIZE :], value)
    return False


def record_checkpoint(track: StateVector, index: int, candidates: Candidates, variance: float) -> None:
    """Store the forecasts for checkpoint `index`, which is (index + 1) spacings after the origin."""
    checkpoint = track[CHECKPOINTS + index * CHECKPOINT_SIZE :]
    for candidate in range(CANDIDATE_COUNT):
        checkpoint[candidate] = candidates[candidate]
    checkpoint[CANDIDATE_COUNT] = variance


def _score_checkpoint(track: StateVector, checkpoint: StateVector, value: float) -> None:
    """Replace the checkpoint's means by standardized errors, and add their products to the track's."""
    sd, least_square = sqrt(checkpoint[CANDIDATE_COUNT]), inf
    if sd == 0.0:
        return
    for index in range(CANDIDATE_COUNT):
        checkpoint[index] = min(max((value - checkpoint[index]) / sd, -1e6), 1e6)
        least_square = min(least_square, checkpoint[index] * checkpoint[index])
    checkpoint[CANDIDATE_COUNT] = SCORED
    if track[ERROR_COUNT] == 0.0:
        track[VARIANCE_RATIO], track[ROBUST_RATIO] = 1.0, ROBUST_VARIANCE_SHARE
    track[ERROR_COUNT] += 1.0
    weight = 1.0 / (least_square + PRIOR_COUNT * track[ROBUST_RATIO])
    discount = 1.0 - 1.0 / min(track[ERROR_COUNT] + 1.0, WEIGHT_WINDOW)  # weights grow linearly at first
    for i in range(CANDIDATE_COUNT):
        for j in range(i + 1):
            offset = _locate_product(i, j)
            track[offset] = discount * track[offset] + weight * checkpoint[i] * checkpoint[j]


def _locate_product(i: int, j: int) -> int:
    """Return the offset of the error product of candidates `i` and `j`. Only the lower triangle is stored."""
    return ERROR_PRODUCTS + max(i, j) * (max(i, j) + 1) // 2 + min(i, j)


def _get_squared_error(track: StateVector, index: int) -> float:
    """Return the squared standardized error of the current combination at a scored checkpoint."""
    error = 0.0
    for candidate in range(CANDIDATE_COUNT):
        error += _get_weight(track, candidate) * track[CHECKPOINTS + index * CHECKPOINT_SIZE + candidate]
    return error * error + 1e-6


def _close_origin(track: StateVector) -> None:
    """Update the weights and the ratios from the errors of one origin."""
    squares = allocate_scratch(CHECKPOINT_COUNT)
    for index in range(CHECKPOINT_COUNT):
        if track[CHECKPOINTS + index * CHECKPOINT_SIZE + CANDIDATE_COUNT] == SCORED:
            squares[index] = _get_squared_error(track, index)
    for _ in range(2):
        _solve_weights(track)
    # Errors from one origin are correlated, so each counts as half an observation.
    gain, df = 1.0 / min(0.5 * track[ERROR_COUNT] + PRIOR_COUNT, RATIO_WINDOW), ROBUST_DEGREES_OF_FREEDOM
    for index in range(CHECKPOINT_COUNT):
        if squares[index] > 0.0:
            ratio, robust_ratio = track[VARIANCE_RATIO], track[ROBUST_RATIO]
            # An error that the new weights remove says little about future errors.
            square = min(squares[index], MAX_HINDSIGHT_RATIO * _get_squared_error(track, index) + ratio)
            track[VARIANCE_RATIO] += gain * (min(square, MAX_SQUARED_ERROR * ratio) - ratio)
            track[ROBUST_RATIO] += gain * (square * (df + 1.0) / (df + square / robust_ratio) - robust_ratio)


def _solve_weights(track: StateVector) -> None:
    """Take one sweep of pairwise coordinate descent on the simplex, with a ridge towards the first candidate."""
    least_square = inf
    for i in range(CANDIDATE_COUNT):
        least_square = min(least_square, track[_locate_product(i, i)])
    ridge = WEIGHT_PRIOR_COUNT * least_square / min(0.5 * (track[ERROR_COUNT] + 1.0), WEIGHT_WINDOW) + 1e-9
    for i in range(CANDIDATE_COUNT):
        for j in range(i):
            gradient = ridge * (track[WEIGHT_OFFSETS + i] - track[WEIGHT_OFFSETS + j])
            for k in range(CANDIDATE_COUNT):
                gradient += (track[_locate_product(i, k)] - track[_locate_product(j, k)]) * _get_weight(
                    track, k
                )
            squares = track[_locate_product(i, i)] + track[_locate_product(j, j)]
            curvature = max(squares - 2.0 * track[_locate_product(i, j)], 0.0) + 2.0 * ridge
            transfer = min(max(-gradient / curvature, -_get_weight(track, i)), _get_weight(track, j))
            track[WEIGHT_OFFSETS + i] += transfer
            track[WEIGHT_OFFSETS + j] -= transfer
