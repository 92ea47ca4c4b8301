import copy
import itertools
import math

import numpy as np
import polars as pl
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import stream
from stream import families
from stream.engine.engine import Engine
from stream.engine.options import Settings
from stream.engine.state import serialization as saved_state
from tests.families import properties
from tests.families.cases import CASES
from tests.support import assert_compiled_monitor_agrees, flatten_result, make_event_frame

pytestmark = pytest.mark.parametrize("name", families.NAMES)

ALL_FIELDS = "default,posterior.median,predictive.median,info_gain"


def draw_model_and_events(data, name, min_size=0, proper=True, **extras):
    case = CASES[name]
    prior = data.draw(case.priors if proper else st.one_of(st.none(), case.priors))
    event = st.tuples(case.events, st.fixed_dictionaries(extras)).map(lambda parts: parts[0] | parts[1])
    return case.model(name, prior), data.draw(st.lists(event, min_size=min_size, max_size=12))


keys = st.sampled_from(["a", "007", "7", None])
weights = st.sampled_from([1.0, 0.25, 3.0, 0.0])


@given(st.data())
def test_update_batch_and_merge_agree(name, data):
    model, events = draw_model_and_events(data, name, weight=weights)
    cut = data.draw(st.integers(0, len(events)))
    properties.assert_order_and_shard_invariant(model, events, data.draw(st.permutations(events)), cut)


@given(st.data())
def test_weight_equals_repetition(name, data):
    properties.assert_weight_equals_repetition(*draw_model_and_events(data, name))


@given(st.data())
def test_log_scores_sum_to_log_evidence(name, data):
    properties.assert_scores_sum_to_evidence(*draw_model_and_events(data, name))


@given(st.data())
def test_posterior_satisfies_bayes_rule_pointwise(name, data):
    properties.assert_bayes_rule_holds(*draw_model_and_events(data, name, min_size=1))


@settings(max_examples=12)
@given(st.data())
def test_predictive_normalises(name, data):
    model, events = draw_model_and_events(data, name, min_size=4)
    state = properties.update_sequentially(model, events)
    predictive = model.predict(
        state, model.make_event(events[0]["value"], **properties.get_covariates(events[0]))
    )
    if predictive.ordered:
        assume(math.isfinite(predictive.quantile(0.9)) and predictive.quantile(0.9) < 1e15)
        properties.assert_predictive_normalises(predictive)
        assert predictive.to_scipy().cdf(predictive.median) == pytest.approx(
            predictive.cdf(predictive.median), rel=1e-6
        )
    elif predictive.discrete:
        total = sum(events[0]["value"]) if model.traits.takes == "vector" else None
        splits = [
            np.array(x, float)
            for x in itertools.product(range((total or 0) + 1), repeat=3)
            if sum(x) == total
        ]
        outcomes = splits or list(predictive.mean)
        assert math.fsum(math.exp(predictive.log_density(x)) for x in outcomes) == pytest.approx(1.0)
    else:  # importance sampling from a wider copy
        scipy_distribution = predictive.to_scipy()
        wider = type(scipy_distribution)(
            scipy_distribution.loc, 2.0 * scipy_distribution.shape, scipy_distribution.df
        )
        points = wider.rvs(1500, random_state=0)
        ratios = np.exp([predictive.log_density(x) for x in points] - wider.logpdf(points))
        assert ratios.mean() == pytest.approx(1.0, abs=0.06)


@given(st.data())
def test_states_are_immutable_values(name, data):
    model, events = draw_model_and_events(data, name, min_size=1, proper=False)
    state = properties.update_sequentially(model, events)
    before = copy.deepcopy(flatten_result(model.posterior(state).params))
    assert state == properties.update_sequentially(model, events)
    assert hash(state) == hash(properties.update_sequentially(model, events))
    assert model.update(
        state, events[0]["value"], **properties.get_covariates(events[0])
    ) != model.initial() or not any(flatten_result(model.statistics(state)).values())
    assert flatten_result(model.posterior(state).params) == pytest.approx(before, nan_ok=True, rel=0, abs=0)
    with pytest.raises(AttributeError):
        setattr(state, state.__struct_fields__[0], 1.0)


@settings(max_examples=15)
@given(st.data())
def test_engine_matches_monitor_under_any_chunking(name, data):
    model, events = draw_model_and_events(data, name, min_size=1, proper=False, key=keys, weight=weights)
    monitor = stream.Monitor(model, fields=ALL_FIELDS)
    expected = [monitor.observe(**event).to_dict() for event in events]
    cuts = sorted({0, len(events), *data.draw(st.lists(st.integers(0, len(events)), max_size=3))})
    table = make_event_frame(events)
    for compile in (False, True):
        engine = Engine(model, Settings.parse(fields=ALL_FIELDS), compile=compile)
        records = pl.concat(
            engine.process_batch(table[start:end]).records for start, end in itertools.pairwise(cuts)
        )
        assert flatten_result(records.to_dicts()) == flatten_result(expected)
        assert engine.counts == monitor.counts
    if model.traits.takes in ("number", "flag") and "features" not in model.traits.covariates:
        assert_compiled_monitor_agrees(model, events)


def test_numeric_family_compiles(name, caplog):
    model = CASES[name].model(name)
    value = {"vector": [1.0, 2.0], "label": "a"}.get(model.traits.takes, 1.0)
    Engine(model, compile=True).process_batch(make_event_frame([{"value": value, **CASES[name].details}]))
    assert "does not compile" not in caplog.text


@settings(max_examples=10)
@given(st.data())
def test_restored_state_gives_same_records(name, data):
    model, events = draw_model_and_events(data, name, min_size=1, proper=False, key=keys)
    table, cut = make_event_frame(events), data.draw(st.integers(0, len(events)))
    first, second = Engine(model, compile=False), Engine(model, compile=False)
    start = first.process_batch(table[:cut]).records
    saved_state.restore_state(second.store, saved_state.serialize_state(first.store))
    resumed = pl.concat([start, second.process_batch(table[cut:]).records])
    assert_frame_equal(resumed, Engine(model, compile=False).process_batch(table).records, check_exact=True)


@settings(max_examples=3)
@given(st.data())
def test_rejected_event_changes_nothing(name, data):
    model, events = draw_model_and_events(data, name, min_size=2, proper=False)
    case, monitor = CASES[name], stream.Monitor(model)
    for event in events:
        monitor.observe(**event, time=5)
    before, state = saved_state.serialize_state(monitor.store), monitor.state()
    non_finite = [math.nan] if model.traits.takes == "label" else [math.nan, math.inf, -math.inf]
    if model.traits.takes == "vector":
        non_finite = [[x, *events[0]["value"][1:]] for x in non_finite]
    bad = [{"value": value, **case.details} for value in (*non_finite, *case.invalid_values, None)]
    for event in bad + [{**events[0], "weight": weight} for weight in (-1, math.nan, math.inf)]:
        with pytest.raises(stream.InvalidObservation):
            model.update(state, event["value"], **properties.get_covariates(event))
        for key in (None, "new"):
            with pytest.raises(stream.InvalidObservation):
                monitor.observe(**event, key=key, time=99)
    assert saved_state.serialize_state(monitor.store) == before


@settings(max_examples=3)
@given(st.data())
def test_options_rebuild_the_model(name, data):
    model, _ = draw_model_and_events(data, name, proper=False)
    options = dict(model.options)
    assert stream.model(options.pop("model"), **options) == model
