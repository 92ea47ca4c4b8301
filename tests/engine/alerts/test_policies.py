import numpy as np
import polars as pl
import pytest
from scipy import stats

import stream
from stream.core.errors import UsageError
from stream.engine.alerts.cusum import update_cusum
from tests.engine.alerts.streams import (
    STATIONARY_GENERATORS,
    find_alerts,
    generate_noise,
    generate_stationary,
    replay_values,
    select_from,
)

pytestmark = pytest.mark.usefixtures("compiled_auto")
with_both_policies = pytest.mark.parametrize("model", ["auto", "normal"])
SEEDS = range(8)


# The false alert budget.


@pytest.mark.parametrize("name", STATIONARY_GENERATORS)
def test_adaptive_policy_keeps_false_alert_budget(name):
    counts = [len(find_alerts(generate_stationary(name, 100_000, seed=seed), step=300)) for seed in range(3)]
    assert np.mean(counts) <= 3 * 10


@pytest.mark.parametrize(
    "name", ["gaussian", "log-normal", "bursty counts", "sparse counts", "autocorrelated"]
)
def test_adaptive_policy_keeps_budget_without_times(name):
    assert len(find_alerts(generate_stationary(name, 50_000, seed=1))) <= 3 * 5


def test_adaptive_policy_ignores_isolated_counts_after_first():
    values = np.zeros(1000)
    values[[30, 170, 420, 800]] = 1
    values[900:920] = 1
    [first, run] = find_alerts(values)
    assert (first, 900 < run < 910) == (30, True)


@pytest.mark.parametrize("trials", [None, 1])
def test_adaptive_policy_alerts_on_error_flags_only_when_their_rate_jumps(trials):
    flags = np.random.default_rng(0).random(20_100) < np.repeat([0.003, 0.6], [20_000, 100])
    alerts = find_alerts(flags.astype(float), step=1, trials=trials)
    assert len(alerts) <= 2
    assert 20_000 <= max(alerts) < 20_015


def test_adaptive_policy_scores_do_not_depend_on_large_offset():
    scores = [
        replay_values(offset + generate_noise(500), fields="anomaly_score")["anomaly_score"][20:].to_numpy()
        for offset in (1e4, 1e9)
    ]
    assert scores[1] == pytest.approx(scores[0], abs=0.02)


def test_adaptive_policy_learns_frequent_bursts():
    for seed in SEEDS:
        alerts = find_alerts(generate_stationary("counts in bursts", 20_000, seed), step=300)
        assert len(alerts) <= 20  # of about 100 bursts
        assert len(select_from(alerts, 5000)) <= 3 * 1.5


@pytest.mark.parametrize("name", ["exponential", "bursty counts"])
def test_adaptive_policy_alerts_about_once_on_new_skewed_key(name):
    assert sum(len(find_alerts(generate_stationary(name, 1000, seed))) for seed in range(30)) <= 1.5 * 30


@pytest.mark.parametrize(
    ("model", "name"),
    [("normal", "gaussian"), ("poisson", "poisson"), ("poisson", "sparse counts"), ("bernoulli", "flags")],
)
def test_model_based_policy_keeps_budget_if_model_fits(model, name):
    assert len(find_alerts(generate_stationary(name, 200_000), model)) <= 1.5 * 20


@with_both_policies
def test_policy_scales_false_alerts_with_alert_rate(model):
    values = generate_noise(100_000)
    counts = [len(find_alerts(values, model, alert_rate=rate)) for rate in (1e-2, 1e-3, 1e-4)]
    assert counts[0] > 5 * counts[1] > 5 * counts[2]
    assert (np.array(counts) <= [3000, 300, 30]).all()


@pytest.mark.parametrize("counts", [stats.bernoulli(0.01), stats.poisson(0.3), stats.nbinom(2, 0.1)])
def test_cusum_has_unit_mean_under_discrete_predictive(counts):
    support = np.arange(2000)
    factors = [update_cusum(100.0, counts.sf(x - 1), counts.sf(x), 1e9) / 100 for x in support]
    assert np.dot(counts.pmf(support), factors) == pytest.approx(1.0)


@pytest.mark.parametrize("rate", [1.0, -1e-4, float("nan")])
def test_alert_rate_rejects_invalid_value(rate):
    with pytest.raises(UsageError, match="alert_rate"):
        stream.Monitor("normal", alert_rate=rate)


# Anomalies.


@with_both_policies
@pytest.mark.parametrize("start", [60, 2000])
@pytest.mark.parametrize(("size", "reason"), [(9, "spike"), (-9, "drop")])
def test_policy_alerts_once_on_nine_sd_outlier(model, start, size, reason):
    for seed in SEEDS:
        values = generate_noise(start + 100, seed)
        values[start] = size
        assert select_from(find_alerts(values, model), start) == {0: reason}


@pytest.mark.parametrize("name", ["daily cycle", "autocorrelated", "random walk"])
def test_adaptive_policy_alerts_on_outlier_within_wider_pattern(name):
    values = generate_stationary(name, 3000)
    values[2880] += 9
    assert find_alerts(values, step=300)[2880] == "spike"


def test_adaptive_policy_alerts_on_spikes_after_huge_outlier():
    values = generate_noise(4000)
    values[500] = 1e6
    values[700::400] = 25
    assert {500, *range(700, 4000, 400)} <= set(find_alerts(values))


@pytest.mark.parametrize(("model", "start"), [("auto", 2000), ("normal", 200), ("normal", 2000)])
@pytest.mark.parametrize(("size", "reasons"), [(2, {"shift up", "spike"}), (-2, {"shift down", "drop"})])
def test_policy_alerts_on_two_sd_shift_within_50_events(model, start, size, reasons):
    for seed in SEEDS:
        values = generate_noise(start + 200, seed)
        values[start:] += size
        [(delay, reason)] = select_from(find_alerts(values, model), start).items()
        assert delay < 50
        assert reason in reasons


def test_adaptive_policy_alerts_on_shift_after_short_history():
    shift = np.repeat([0, 4], [100, 50])
    streams = (generate_noise(150, seed) + shift for seed in range(100))
    assert sum(bool(select_from(find_alerts(values), 100)) for values in streams) >= 95


def test_model_based_policy_alerts_on_spike_during_shift():
    values = generate_noise(5300)
    values[5000:] += 2
    values[5200] = 11
    assert find_alerts(values, "normal")[5200] == "spike"


@with_both_policies
def test_policy_reports_change_of_spread(model):
    values = generate_noise(2200)
    values[2000:] = np.tile([2.5, -2.5], 100) + 0.1 * values[2000:]
    assert next(iter(select_from(find_alerts(values, model), 2000).values())) == "change of spread"


def test_adaptive_policy_alerts_on_frozen_sensor():
    values = generate_noise(2200)
    values[2000:] = 0.1
    assert min(select_from(find_alerts(values), 2000)) < 100


@with_both_policies
@pytest.mark.parametrize(
    ("constant", "other", "reason"),
    [(5.0, 6.0, "spike"), (0.0, 1.0, "spike"), (0.1, 0.0999, "drop"), (1e9, 0, "drop")],
)
def test_policy_alerts_on_departure_from_constant(model, constant, other, reason):
    assert find_alerts([constant] * 50 + [float(other)], model) == {50: reason}


def test_model_based_policy_alerts_on_higher_error_rate():
    rates = np.repeat([0.01, 0.05], [20_000, 1000])
    failures = (np.random.default_rng(0).random(len(rates)) < rates).astype(float)
    assert list(select_from(find_alerts(failures, "bernoulli"), 20_000).values()) == ["shift up"]


def test_unordered_policy_alerts_on_change_of_label_mix():
    rng = np.random.default_rng(0)
    labels = [
        rng.choice(["200", "404", "500"], n, p=p)
        for n, p in [(3000, [0.9, 0.08, 0.02]), (100, [0.6, 0.1, 0.3])]
    ]
    [(start, reason)] = find_alerts(np.concatenate(labels), "categorical").items()
    assert (start >= 3000, reason) == (True, "change of pattern")


def test_unordered_policy_alerts_on_broken_correlation():
    a = generate_noise(1000)
    b = a + 0.1 * generate_noise(1000, seed=1)
    a[900], b[900] = 1, -1
    records = stream.replay(pl.DataFrame({"a": a, "b": b}), "multivariate-normal", value=["a", "b"])
    assert records.filter("alert").select("n", "reason").rows() == [(901, "unusual value")]


# Normal streams.


@pytest.mark.parametrize("step", [None, 300])
@pytest.mark.parametrize(
    "values",
    [[0.0, 100.0] * 2000, [0.1] * 4000, [7.0] * 4000, 0.1 * np.arange(4000), np.arange(4000.0)],
    ids=["alternating", "constant", "constant count", "ramp", "counter"],
)
def test_adaptive_policy_ignores_regular_stream(values, step):
    assert find_alerts(values, step=step) == {}


def test_adaptive_policy_keeps_budget_on_trend():
    assert len(find_alerts(0.05 * np.arange(20_000) + generate_noise(20_000), step=300)) <= 3 * 2


def test_adaptive_policy_is_independent_of_units():
    values = generate_stationary("heavy tails", 20_000)
    assert find_alerts(values * 1e-7) == find_alerts(values) == find_alerts(values * 1e9) != {}
