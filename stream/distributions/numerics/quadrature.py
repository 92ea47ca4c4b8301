"""Adaptive quadrature in logarithms, so that an integral of 1e-300 has as many digits as one of 1."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import log
from typing import Any

import numpy as np
from numpy.typing import NDArray

LOG_UNDERFLOW = -760.0
"""The log of a probability that rounds to zero."""

MAX_REFINEMENT_COUNT = 60
MAX_EXTRA_PANEL_COUNT = 300
"""Panels allowed in addition to four per knot. Only an integrand dominated by rounding error reaches this."""


def _build_fejer_rule(order: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Fejer's second rule on (0, 1). It avoids the ends, and every other node is one of the rule below."""
    angles, odd = np.arange(1, order) * np.pi / order, np.arange(1, order, 2)
    weights = 2.0 / order * np.sin(angles) * (np.sin(np.outer(angles, odd)) / odd).sum(axis=1)
    return np.sin(angles / 2.0) ** 2, weights


_NODES, _WEIGHTS = _build_fejer_rule(32)
_ERROR_WEIGHTS = _WEIGHTS.copy()
_ERROR_WEIGHTS[1::2] -= _build_fejer_rule(16)[1]


def integrate_in_log_space(
    log_integrands: Callable[[list[float]], Any], knots: Sequence[float], tolerance: float = 1e-8
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The logs of several integrals from the first knot to the last, and bounds on their relative errors.

    `log_integrands` takes points and returns a row for each integral. The knots must mark every jump, and lie
    close enough to resolve each peak. The error bounds are those of a coarser rule, so they are conservative.
    """

    def integrate_panel(left: float, right: float) -> tuple[Any, Any]:
        logs = np.atleast_2d(log_integrands((left + (right - left) * _NODES).tolist()))
        log_maximum = np.maximum(logs.max(axis=1), -1e300)
        scaled_values, log_scale = np.exp(logs - log_maximum[:, None]), log_maximum + log(right - left)
        return log_scale + np.log(scaled_values @ _WEIGHTS), log_scale + np.log(
            np.abs(scaled_values @ _ERROR_WEIGHTS)
        )

    with np.errstate(divide="ignore", invalid="ignore"):
        panels = {ends: integrate_panel(*ends) for ends in pairwise(knots)}
        for _ in range(MAX_REFINEMENT_COUNT):
            log_areas, errors = map(np.array, zip(*panels.values(), strict=True))
            totals = np.logaddexp.reduce(log_areas)
            relative = np.exp(errors - np.maximum(totals, LOG_UNDERFLOW))
            inaccurate = [ends for ends, row in zip(panels, relative, strict=True) if row.max() > tolerance]
            inaccurate = [(left, right) for left, right in inaccurate if left < 0.5 * (left + right) < right]
            if not inaccurate or len(panels) > 4 * len(knots) + MAX_EXTRA_PANEL_COUNT:
                break
            for left, right in inaccurate:
                del panels[left, right]
                middle = 0.5 * (left + right)
                panels[left, middle], panels[middle, right] = (
                    integrate_panel(left, middle),
                    integrate_panel(middle, right),
                )
    return totals, relative.sum(axis=0)
