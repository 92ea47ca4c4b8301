"""What the report and the dashboard show of a comparison, as JSON values."""

from typing import Any

from stream.decisions.results import Comparison
from stream.report.distribution_charts import DistributionChart, build_chart

MAX_CURVE_COUNT = 8


def build_posterior_chart(comparison: Comparison) -> DistributionChart:
    """Return the posteriors of the compared quantity: of many arms, the baseline's and the most probably best."""
    ranked = sorted(comparison, key=lambda arm: (arm.key != comparison.baseline, -(arm.prob_best or 0.0)))
    drawn_keys = {arm.key for arm in ranked[:MAX_CURVE_COUNT]}
    return build_chart(
        {str(arm.key): arm.quantity_posterior for arm in comparison if arm.key in drawn_keys},
        comparison.level,
    )


def build_comparison_view(comparison: Comparison) -> dict[str, Any]:
    """Return the data that `renderComparison` in comparison_cards.js takes."""
    return {"metrics": [_build_metric_view(metric_comparison) for metric_comparison in comparison.by_metric]}


def _build_metric_view(comparison: Comparison) -> dict[str, Any]:
    leader = comparison.leader
    notes = dict.fromkeys([*(arm.reason for arm in comparison), *comparison.notes])
    return {
        "verdict": comparison.verdict,
        "quantity": comparison.quantity,
        "level": comparison.level,
        "misfit": comparison.misfit,
        "leader": leader and str(leader.key),
        "baseline": str(comparison.baseline),
        "is_proportion": all(arm.quantity_posterior.family == "beta" for arm in comparison),
        "arms": [arm | {"key": str(arm["key"])} for arm in comparison.to_dicts()],
        "posteriors": build_posterior_chart(comparison),
        "notes": [note for note in notes if note],
    }
