import numpy as np
import pytest
from scipy import stats

import stream
from stream.distributions import Beta, Gamma, NegativeBinomial, Normal, Poisson, StudentT
from stream.report.distribution_charts import (
    GRID_POINT_COUNT,
    MAX_INTERVAL_ROWS,
    build_chart,
    rebuild_distribution,
)


@pytest.mark.parametrize(
    ("distribution", "reference"),
    [
        (Beta(30.0, 4.0), stats.beta(30, 4)),
        (Gamma(0.5, 100.0), stats.gamma(0.5, scale=0.01)),
        (Normal(1e9, 0.01), stats.norm(1e9, 0.01)),
        (StudentT(1.0, 3.0, 2.0), stats.cauchy(3, 2)),
    ],
)
def test_curve_is_density_over_whole_interval(distribution, reference):
    (curve,) = build_chart({"it": distribution}, 0.95).curves
    low, high = reference.interval(0.95)
    assert curve.y == pytest.approx(reference.pdf(curve.x), rel=1e-9)
    assert curve.x[0] < low < high < curve.x[-1]
    assert curve.x[-1] - curve.x[0] < 2.0 * (high - low)
    assert reference.pdf(reference.median()) <= curve.top * 1.01 <= 4.1 * reference.pdf(reference.median())


def test_chart_has_bars_for_small_counts_and_samples_large_ones():
    (few,), (many,) = (build_chart({"it": Poisson(rate)}, 0.95).curves for rate in (3.0, 1e12))
    assert few.bars
    assert few.x == list(range(len(few.x)))
    assert few.y == pytest.approx(stats.poisson(3).pmf(few.x))
    assert not many.bars
    assert len(many.x) <= GRID_POINT_COUNT + 1


def test_chart_resolves_narrow_curve_beside_wide_one():
    for curve in build_chart({"wide": Normal(0.0, 100.0), "narrow": Normal(5.0, 0.01)}, 0.95).curves:
        assert np.interp(5.0, curve.x, curve.y) == pytest.approx(max(curve.y), rel=0.01)
    assert max(curve.y) == pytest.approx(stats.norm(5, 0.01).pdf(5), rel=0.01)


def test_chart_scale_ignores_vague_prior():
    posterior = {"posterior": Normal(0.0, 1.0)}
    vague, firm = (build_chart(posterior, 0.95, {"prior": Normal(0.0, sd)}).curves[0] for sd in (1e3, 3.0))
    assert vague.x[-1] < 4.0 < 9.0 < firm.x[-1]


def test_chart_lists_improper_distribution_without_curve():
    shape = build_chart({"posterior": Gamma(3.0, 1.0)}, 0.95, {"prior": Gamma(0.5, 0.0)})
    assert ([curve.row.label for curve in shape.curves], shape.improper) == (["posterior"], ["prior"])


def test_chart_sorts_labels_by_probability():
    model = stream.model("categorical")
    state = model.batch([*map(str, range(30)), "17", "17"])
    shape = build_chart({"posterior": model.posterior(state)}, 0.9)
    assert (len(shape.rows), shape.omitted_count) == (MAX_INTERVAL_ROWS, 31 - MAX_INTERVAL_ROWS)
    first = shape.rows[0]
    assert first.label == "17"
    assert (first.low, first.high) == pytest.approx(model.posterior(state).marginal("17").interval(0.9))


def test_rebuild_distribution_inverts_record_except_for_mixture():
    last = stream.replay([1, 2], "poisson", exposure=4.0).row(-1, named=True)
    assert rebuild_distribution(last["posterior"]) == Gamma(3.5, 8.0)
    assert rebuild_distribution(last["predictive"]) == NegativeBinomial(3.5, 0.5)
    assert rebuild_distribution(stream.replay([1.5, 2.5, 4.0], "auto")["posterior"][-1]) is None
