import numpy as np
import pytest
from scipy import stats

import stream
from stream.core.errors import InvalidObservation, UsageError
from stream.core.timestamps import Period
from stream.engine.alerts.rule_sets import LognormalEstimator
from stream.engine.alerts.rules import Rule
from tests.engine.alerts.streams import get_texts, replay_values


def find_transitions(values, model, rule, **options):
    """Return the indices at which the rule fires, and those at which it resolves."""
    records = replay_values(values, model, rules=rule, alert_rate=0, **options)
    return list(get_texts(records, "reason")), list(get_texts(records, "resolved"))


@pytest.mark.parametrize(
    ("text", "quantile", "probability", "duration"),
    [
        ("mean below 3", None, 0.95, None),
        ("p95_latency above 3 for 10", None, 0.95, Period(10, False)),
        ("API P99.9 latency > 3 for 1h 30m with 99% probability", 0.999, 0.99, Period(5400, True)),
        ("95th percentile above 3 with probability 0.9 for 10 events", 0.95, 0.9, Period(10, False)),
        ("median<3", 0.5, 0.95, None),
    ],
)
def test_rule_parses_statistic_probability_and_duration(text, quantile, probability, duration):
    rule = Rule.parse(text)
    assert (rule.threshold, rule.probability, rule.duration) == (3, probability, duration)
    assert rule.quantile == pytest.approx(quantile)


@pytest.mark.parametrize(
    ("model", "rule", "message"),
    [
        ("normal", "max above 3", "cannot use 'max'"),
        ("normal", "not above 3", "cannot use 'not'"),
        ("normal", "p100 above 3", "between 0 and 100"),
        ("normal", "mean p99 above 3", "at most one statistic"),
        ("normal", "above 3 for ever", "cannot parse"),
        ("normal", "above 3 for 5 years", "the duration in the rule"),
        ("bernoulli", "above 5", "proportion between 0% and 100%"),
        ("bernoulli", "p99 above 0.5", "percentile of 0s and 1s"),
        ("lognormal", "below -2", "must be above 0"),
        ("exponential", "rate above 2", "names a parameter"),
        (stream.model("normal-known-mean", mean=0), "above 2", "takes as known"),
    ],
)
def test_rule_is_rejected_if_it_cannot_mean_what_it_says(model, rule, message):
    with pytest.raises(UsageError, match=message):
        stream.Monitor(model, rules=rule)


@pytest.mark.parametrize(
    ("model", "distribution"),
    [
        (stream.model("auto"), stats.norm(2000, 100)),
        (stream.model("normal"), stats.norm(2000, 100)),
        (stream.model("lognormal"), stats.lognorm(1, scale=2000)),
        (stream.model("exponential", half_life=500), stats.expon(scale=50)),
        (stream.model("gamma", shape=3), stats.gamma(3, scale=20)),
        (stream.model("pareto", minimum=10), stats.pareto(2.5, scale=10)),
        (stream.model("uniform"), stats.uniform(0, 80)),
        (stream.model("negative-binomial", size=4), stats.nbinom(4, 0.2)),
        (stream.model("poisson", window=500), stats.poisson(7)),
    ],
    ids=lambda x: x.options["model"] if hasattr(x, "options") else "",
)
def test_rule_threshold_is_mean_in_data_units(model, distribution):
    values, mean = distribution.rvs(400, random_state=0), distribution.mean()
    rules = [f"{side} {factor * mean:.3f}" for side in ("above", "below") for factor in (0.75, 1.35)]
    monitor = stream.Monitor(model, rules=rules, alert_rate=0)
    firing = set()
    for record in monitor.run(values.tolist()):
        firing = firing.difference((record.resolved or "").split("; ")).union(
            (record.reason or "").split("; ")
        )
    assert firing - {""} == {rules[0], rules[3]}


def test_lognormal_estimator_matches_simulated_posterior_of_mean():
    rng, model = np.random.default_rng(0), stream.model("lognormal")
    posterior = model.posterior(model.batch(rng.lognormal(5, 1, 100)))
    variances = posterior.beta / rng.gamma(posterior.alpha, size=100_000)
    log_means = rng.normal(posterior.mu, np.sqrt(variances / posterior.kappa)) + variances / 2
    probability = LognormalEstimator(model).get_probability(posterior, np.quantile(log_means, 0.05), True)
    assert probability == pytest.approx(0.95, abs=0.025)


@pytest.mark.parametrize("model", ["normal", "lognormal"])
def test_rule_fires_on_constant_values(model):
    assert find_transitions([2000.0] * 5, model, "above 500") == ([2], [])


def test_rule_does_not_fire_on_prior_alone():
    assert find_transitions([0.0] * 3, "bernoulli", "above 0.1%") == ([], [])
    assert find_transitions([0.0] * 3 + [1.0], "bernoulli", "above 0.1%") == ([3], [])
    assert find_transitions([0] * 3, "auto", "above 0.1%", trials=np.ones(3)) == ([], [])


def test_rule_resolves_once_only_prior_supports_it():
    fired, resolved = find_transitions(
        [1.0] + [0.0] * 200, stream.model("bernoulli", half_life=10), "above 0.1%"
    )
    # The failure's weight, 2 ** (-n / 10), falls below 0.1% of the total weight of 14.9 at n = 61.
    assert (fired, resolved) == ([0], [61])


@pytest.mark.parametrize(("model", "seed"), [("auto", 0), *(("normal", seed) for seed in range(10))])
def test_percentile_rule_fires_when_three_percent_of_values_exceed_it(model, seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(100, 10, 3500)
    values[500:2000][rng.random(1500) < 0.03] = 600
    fired, resolved = find_transitions(values, model, "p99 above 150")
    assert 500 < fired[0] < 2000 < resolved[-1]


@pytest.mark.parametrize(
    ("rule", "fires"),
    [
        ("p90 above 80", True),
        ("p90 above 97", False),
        ("p90 below 97", True),
        ("p10 below 20", True),
        ("p10 above 20", False),
        ("median above 20", True),
    ],
)
def test_percentile_rule_tests_named_side(rule, fires):
    fired, _ = find_transitions(np.arange(600) * 37 % 100 + 0.5, "normal", rule)
    assert bool(fired) == fires


@pytest.mark.parametrize(("suffix", "index"), [("", 20), (" for 10", 49), (" for 5m", 45)])
def test_rule_fires_only_after_holding_for_duration(suffix, index):
    values = np.repeat([0.0, 10, 0, 10], [20, 4, 16, 20])
    model = stream.model("normal-known-sd", sd=1, window=1)
    assert find_transitions(values, model, f"above 5{suffix}", step=60)[0][0] == index


def test_monitor_rejects_an_event_without_time_under_a_timed_rule():
    monitor = stream.Monitor("normal", rules="above 5 for 5m")
    with pytest.raises(InvalidObservation, match="needs event times: pass time"):
        monitor.observe(10.0)
    assert monitor.observe(10.0, time=0).n == 1


def test_rules_resolve_separately():
    model = stream.model("binomial", trials=1000, window=2)
    records = replay_values([200] * 5 + [30] * 5, model, rules=["above 1%", "above 10%"], alert_rate=0)
    assert get_texts(records, "reason") == {0: "above 1%; above 10%"}
    assert get_texts(records, "resolved") == {6: "above 10%"}
    assert records["firing"].all()
