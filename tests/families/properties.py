"""What every family must obey. Each function takes a model and a list of events, and asserts."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import assume
from scipy import integrate

from stream.distributions.hurdle import HurdleDistribution
from stream.distributions.joint import Joint
from tests.support import flatten_result


def get_covariates(event, *without):
    return {name: given for name, given in event.items() if name not in ("value", "key", *without)}


def update_sequentially(model, events):
    state = model.initial()
    for event in events:
        state = model.update(state, event["value"], **get_covariates(event))
    return state


def update_in_batch(model, events):
    columns = (
        {name: [event[name] for event in events] for name in get_covariates(events[0])} if events else {}
    )
    return model.batch([event["value"] for event in events], **columns)


def assert_same_posterior(model, state, other):
    ours, theirs = (
        flatten_result(model.posterior(state).params),
        flatten_result(model.posterior(other).params),
    )
    ours = {name: x for name, x in ours.items() if "_root" not in name}
    size = max(abs(x) for x in ours.values() if math.isfinite(x))
    assert {name: theirs[name] for name in ours} == pytest.approx(
        ours, rel=1e-9, abs=min(1e-13 * size, 1e-3) + 1e-9
    )
    assert model.log_evidence(other) == pytest.approx(model.log_evidence(state), rel=1e-8, abs=1e-6)


def assert_order_and_shard_invariant(model, events, shuffled, cut):
    sequential = update_sequentially(model, events)
    assert_same_posterior(model, sequential, update_in_batch(model, shuffled))
    assert_same_posterior(model, sequential, update_sequentially(model, shuffled))
    first, second = update_sequentially(model, shuffled[:cut]), update_in_batch(model, shuffled[cut:])
    assert_same_posterior(model, sequential, model.merge(first, second))
    assert_same_posterior(model, sequential, model.merge(second, first))


def assert_weight_equals_repetition(model, events):
    weighted = [{**event, "weight": index % 3} for index, event in enumerate(events)]
    repeated = [event for index, event in enumerate(events) for _ in range(index % 3)]
    assert_same_posterior(model, update_sequentially(model, repeated), update_sequentially(model, weighted))


def log_likelihood(distribution, event):
    return (
        distribution.log_tails(event["value"])[1]
        if event.get("censored")
        else distribution.log_density(event["value"])
    )


def assert_scores_sum_to_evidence(model, events):
    state, scores = model.initial(), []
    for event in events:
        known = model.make_event(event["value"], **get_covariates(event))
        scores.append(log_likelihood(model.predict(state, known), {**event, "value": known.value}))
        state = model.update(state, event["value"], **get_covariates(event))
    assert math.fsum(scores) == pytest.approx(
        model.log_evidence(update_in_batch(model, events)), rel=1e-7, abs=1e-5
    )


def assert_bayes_rule_holds(model, events):
    state = update_sequentially(model, events)
    posterior, names = model.posterior(state), list(model.mle(state))
    sized = model.bind_dimensions(model.make_event(events[0]["value"], **get_covariates(events[0])))
    prior = sized.posterior(sized.scale(state, 0.0))
    if isinstance(posterior, Joint):
        point = dict(zip(names, (draws[0] for draws in posterior.joint_sample(1, 0).values()), strict=True))
        before, after = (each.joint_log_density(*point.values()) for each in (prior, posterior))
    else:
        point = {names[0]: posterior.mean if names[0] == "probabilities" else posterior.median}
        before, after = (each.log_density(point[names[0]]) for each in (prior, posterior))
    terms = []
    for event in events:
        known = model.make_event(event["value"], **get_covariates(event))
        terms.append(log_likelihood(model.likelihood(point, known), {**event, "value": known.value}))
    noise = 1e-7 * max(map(abs, [before, *terms, 100.0]))
    assert after == pytest.approx(before + math.fsum(terms) - model.log_evidence(state), abs=noise)


def integrate_density(distribution, low, high):
    """A positive range may span many orders of magnitude, so it is integrated over log(x)."""
    if low <= 0.0:
        return integrate.fixed_quad(lambda x: np.exp(distribution.log_density(x)), low, high, n=12)[0]
    limits = math.log(low), math.log(high)
    return integrate.fixed_quad(lambda t: np.exp(distribution.log_density(np.exp(t)) + t), *limits, n=12)[0]


def assert_predictive_normalises(predictive):
    """The density adds up to the probability between two quantiles, and the tails to the rest."""
    low, high = predictive.quantile(0.05), predictive.quantile(0.9)
    if predictive.discrete:
        high = min(high, low + 300)
        inside = math.fsum(math.exp(predictive.log_density(x)) for x in np.arange(low, high + 1).tolist())
        assert predictive.cdf(low - 1.0) + inside + predictive.above(high) == pytest.approx(1.0, abs=1e-9)
    else:
        zero_mass = predictive.cdf(0.0) if isinstance(predictive, HurdleDistribution) else 0.0
        if zero_mass:
            assert math.exp(predictive.log_density(0.0)) == pytest.approx(zero_mass)
        start, end = (zero_mass + p * (1.0 - zero_mass) for p in (0.05, 0.9))
        assume(predictive.quantile(end) < 1e15)
        edges = predictive.quantile(np.linspace(start, end, 60)).tolist()
        areas = (integrate_density(predictive, a, b) for a, b in itertools.pairwise(edges))
        assert sum(areas) == pytest.approx(end - start, abs=2e-4)
        assert predictive.cdf(edges[0]) + predictive.above(edges[-1]) == pytest.approx(
            1 - end + start, abs=1e-6
        )
