"""Cover and F1 of `auto` with changepoints on the Turing Change Point Dataset.

    python -m benchmarks.tcpd DATA [--split validation|tuning|all]

DATA holds tcpd/annotations.json and, for each series, tcpd/NAME/NAME.json.
"""

import argparse
import json
from itertools import pairwise
from pathlib import Path

import numpy as np

import stream
from benchmarks.harness import header, row

MARGIN = 5

VALIDATION_NAMES = ("businv", "global_co2", "nile", "shanghai_license")
"""The series that were set aside, by name, before the detector was designed."""


def count_matches(annotated, predicted):
    """Count the annotated points that can each claim the nearest unclaimed prediction."""
    unclaimed = set(predicted)
    for point in sorted(annotated):
        if candidates := [(abs(point - other), other) for other in unclaimed if abs(point - other) <= MARGIN]:
            unclaimed.remove(min(candidates)[1])
    return len(predicted) - len(unclaimed)


def compute_f1(annotations, predicted):
    """
    >>> round(compute_f1([[], [10], [50]], [10]), 5)
    0.90909
    """
    predicted, annotations = {0, *predicted}, [{0, *points} for points in annotations]
    precision = count_matches(set().union(*annotations), predicted) / len(predicted)
    recall = sum(count_matches(points, predicted) / len(points) for points in annotations) / len(annotations)
    return 2 * precision * recall / (precision + recall)


def compute_cover(annotations, predicted, length):
    """
    >>> round(compute_cover([[], [10], [40]], [10], 45), 6)
    0.795414
    """

    def get_segments(points):
        return list(pairwise(sorted({0, *points, length})))

    def get_best_overlap(start, end):
        return max(
            (min(end, b) - max(start, a)) / (max(end, b) - min(start, a)) for a, b in get_segments(predicted)
        )

    covered = sum((b - a) * get_best_overlap(a, b) for points in annotations for a, b in get_segments(points))
    return covered / length / len(annotations)


def load_series(directory):
    """Yield the name, values and annotations of each univariate series. A missing value is NaN."""
    for name, annotations in json.loads((directory / "annotations.json").read_text()).items():
        path = directory / name / f"{name}.json"
        if path.exists() and len(series := json.loads(path.read_text())["series"]) == 1:
            yield name, np.array(series[0]["raw"], float), list(annotations.values())


def find_changepoints(values):
    indices = np.flatnonzero(~np.isnan(values))
    records = stream.replay(values[indices], stream.model(changepoints=True), fields=["changepoint"])
    return [int(indices[n - 1]) for n in records["changepoint"].drop_nulls()]


def score_series(values, annotations):
    """Return the cover and F1 of `auto`'s changepoints, then those of no change at all."""
    return [
        score
        for predicted in (find_changepoints(values), [])
        for score in (compute_cover(annotations, predicted, len(values)), compute_f1(annotations, predicted))
    ]


def print_scores(scores):
    header("Series", "Cover", "F1", "Cover with no change", "F1 with no change")
    for name, values in (scores | {"mean": np.mean(list(scores.values()), axis=0)}).items():
        row(name, *(f"{value:.3f}" for value in values))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", choices=["validation", "tuning", "all"], default="validation")
    arguments = parser.parse_args()
    print_scores(
        {
            name: score_series(values, annotations)
            for name, values, annotations in load_series(arguments.data / "tcpd")
            if arguments.split in ("all", "validation" if name in VALIDATION_NAMES else "tuning")
        }
    )


if __name__ == "__main__":
    main()
