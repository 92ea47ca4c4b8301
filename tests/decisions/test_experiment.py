import copy
import pickle
from collections import Counter

import numpy as np
import polars as pl
import pytest
from pytest import approx

import stream
from stream.decisions import Experiment
from stream.information import bayes_factor
from tests.decisions.experiments import make_experiment
from tests.priors.family_fixtures import (
    SCALAR_FAMILY_NAMES,
    get_covariates,
    make_likelihood,
    make_model,
)


@pytest.mark.parametrize("name", SCALAR_FAMILY_NAMES)
def test_experiment_matches_table_and_monitor(name):
    rng, details = np.random.default_rng(7), get_covariates(name)
    keys, values = rng.choice(["a", "b", "007"], 90).tolist(), make_likelihood(name).sample(90, rng).tolist()
    live, monitor = Experiment(make_model(name)), stream.Monitor(make_model(name))
    for key, value in zip(keys, values, strict=True):
        live.observe(value, key, **details)
        monitor.observe(value, key, **details)
    expected = live.compare(lifts=False)
    from_table = stream.compare(
        pl.DataFrame({"key": keys, "value": values}), make_model(name), key="key", **details
    )
    assert from_table.sample_ratio == expected.sample_ratio
    for other in (from_table, stream.compare(monitor)):
        assert other.e_value == expected.e_value
        assert [(arm.key, arm.n) for arm in other] == [(arm.key, arm.n) for arm in expected]
        assert [arm.prob_best for arm in other] == approx([arm.prob_best for arm in expected])


def test_experiment_lognormal_lift_is_unit_invariant():
    for unit in (1e-3, 1e3):
        old = unit * np.array([9.0, 10, 11, 10.5])
        assert make_experiment(stream.model("lognormal"), a=old, b=1.2 * old).compare()[
            "b"
        ].lift.median == approx(0.2)


def test_experiment_with_window_has_no_e_value_or_decision():
    comparison = make_experiment(
        stream.model("bernoulli", "flat", window=2), a=[1, 1, 0, 0], b=[0, 1, 1]
    ).compare()
    assert comparison["a"].prob_best == approx(1 / 20)
    assert (comparison.e_value, comparison["b"].decision) == (None, "inconclusive")
    assert "no e-value" in comparison.to_dicts()[0]["reason"]


def test_experiment_is_unchanged_by_rejected_event():
    experiment = Experiment(stream.model("bernoulli"), shares={"a": 1, "b": 1})
    experiment.observe(1, "a")
    before = experiment.compare()
    for value, key in ((7, "a"), (1, "c")):
        with pytest.raises(stream.InvalidObservation):
            experiment.observe(value, key)
    assert experiment.compare() == before
    assert [arm.n for arm in before] == [1, 0]
    for name in ("auto", "categorical", "regression"):
        with pytest.raises(stream.UsageError):
            Experiment(stream.model(name))


def test_experiment_rejects_model_name():
    for use in (Experiment, lambda name: bayes_factor(name, name, [1])):
        with pytest.raises(stream.UsageError, match=r"stream.model\('bernoulli'\)"):
            use("bernoulli")


def test_comparison_repr_shows_verdict_and_leading_arms():
    experiment = Experiment(stream.model("binomial"))
    for arm in range(25):
        experiment.observe(100 + arm, arm, trials=1000)
    comparison = experiment.compare(lifts=False)
    first, leader, *_, last = repr(comparison).splitlines()
    assert comparison.verdict in first
    assert leader.startswith("  <Arm '24': inconclusive, n 1, estimate 0.1241, P(best) 0.")
    assert last == "  and 5 more"


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (None, {"statistic": "p90", "margin": "2%"}),
        (None, {"covariates": "before", "best": "low"}),
        (stream.model("gamma", shape=5), {"shares": {"a": 1, "b": 1, "unused": 1}}),
        (stream.model("poisson", half_life="1m"), {}),
    ],
)
def test_experiment_continues_after_copy_pickle_and_save(model, options, tmp_path):
    def observe_range(experiment, times):
        for time in times:
            covariates = {"before": time % 5} if "covariates" in options else {}
            experiment.observe(1 + time % 7, "ab"[time % 2], time=time, **covariates)

    original = Experiment(model, **options)
    observe_range(original, range(100))
    stream.save(original, tmp_path / "experiment.state")
    duplicates = [
        copy.copy(original),
        copy.deepcopy(original),
        pickle.loads(pickle.dumps(original)),
        stream.load(tmp_path / "experiment.state"),
    ]
    for experiment in (original, *duplicates):
        observe_range(experiment, range(100, 150))
    expected = original.compare(lifts=False).to_dicts()
    assert sum(arm["n"] for arm in expected) == 150
    assert [duplicate.compare(lifts=False).to_dicts() for duplicate in duplicates] == [expected] * 4


def test_load_rejects_experiment_continued_by_replay(tmp_path):
    path = tmp_path / "experiment.state"
    stream.save(make_experiment(stream.model("bernoulli"), a=[1, 0], b=[1]), path)
    stream.replay({"key": ["a"], "value": [1]}, "bernoulli", key="key", state=path)
    with pytest.raises(stream.StateError, match="continued with --state"):
        stream.load(path)


@pytest.mark.parametrize(
    ("value", "details", "message"),
    [
        (float("nan"), {"before": 1}, "value must be finite"),
        (5, {"trials": 4, "before": 1}, "integer from 0 to trials=4"),
        (5, {"exposure": 0, "before": 1}, "exposure must be positive"),
        (5, {"weight": -1, "before": 1}, "weight"),
        (5, {}, "covariates must have a finite number"),
        (5, {"covariates": [float("inf")]}, "covariates must have a finite number"),
    ],
)
def test_experiment_without_model_rejects_invalid_event(value, details, message):
    experiment = Experiment(covariates="before")
    with pytest.raises(stream.InvalidObservation, match=message):
        experiment.observe(value, "a", **details)
    assert len(experiment.compare()) == 0


@pytest.mark.parametrize("name", [None, "bernoulli"])
@pytest.mark.parametrize("best", ["high", "low"])
def test_select_arm_draws_with_probability_of_being_best(name, best):
    experiment = make_experiment(
        name and stream.model(name), options={"best": best}, a=[1] * 12 + [0] * 20, b=[1] * 16 + [0] * 16
    )
    rng = np.random.default_rng(11)
    counts = Counter(experiment.select_arm(rng) for _ in range(600))
    assert counts["b"] / 600 == approx(experiment.compare(lifts=False)["b"].prob_best, abs=0.05)


@pytest.mark.parametrize("name", [None, "normal", "lognormal", "exponential"])
def test_select_arm_explores_new_arm_and_converges_on_largest_mean(name):
    rng, means = np.random.default_rng(12), {"old": 10.0, "poor": 5.0, "new": 20.0}
    experiment = make_experiment(
        name and stream.model(name), old=rng.gamma(9, 10 / 9, 50), poor=rng.gamma(9, 5 / 9, 50)
    )
    experiment.add_arm("new")
    assert Counter(experiment.select_arm(rng) for _ in range(150))["new"] / 150 == approx(1 / 3, abs=0.12)
    choices = []
    for _ in range(150):
        choices.append(arm := experiment.select_arm(rng))
        experiment.observe(rng.gamma(9, means[arm] / 9), arm)
    assert choices[-50:].count("new") >= 45
    assert experiment.sample_ratio is None


def test_select_arm_requires_an_arm():
    with pytest.raises(stream.UsageError, match="add_arm"):
        Experiment().select_arm()
