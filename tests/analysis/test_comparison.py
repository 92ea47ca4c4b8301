import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import special, stats

import stream
from stream.analysis import arm_reader
from stream.analysis.comparison import read_engine_arms
from stream.decisions.options import parse_settings
from stream.distributions import Beta
from stream.engine.state_access import StateAccessor
from tests.decisions.experiments import make_canary_table, make_table
from tests.decisions.simulation import count_events_to_decide
from tests.priors.family_fixtures import SCALAR_FAMILY_NAMES, get_covariates, make_likelihood, make_model


def compare_totals(model=None, **arms):
    """Compare arms given as (successes, trials)."""
    rows = [{"key": key, "value": successes, "trials": trials} for key, (successes, trials) in arms.items()]
    return stream.compare(rows, model, key="key", trials="trials")


def get_decisions(comparison):
    return [arm.decision for arm in comparison]


@pytest.mark.parametrize(
    ("data", "model", "shares"),
    [
        ("flags, 10%", None, (1, 1, 1)),
        ("overdispersed counts", None, (1, 1)),
        ("overdispersed counts", "poisson", (1, 1)),
        ("revenue", None, (9, 1)),
    ],
)
def test_decisions_are_rarely_wrong_in_a_a_tests(data, model, shares):
    rng, model = np.random.default_rng(0), model and stream.model(model)
    counts = [
        count_events_to_decide(rng, data, [1.0] * len(shares), shares, 5000, model, growth=0.3)
        for _ in range(60)
    ]
    assert np.isfinite(counts).sum() <= 3


@pytest.mark.parametrize("seed", range(3))
def test_compare_names_overdispersion_and_withholds_decision(seed):
    rng = np.random.default_rng(seed)
    table = make_table(a=rng.poisson(rng.lognormal(0, 1.5, 3000)), b=rng.poisson(rng.lognormal(1, 1.5, 3000)))
    monitor = stream.Monitor("poisson")
    for key, value in table.sample(600, seed=seed, shuffle=True).iter_rows():
        monitor.observe(value, key)
    comparison = stream.compare(table, "poisson", key="key")
    assert "poisson model does not fit: the data are overdispersed" in comparison.verdict
    assert "outside its 90% predictive intervals" in stream.compare(monitor).misfit
    for result in (comparison, stream.compare(monitor)):
        assert (result["b"].decision, result.e_value) == ("inconclusive", None)
    assert stream.compare(table, key="key")["b"].decision == "better"


@pytest.mark.parametrize("shape", [0.3, 0.01])
def test_monitor_decisions_are_rarely_wrong_on_overdispersed_counts(shape):
    rng, wrong_count = np.random.default_rng(1), 0
    for _ in range(40):
        monitor, decisions = stream.Monitor("poisson"), set()
        for _ in range(3):
            for index, value in enumerate(rng.negative_binomial(shape, 0.05, 40).tolist()):
                monitor.observe(value, index % 2)
            decisions.add(
                read_engine_arms(StateAccessor(monitor.store))
                .compare(*parse_settings(), lifts=False)[1]
                .decision
            )
        wrong_count += decisions != {"inconclusive"}
    assert wrong_count <= 2


@pytest.mark.parametrize("name", SCALAR_FAMILY_NAMES)
def test_compare_finds_no_misfit_in_model_data(name):
    table = make_table(a=make_likelihood(name).sample(400, 1), b=make_likelihood(name).sample(400, 2))
    comparison = stream.compare(table, make_model(name), key="key", **get_covariates(name))
    assert (comparison.misfit, comparison["b"].decision) == (None, "inconclusive")
    assert comparison["b"].anytime_difference.low < 0 < comparison["b"].anytime_difference.high


@pytest.mark.parametrize(
    ("model", "options"),
    [(None, {}), ("gamma", {"shape": 2}), ("exponential", {}), ("negative-binomial", {}), ("lognormal", {})],
)
def test_compare_ranks_larger_mean_higher(model, options):
    comparison = stream.compare(make_table(a=[10, 20] * 20, b=[30, 60] * 20), model, key="key", **options)
    assert (comparison.leader.key, comparison["b"].decision) == ("b", "better")
    assert [arm.estimate.median for arm in comparison] == approx([15, 45], rel=0.02)
    assert comparison["b"].lift.median == approx(2, rel=0.01)
    assert comparison.verdict.startswith("Compared the mean of the values. Higher is better.")


def test_compare_parameter_reverses_mean_under_exponential():
    table = make_table(a=[10, 20] * 20, b=[30, 60] * 20)
    rate, mean = (stream.compare(table, "exponential", key="key", statistic=x) for x in ("parameter", "mean"))
    assert rate["b"].prob_best == approx(special.betainc(40, 40, 0.25)) == approx(mean["a"].prob_best)
    assert (rate["b"].decision, rate.quantity) == (
        "worse",
        "rate parameter of the exponential model of the values",
    )
    assert rate["b"].posterior == mean["b"].posterior


def test_compare_lognormal_mean_matches_sampling():
    rng = np.random.default_rng(3)
    arms = {"a": rng.lognormal(0.3, 0.5, 60), "b": rng.lognormal(0.0, 1.1, 60)}
    means = []
    for logs in np.log(list(arms.values())):
        variances = 59 * logs.var(ddof=1) / rng.chisquare(59, 200_000)
        means.append(np.exp(rng.normal(logs.mean(), np.sqrt(variances / 60)) + variances / 2))
    arm = stream.compare(make_table(**arms), "lognormal", key="key")["b"]
    assert arm.prob_best == approx(np.mean(means[1] > means[0]), abs=0.015)
    assert [arm.estimate.low, arm.estimate.high] == approx(np.quantile(means[1], [0.025, 0.975]), rel=0.02)


def test_compare_hurdle_lognormal_ranks_revenue_and_not_conversion():
    rng = np.random.default_rng(9)
    table = make_table(
        a=(rng.random(20_000) < 0.05) * rng.lognormal(2, 0.5, 20_000),
        b=(rng.random(20_000) < 0.03) * rng.lognormal(3, 0.5, 20_000),
    )
    revenue, conversion = (
        stream.compare(table, "hurdle-lognormal", key="key", statistic=name)["b"]
        for name in (None, "parameter")
    )
    assert (revenue.decision, conversion.decision) == ("better", "worse")
    assert revenue.estimate.median == approx(table["value"][20_000:].mean(), rel=0.02)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("statistic", "compute"), [("mean", np.mean), ("p99", lambda x: np.sort(x)[4949])])
def test_compare_finds_canary_with_slow_tail_worse(seed, statistic, compute):
    table = make_canary_table(seed)
    canary = stream.compare(table, value="ms", key="arm", best="low", statistic=statistic)["canary"]
    assert canary.decision == "worse"
    assert canary.estimate.median == approx(compute(table["ms"][5000:].to_numpy()))


@pytest.mark.parametrize("statistic", ["mean", "median"])
def test_compare_names_tail_misfit(statistic):
    comparison = stream.compare(make_canary_table(), "lognormal", value="ms", key="arm", statistic=statistic)
    assert comparison["canary"].decision == "inconclusive"
    assert "of the values of 'canary' are above" in comparison.misfit
    expected = getattr(make_canary_table().filter(arm="canary")["ms"], statistic)()
    assert comparison["canary"].estimate.median == approx(expected, rel=1e-3)


@pytest.mark.parametrize("model", [None, "binomial"])
def test_compare_decides_only_with_enough_evidence(model):
    assert compare_totals(model, a=(0, 20_000), b=(0, 20))["b"].decision == "inconclusive"
    assert compare_totals(model, a=(0, 2), b=(2, 2))["b"].decision == "inconclusive"
    assert compare_totals(model, a=(0, 20_000), b=(10, 20))["b"].decision == "better"
    three_arms = compare_totals(model, a=(1000, 10_000), b=(1003, 10_000), c=(500, 10_000))
    assert get_decisions(three_arms) == [None, "inconclusive", "worse"]


def test_compare_needs_data_to_show_equivalence_of_zeros():
    for count, expected in ((20, "inconclusive"), (20_000, "equivalent")):
        table = make_table(a=np.zeros(20_000), b=np.zeros(count))
        assert stream.compare(table, key="key", margin=0.001)["b"].decision == expected
    sparse_revenue = make_table(a=[0] * 500 + [2.5], b=[0] * 500)
    assert stream.compare(sparse_revenue, key="key", margin=0.5)["b"].decision == "inconclusive"


def test_compare_uses_observed_variance_of_overdispersed_totals():
    rng = np.random.default_rng(4)
    table = make_table(
        a=rng.binomial(50_000, rng.beta(20, 180, 14)), b=rng.binomial(50_000, rng.beta(20, 180, 14))
    )
    assert (
        compare_totals(**{key: (rows["value"].sum(), 700_000) for (key,), rows in table.group_by("key")})[
            "b"
        ].decision
        != "inconclusive"
    )
    assert stream.compare(table, key="key", trials=50_000)["b"].decision == "inconclusive"


def test_compare_without_model_matches_t_intervals():
    """Student's sleep data, whose means are 0.75 and 2.33."""
    first = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
    second = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]
    arm = stream.compare(make_table(a=first, b=second), key="key")["b"]
    assert (arm.estimate.low, arm.estimate.high) == approx(stats.ttest_1samp(second, 0).confidence_interval())
    assert (arm.difference.median, arm.decision) == (approx(1.58), "inconclusive")


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1e9, 1), (0, 1e-60)])
def test_compare_covariates_match_least_squares_and_halve_variance(offset, unit):
    rng = np.random.default_rng(5)
    is_treated, before, unrelated = rng.random(4000) < 0.5, rng.normal(size=4000), rng.normal(size=4000)
    values = 0.1 * is_treated + 0.7 * before + rng.normal(0, 0.51**0.5, 4000)
    table = {
        "key": is_treated,
        "value": offset + unit * values,
        "x": offset + before,
        "y": unrelated,
        "z": 2 * unrelated,
    }
    plain, adjusted = (
        stream.compare(table, key="key", covariates=names)["true"] for names in (None, "x,y,z")
    )
    design = np.column_stack([is_treated, np.ones(4000), before, unrelated])
    assert adjusted.difference.median / unit == approx(np.linalg.lstsq(design, values)[0][0], abs=1e-5)
    for field in ("difference", "anytime_difference"):
        plain_width, adjusted_width = (
            getattr(arm, field).high - getattr(arm, field).low for arm in (plain, adjusted)
        )
        assert (adjusted_width / plain_width) ** 2 == approx(0.51, abs=0.03)


def test_compare_keeps_rows_whose_covariate_is_missing(tmp_path):
    rng = np.random.default_rng(7)
    is_treated, is_new, before = rng.random(900) < 0.5, rng.random(900) < 0.3, rng.normal(5, 1, 900)
    values = is_treated * is_new + np.where(is_new, 2, before) + rng.normal(size=900)
    table = pl.DataFrame({"key": is_treated, "value": values, "x": np.where(is_new, np.nan, before)})
    table.fill_nan(None).write_csv(tmp_path / "users.csv")
    experiment = stream.Experiment(covariates="x")
    for key, value, covariate in table.fill_nan(None).iter_rows():
        experiment.observe(value, key, x=covariate)
    design = np.column_stack([is_treated, np.ones(900), before * ~is_new, is_new])
    for comparison in (
        experiment.compare(),
        *(stream.compare(source, key="key", covariates="x") for source in (table, tmp_path / "users.csv")),
    ):
        assert sum(arm.n for arm in comparison) == 900
        assert comparison["true"].difference.median == approx(np.linalg.lstsq(design, values)[0][0], abs=1e-5)


def test_compare_takes_samples_of_different_lengths_by_arm():
    samples = {"control": np.arange(30.0), "new": [*range(20, 70), None]}
    expected = stream.compare(make_table(control=np.arange(30.0), new=np.arange(20.0, 70)), key="key")
    assert stream.compare(samples).to_dicts() == expected.to_dicts()
    with pytest.raises(stream.UsageError, match="key must name"):
        stream.compare({"arm": ["a", "b"], "ms": [1, 2]})


def test_arm_repr_shows_the_interval_behind_the_decision():
    arm = compare_totals(None, a=(100, 1000), b=(135, 1000))["b"]
    assert arm.decision == "inconclusive" and arm.anytime_lift.low < 0 < arm.lift.low
    assert f"({arm.anytime_lift.low:+.1%} to" in repr(arm)


def test_compare_covariates_narrow_proportions():
    rng = np.random.default_rng(6)
    before = rng.random(6000) < 0.3
    table = {"key": rng.integers(2, size=6000), "value": before ^ (rng.random(6000) < 0.1), "before": before}
    plain, adjusted = (
        stream.compare(table, "bernoulli", key="key", covariates=x)[1] for x in (None, "before")
    )
    variance_ratio = (adjusted.quantity_posterior.sd / plain.quantity_posterior.sd) ** 2
    assert variance_ratio == approx(1 - np.corrcoef(table["value"], before)[0, 1] ** 2, abs=0.01)


def test_compare_splits_error_rate_between_arms_and_metrics():
    rng = np.random.default_rng(7)
    table = make_table(a=rng.normal(size=200), b=rng.normal(size=200), c=rng.normal(size=200))
    table = table.with_columns(
        other=pl.when(pl.int_range(600) > 0).then(pl.col("value") - (pl.col("key") == "b"))
    )
    both = stream.compare(table, key="key", value="value,other")
    alone = stream.compare(table[:400], key="key", level=1 - 0.05 / 4)["b"].anytime_difference
    assert (alone.low, alone.high) == approx(
        (both["b", "value"].anytime_difference.low, both["b", "value"].anytime_difference.high)
    )
    assert [arm.n for arm in both] == [200, 200, 200, 199, 200, 200]
    assert (both["b"].metric, both["b"].decision) == ("other", "worse")


def test_compare_takes_value_columns_as_arms_without_key():
    comparison = stream.compare(
        {"old": [1.0, 2.0] * 30, "new": [3.0, 5.0] * 30}, value="old,new", baseline="old"
    )
    assert comparison["new"].decision == "better"


@pytest.mark.parametrize(("model", "statistic"), [(None, "mean"), (None, "p75"), ("poisson", "mean")])
def test_compare_is_independent_of_batching_and_weights_repeat_rows(model, statistic, monkeypatch):
    rng = np.random.default_rng(8)
    table = make_table(a=rng.poisson(20, 300), b=rng.poisson(22, 300)).sample(600, seed=8, shuffle=True)
    options = {"key": "key", "statistic": statistic}
    expected = stream.compare(table, model, **options)["b"].anytime_difference
    weighted = stream.compare(table.group_by("key", "value").len(), model, weight="len", **options)
    read_batches = arm_reader.read_batches
    monkeypatch.setattr(arm_reader, "BUFFERED_ROWS_PER_ARM", 1)
    monkeypatch.setattr(
        arm_reader,
        "read_batches",
        lambda source, *arguments: (
            batch for rows in source.iter_slices(70) for batch in read_batches(rows, *arguments)
        ),
    )
    for result in (weighted, stream.compare(table, model, **options)):
        assert (result["b"].anytime_difference.low, result["b"].anytime_difference.high) == approx(
            (expected.low, expected.high)
        )


def test_compare_reads_idle_arm_as_of_present_time():
    events = [("idle", 1, 0)] * 20 + [("busy", hour % 2, 3600 * hour) for hour in range(11)]
    model = stream.model("bernoulli", half_life="1h")
    monitor, experiment = stream.Monitor(model), stream.Experiment(model)
    for key, value, time in events:
        monitor.observe(value, key, time=time)
        experiment.observe(value, key, time=time)
    table = pl.DataFrame(events, ["key", "value", "time"], orient="row")
    for result in (
        stream.compare(table, model, key="key", time="time"),
        stream.compare(monitor),
        experiment.compare(),
    ):
        assert result["idle"].posterior.params == approx({"alpha": 0.5 + 20 / 1024, "beta": 0.5})


@pytest.mark.parametrize("rate", [0.05, 3, 1e6])
def test_compare_decides_poisson_monitor_that_fits(rate):
    rng, monitor = np.random.default_rng(2), stream.Monitor("poisson")
    for key, value in make_table(a=rng.poisson(rate, 500), b=rng.poisson(4 * rate, 500)).iter_rows():
        monitor.observe(value, key)
    assert stream.compare(monitor)["b"].decision == "better"


def test_compare_derives_percentile_from_monitor_states():
    monitor = stream.Monitor("exponential")
    for key, value in make_table(a=[10, 20] * 10, b=[60, 90] * 10).iter_rows():
        monitor.observe(value, key)
    arm = stream.compare(monitor, statistic="p90", best="low")["b"]
    assert arm.estimate.median == approx(np.log(10) / stats.gamma.median(20, scale=1 / 1500))
    assert arm.decision == "worse"


def test_compare_accepts_model_options():
    table = make_table(a=[1, 2], b=[3, 4])
    comparison = stream.compare(table, "gamma", shape=2, prior="shape=3,rate=1", key="key")
    assert comparison["b"].posterior.params == {"shape": 7, "rate": 8}


@pytest.mark.parametrize("values", [[0.1] * 50, [1e150, -1e150] * 25, [0.0] * 50, [7.0]])
def test_compare_gives_no_decision_on_identical_degenerate_arms(values):
    for statistic in ("mean", "median"):
        comparison = stream.compare(make_table(a=values, b=values * 3), key="key", statistic=statistic)
        assert comparison["b"].decision == "inconclusive"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"statistic": "p100"}, "statistic must be mean, median"),
        ({"statistic": "parameter"}, "requires a model"),
        ({"statistic": "p99", "trials": 10}, "without trials or exposure"),
        ({"statistic": "p99", "covariates": "value"}, "covariates require statistic=mean"),
        ({"margin": -1}, "margin must be a non-negative number"),
        ({"best": "high,low"}, "best must have one item"),
        ({"shape": 2}, "shape requires model to be a name"),
        ({"sd": 2}, "sd requires a model"),
        ({"margn": 2}, "did you mean margin"),
        ({"baseline": "c"}, "baseline must be one of the arms"),
    ],
)
def test_compare_rejects_invalid_options(options, message):
    with pytest.raises(stream.UsageError, match=message):
        stream.compare(make_table(a=[1, 2], b=[3, 4]), key="key", **options)


def test_compare_posteriors_gives_no_decision():
    comparison = stream.compare({"a": Beta(1.0, 900.0), "b": Beta(900.0, 1.0)})
    assert (comparison.leader.key, comparison["b"].decision) == ("b", "inconclusive")


@pytest.mark.parametrize(("name", "value"), [("categorical", "red"), ("multivariate-normal", [1, 2])])
def test_compare_rejects_monitor_with_several_parameters(name, value):
    monitor = stream.Monitor(name)
    monitor.observe(value, "a")
    with pytest.raises(stream.UsageError, match="one main parameter"):
        stream.compare(monitor)


def test_compare_estimates_difference_from_constant_baseline():
    arm = stream.compare({"control": [0] * 400, "canary": [0, 0, 0, 2] * 100}, best="low")["canary"]
    assert (arm.decision, arm.difference.median) == ("worse", approx(0.5, abs=1e-3))
    assert arm.prob_best < 1e-6
