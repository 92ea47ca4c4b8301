"""Simulated series of 15 to 1,000 values, each with the changepoints of five simulated annotators.

    python -m benchmarks.annotated_series [--seed N]

A generator returns the values, their signal without noise or cycles, and the indices that might be marked. An
annotator keeps those that explain more than a random fraction of the chart's variance.
"""

import argparse
from collections import defaultdict

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

from benchmarks.harness import header, row
from benchmarks.tcpd import find_changepoints, print_scores, score_series

ANNOTATOR_COUNT = 5


def draw_log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def draw_breaks(rng, length, max_count):
    """Return sorted indices that are at least 5 apart and 5 from each end."""
    count = rng.integers(1, 1 + min(max_count, 1 + length // 15))
    indices = np.sort(rng.integers(5, length - 4, count))
    return indices[np.diff(indices, prepend=0) >= 5]


def fill_segments(levels, breaks, length):
    return np.repeat(levels, np.diff([0, *breaks, length]))


def draw_noise(rng, length):
    """Return noise of about unit scale: Gaussian, heavy-tailed, skewed, autocorrelated, or with outliers."""
    noise = rng.normal(size=length)
    match rng.integers(7):
        case 0:
            return 0.7 * rng.standard_t(3, length)
        case 1:
            return np.exp(0.7 * noise) - 1.0
        case 2 | 3:
            correlation = rng.uniform(0.2, 0.85)
            return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise)
        case 4:
            for start in rng.integers(0, length, 1 + length // 150):
                noise[start : start + rng.integers(1, 3)] += rng.choice([-1, 1]) * rng.uniform(5, 15)
    return noise


def draw_walk(rng, length):
    """Return a random walk of about unit range, whose increments are heavy-tailed and autocorrelated."""
    correlation = rng.choice([0.0, 0.3, 0.6])
    increments = lfilter([1 - correlation], [1, -correlation], rng.standard_t(rng.choice([3, 30]), length))
    return increments.cumsum() / np.sqrt(length)


def draw_steps(rng, length, max_count=8):
    breaks = draw_breaks(rng, length, max_count)
    levels = [0.0]
    for size in draw_log_uniform(rng, 2, 15) * rng.uniform(0.7, 1.5, len(breaks)):
        levels.append(levels[-1] + size * (1 if rng.random() < expit(-levels[-1] / size) else -1))
    return fill_segments(levels, breaks, length), breaks


def draw_kinks(rng, length):
    """Return a piecewise linear signal of unit variance, with a jump at some of its breaks."""
    breaks = draw_breaks(rng, length, 5)
    count = len(breaks) + 1
    slopes = (rng.normal(size=count) + rng.choice([0, 1])) * (rng.random(count) < 0.8) + 0.01
    signal = fill_segments(slopes, breaks, length).cumsum()
    jumps = rng.normal(size=count) * (rng.random(count) < 0.25) * signal.std()
    signal += fill_segments(jumps.cumsum(), breaks, length)
    return (signal - signal.mean()) / signal.std(), breaks


def draw_cycle(rng, length):
    period = rng.choice([4, 7, 12, 12, 24, 52]) if length > 200 else rng.choice([4, 7, 12])
    phase = 2 * np.pi * np.arange(length) / period + rng.uniform(0, 7)
    return np.sin(phase) + rng.uniform(0, 0.6) * np.sin(2 * phase + rng.uniform(0, 7))


def make_grid(length):
    return np.arange(5, length - 4, max(2, length // 60))


def generate_level_shifts(rng, length):
    signal, breaks = draw_steps(rng, length)
    signal = signal + rng.choice([0, 0, 1]) * draw_walk(rng, length)
    signal += rng.choice([0, 0, 0, 8]) * rng.normal() * np.linspace(0, 1, length)
    return signal + draw_noise(rng, length), signal, breaks


def generate_gradual_shifts(rng, length):
    signal, breaks = draw_steps(rng, length, 5)
    width = int(rng.integers(2, 4 + length // 40))
    signal = np.convolve(np.pad(signal, width, "edge"), np.ones(width) / width, "same")[width:-width]
    signal += rng.uniform(0, 1.5) * draw_walk(rng, length)
    return signal + draw_log_uniform(rng, 0.05, 1) * draw_noise(rng, length), signal, breaks


def generate_noisy_kinks(rng, length):
    signal, breaks = draw_kinks(rng, length)
    return signal + draw_log_uniform(rng, 0.04, 0.5) * draw_noise(rng, length), signal, breaks


def generate_smooth_kinks(rng, length):
    signal, breaks = draw_kinks(rng, length)
    signal += draw_log_uniform(rng, 0.1, 0.8) * draw_walk(rng, length)
    if rng.random() < 0.4:
        signal = np.exp(rng.uniform(0.3, 1) * signal)
    return signal + draw_log_uniform(rng, 0.003, 0.08) * draw_noise(rng, length), signal, breaks


def generate_seasonal(rng, length):
    signal, breaks = (draw_kinks if rng.random() < 0.6 else draw_steps)(rng, length)
    signal = signal / signal.std() + 0.3 * draw_walk(rng, length)
    noise = draw_cycle(rng, length) + rng.uniform(0.1, 0.6) * draw_noise(rng, length)
    amplitude = draw_log_uniform(rng, 0.1, 0.8) * np.exp(rng.choice([0, 0.3]) * (signal - signal.mean()))
    return signal + amplitude * noise, signal, breaks


def generate_variance_changes(rng, length):
    breaks = draw_breaks(rng, length, 2)
    powers = (np.arange(len(breaks) + 1) + rng.integers(2)) % 2
    scale = fill_segments(rng.uniform(3, 8) ** powers, breaks, length)
    return scale * draw_noise(rng, length), scale, breaks


def generate_growth(rng, length):
    time = np.linspace(0, 1, length)
    curves = np.exp(rng.uniform(0.5, 5) * time), time ** rng.uniform(0.5, 3), expit(6 * (time - rng.random()))
    signal = curves[rng.integers(3)]
    signal = signal / signal.std() * np.exp(draw_log_uniform(rng, 0.005, 0.15) * draw_walk(rng, length))
    return signal + draw_log_uniform(rng, 0.001, 0.1) * draw_noise(rng, length), signal, make_grid(length)


def generate_random_walk(rng, length):
    signal = draw_walk(rng, length) + rng.normal() * np.linspace(0, 1, length)
    if rng.random() < 0.5:
        signal = np.exp(rng.uniform(0.3, 1.2) * signal / signal.std())
    noise = rng.choice([0, 0.05, 0.2]) * signal.std() * draw_noise(rng, length)
    return signal + noise, signal, make_grid(length)


def generate_no_change(rng, length):
    values, time = draw_noise(rng, length), np.arange(length)
    match rng.integers(6):
        case 0:
            values = rng.poisson(draw_log_uniform(rng, 0.1, 20), length).astype(float)
        case 1:
            values += draw_log_uniform(rng, 1, 10) * draw_cycle(rng, length)
        case 2:  # a sawtooth or a pulse train of at least eight periods
            phase = time / max(3, length / rng.uniform(8, 25)) % 1
            values += draw_log_uniform(rng, 5, 50) * (phase if rng.random() < 0.5 else phase < 0.25)
    return values + rng.choice([0, 0, 5, 30]) * time / length, np.zeros(length), []


GENERATORS = {
    "level shifts": generate_level_shifts,
    "gradual shifts": generate_gradual_shifts,
    "kinks in noise": generate_noisy_kinks,
    "kinks in a smooth series": generate_smooth_kinks,
    "seasonal": generate_seasonal,
    "variance changes": generate_variance_changes,
    "smooth growth": generate_growth,
    "random walks": generate_random_walk,
    "no change": generate_no_change,
}


def compute_saliences(values, signal, candidates):
    """Remove the least useful candidate repeatedly, and return the fraction of variance that each explained."""
    time, signal = np.arange(len(signal), dtype=float), signal - signal.mean()
    sums = np.cumsum([time**0, time, signal, time * time, time * signal, signal * signal], axis=1)
    sums = np.pad(sums, ((0, 0), (1, 0)))

    def compute_residual_squares(starts, ends):
        count, x, y, xx, xy, yy = sums[:, ends] - sums[:, starts]
        return yy - y * y / count - (xy - x * y / count) ** 2 / (xx - x * x / count)

    edges, saliences, salience = np.array([0, *candidates, len(signal)]), {}, 0.0
    while len(edges) > 2:
        squares = compute_residual_squares(edges[:-1], edges[1:])
        gains = compute_residual_squares(edges[:-2], edges[2:]) - squares[:-1] - squares[1:]
        salience = max(salience, gains.min() / (len(values) * values.var()))
        saliences[int(edges[gains.argmin() + 1])] = salience
        edges = np.delete(edges, gains.argmin() + 1)
    return saliences


def annotate_series(rng, kind, values, signal, candidates):
    """Return one list of indices for each annotator. A jump is marked more readily and precisely than a bend."""
    saliences, annotations = compute_saliences(values, signal, candidates), []
    is_abrupt = kind in ("level shifts", "gradual shifts", "variance changes")
    min_threshold = 0.0005 if is_abrupt else 0.006 if kind in ("smooth growth", "random walks") else 0.0015
    for threshold in min_threshold * draw_log_uniform(rng, 1, 25, ANNOTATOR_COUNT):
        marked = np.array([index for index, salience in saliences.items() if salience > threshold])
        marked = marked + rng.normal(0, 0.5 if is_abrupt else 0.5 + 0.008 * len(values), len(marked))
        marks_changes = rng.random() > 0.1
        annotations.append(sorted({int(x) for x in marked.round() if marks_changes and 0 < x < len(values)}))
    return annotations


def generate_corpus(count_per_kind, seed):
    """Yield the kind, values and annotations of each series."""
    rng = np.random.default_rng(seed)
    for kind, generate in GENERATORS.items():
        for _ in range(count_per_kind):
            length = int(draw_log_uniform(rng, *((15, 100), (100, 1000), (200, 1000))[rng.integers(3)]))
            values, signal, candidates = generate(rng, length)
            yield kind, values, annotate_series(rng, kind, values, signal, candidates)


def print_false_changepoints(seed):
    rng, time = np.random.default_rng(seed), np.arange(5000)
    header("Stationary stream", "Changepoints in events 1 to 1,000", "In events 1,001 to 5,000")
    for name, transform in {
        "Gaussian": lambda noise: noise,
        "log-normal": np.exp,
        "flags, 5%": lambda noise: 1.0 * (noise > 1.645),
        "AR(1), 0.7": lambda noise: lfilter([1], [1, -0.7], noise),
        "AR(1), 0.95": lambda noise: lfilter([1], [1, -0.95], noise),
        "an unknown cycle of 200 events": lambda noise: noise + 5 * np.sin(2 * np.pi * time / 200),
    }.items():
        starts = [start for _ in range(20) for start in find_changepoints(transform(rng.normal(size=5000)))]
        row(name, *(f"{count / 20:.2f}" for count in np.histogram(starts, [0, 1000, 5000])[0]))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=4, help="The detector was designed on seeds 1 to 3.")
    seed, scores = parser.parse_args().seed, defaultdict(list)
    for kind, values, annotations in generate_corpus(100, seed):
        scores[kind].append(score_series(values, annotations))
    print_scores({kind: np.mean(rows, axis=0) for kind, rows in scores.items()})
    print_false_changepoints(seed)


if __name__ == "__main__":
    main()
