"""Sums of a smooth function over ranges of integers that are too long to enumerate."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

FloatVector = NDArray[np.float64]

_NODES = np.polynomial.legendre.leggauss(24)[0]
_MAX_EXACT_PANEL_LENGTH = 128
"""In a longer panel, the Gauss-Legendre nodes round to distinct integers."""


def build_summation_rule(edges: FloatVector) -> tuple[FloatVector, FloatVector]:
    """Integer nodes and weights that approximate a sum over edges[0] <= k < edges[-1].

    The rule is exact for a function that is a polynomial of degree 23 from each edge to the next.
    """
    counts, weights = zip(
        *(_build_panel(start, stop - start) for start, stop in pairwise(edges)), strict=True
    )
    return np.concatenate(counts), np.concatenate(weights)


def _build_panel(start: float, length: float) -> tuple[FloatVector, FloatVector]:
    if length <= _MAX_EXACT_PANEL_LENGTH:
        return start + np.arange(length), np.ones(int(length))
    offsets = np.rint((length - 1.0) / 2.0 * (_NODES + 1.0))
    x = (offsets - (length - 1.0) / 2.0) / (length / 2.0)
    # Gram's polynomials are orthogonal over the panel, so all but the first sum to zero.
    gram = [np.ones_like(x), x]
    for n in range(1, len(x) - 1):
        gram.append(((2 * n + 1) * x * gram[n] - n * (1.0 - (n / length) ** 2) * gram[n - 1]) / (n + 1))
    return start + offsets, length * np.linalg.solve(np.array(gram), np.eye(len(x))[0])
