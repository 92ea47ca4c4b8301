"""Labels against brute force."""

import json
from collections import Counter
from math import log, log10

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import stream
from stream.core.errors import InvalidObservation, StateError, UsageError
from stream.distributions.categorical import UNSEEN
from stream.distributions.numerics.label_counts import MAX_DICT_LABELS
from stream.distributions.numerics.treap import add_copies, build_treap
from stream.families.categorical import CategoricalModel

MODEL = CategoricalModel()


def make_model(params):
    return CategoricalModel(CategoricalModel.make_prior(params))


def test_predictive_gives_new_label_a_proper_probability():
    state = MODEL.batch("aab")
    predictive = MODEL.predictive(state)
    assert predictive.mean == pytest.approx({"a": 4 / 7, "b": 2 / 7, UNSEEN: 1 / 7})
    assert predictive.log_density("z") == pytest.approx(log(1 / 7))
    assert [predictive.surprise(x) for x in "abz"] == pytest.approx([0, log10(7 / 3), log10(7)])
    assert predictive.mode == "a" and set(predictive.sample(200, 0)) == {"a", "b", UNSEEN}
    assert MODEL.log_evidence(state) == pytest.approx(log(1 * (1 / 1.5) * (0.5 / 2.5)))
    assert MODEL.predictive(MODEL.initial()).log_density("a") == 0


def test_predictive_probabilities_are_keyed_by_label():
    predictive = MODEL.predictive(MODEL.batch(["a", "a\0"]))
    assert predictive.above(0.5) == {"a": 0.4, "a\0": 0.4, UNSEEN: 0.2}
    assert [predictive.cdf(x)["a"] for x in (-1, 0, 1)] == [0, 0.6, 1]


def test_posterior_is_keyed_by_label():
    posterior = MODEL.posterior(MODEL.batch("aab"))
    assert posterior.params == {"alpha": {"a": 2, "b": 1}, "unseen": 0.5}
    scipy_distribution = stats.beta(1, 2.5)
    assert posterior.marginal("b").params == {"alpha": 1, "beta": 2.5}
    assert (posterior.sd["b"], posterior.interval(0.9)[1]["b"]) == pytest.approx(
        (scipy_distribution.std(), scipy_distribution.ppf(0.95))
    )
    assert posterior.above(0.5)["b"] == pytest.approx(scipy_distribution.sf(0.5))
    assert posterior.entropy == pytest.approx(stats.dirichlet([2, 1, 0.5]).entropy())


def test_kl_is_finite_for_new_label():
    before, after = (MODEL.posterior(MODEL.batch(labels)) for labels in ("aa", "aab"))
    expected = stats.beta(2, 1.5).expect(
        lambda p: stats.beta(2, 1.5).logpdf(p) - stats.beta(2, 0.5).logpdf(p)
    )
    assert after.kl(before) == pytest.approx(expected)


@pytest.mark.parametrize("others", [0, MAX_DICT_LABELS - 2])
@pytest.mark.parametrize("prior", [{"unseen": 0.5}, {"alpha": {"a": 2, "q": 0.25}, "unseen": 0.1}])
@given(
    st.lists(st.tuples(st.sampled_from("abcdefgh"), st.sampled_from([0, 1, 1, 2, 3.7]), st.floats(0.9, 1)))
)
def test_surprise_is_the_mass_of_outcomes_no_more_likely(prior, others, events):
    model = make_model(prior)
    weights = {f"other {index}": 1.0 + index % 3 for index in range(others)}
    state = model.batch(weights, weight=list(weights.values()))
    for label, weight, decay in events[:15]:
        state = model.update(model.scale(state, decay**0.1), label, weight=weight)
        weights = {name: x * decay**0.1 for name, x in weights.items()}
        weights[label] = weights.get(label, 0) + weight
    assert state.weights == pytest.approx({label: x for label, x in weights.items() if x})
    predictive = model.predictive(state)
    masses = predictive.mean
    assert sum(masses.values()) == pytest.approx(1)
    for label, mass in masses.items():
        rarer = sum(other for other in masses.values() if other <= mass * (1 + 1e-12))
        assert predictive.surprise(label) == pytest.approx(-log10(rarer), abs=1e-12)
    assert model.decode(json.loads(json.dumps(model.encode(state)))) == state


def test_decayed_label_ranks_as_new_and_is_eventually_removed():
    state = MODEL.update(MODEL.scale(MODEL.batch(["old"]), 1e-9), "recent", weight=100)
    assert MODEL.predictive(state).surprise("old") == MODEL.predictive(state).surprise("new")
    for _ in range(200):
        state = MODEL.update(MODEL.scale(state, 0.5), "recent")
    assert state.weights == pytest.approx({"recent": 2})
    assert MODEL.scale(state, 0.0) == MODEL.initial()


def test_treap_is_balanced_and_history_independent():
    def depth(node):
        return 0 if node is None else 1 + max(depth(node.left), depth(node.right))

    for weights in [float(n) for n in range(1, 2001)], [1.01**n for n in range(2000)]:
        rising = falling = None
        for up, down in zip(weights, reversed(weights), strict=True):
            rising, falling = add_copies(rising, up, 1), add_copies(falling, down, 1)
        assert rising == falling == add_copies(add_copies(rising, 7.5, 1), 7.5, -1)
        assert rising == build_treap(Counter(weights))
        assert depth(rising) < 40


@pytest.mark.parametrize("sizes", [(3, 4), (MAX_DICT_LABELS, MAX_DICT_LABELS), (500, 2), (500, 400)])
def test_merge_accepts_shards_of_any_size(sizes):
    first, second = list(range(sizes[0])), list(range(1, 2 * sizes[1], 2))
    assert MODEL.merge(MODEL.batch(first), MODEL.batch(second)) == MODEL.batch(first + second)


def test_states_are_values():
    state = MODEL.batch("ab")
    later = MODEL.update(state, "c")
    assert state.weights == {"a": 1, "b": 1}
    assert later == MODEL.batch("cba") and hash(later) == hash(MODEL.batch("cba"))


@pytest.mark.parametrize(
    "prior", [{"a": 2, "b": 2}, {"alpha": {"a": 2, "b": 2}}, {"labels": ["a", "b"], "alpha": 2}]
)
def test_prior_with_listed_labels_is_closed(prior):
    model = make_model(prior)
    assert model.predictive(model.batch("a")).mean == {"a": 0.6, "b": 0.4}
    assert model.predictive(model.initial()).log_density("c") == -float("inf")
    with pytest.raises(InvalidObservation, match=r"allows only \['a', 'b'\]"):
        model.update(model.initial(), "c")
    assert make_model(model.options["prior"]) == model


def test_prior_with_labels_and_unseen_is_open():
    model = stream.model("categorical", prior={"a": 2, "b": 1, "unseen": 1})
    assert model.predictive(model.batch("c")).mean == {"a": 0.4, "b": 0.2, "c": 0.2, UNSEEN: 0.2}


def test_posterior_works_as_next_prior():
    model = make_model(MODEL.posterior(MODEL.batch("aab")).params)
    assert model.posterior(model.batch("bc")).params == MODEL.posterior(MODEL.batch("aabbc")).params
    assert make_model(MODEL.posterior(MODEL.initial()).params) == MODEL
    in_a_table = stream.replay(pl.DataFrame({"value": list("aab")}), MODEL)["posterior"][-1]["params"]
    assert make_model(in_a_table) == model


def test_max_labels_rejects_new_label():
    model = CategoricalModel(max_labels=2)
    state = model.batch("ab")
    for refused in (
        lambda: model.update(state, "c"),
        lambda: model.merge(state, model.batch("c")),
        lambda: model.batch("abc"),
    ):
        with pytest.raises(InvalidObservation, match="max_labels=2"):
            refused()
    assert model.update(state, "a").weights == {"a": 2, "b": 1}


@pytest.mark.parametrize("label", [None, float("nan"), ["a"], UNSEEN, "x" * 4097])
def test_update_rejects_invalid_labels(label):
    with pytest.raises(InvalidObservation):
        MODEL.update(MODEL.initial(), label)


@pytest.mark.parametrize(
    "prior",
    [
        {},
        {"alpah": 1},
        {"alpha": 0},
        {"alpha": [1, 2]},
        {"a": 1, "b": -1},
        {"labels": "ab"},
        {"alpha": 1, "unseen": 1},
    ],
)
def test_model_rejects_invalid_priors(prior):
    with pytest.raises(UsageError):
        make_model(prior)


def test_decode_rejects_corrupt_counts():
    with pytest.raises(StateError):
        MODEL.decode({"counts": {"a": -1}, "total": 1, "unit": 1})
