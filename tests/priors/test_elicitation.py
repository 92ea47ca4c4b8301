"""Elicited priors, as text and as mappings."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import stream
from stream.distributions import Beta, Gamma, InverseGamma, Normal
from stream.engine.stream_spec import StreamSpec
from stream.families import NAMES
from stream.priors import from_interval, from_mean
from stream.priors.parsing import parse_prior
from tests.priors.family_fixtures import SCALAR_FAMILY_NAMES, make_model, sample_state


def get_main_marginal(prior):
    return next(iter(prior.marginals.values())) if hasattr(prior, "marginals") else prior


@pytest.mark.parametrize("name", SCALAR_FAMILY_NAMES)
@pytest.mark.parametrize(
    ("low", "high", "level"), [(0.01, 0.05, 0.9), (1e-9, 0.999, 0.5), (0.4999, 0.5001, 0.999)]
)
def test_from_interval_matches_tail_probabilities(name, low, high, level):
    prior = get_main_marginal(make_model(name, {"low": low, "high": high, "level": level}).prior)
    assert (prior.cdf(low), prior.above(high)) == approx([(1 - level) / 2] * 2, rel=1e-6)


@pytest.mark.parametrize("name", SCALAR_FAMILY_NAMES)
def test_from_mean_matches_mean_and_sd(name):
    prior = get_main_marginal(make_model(name, "mean=30%, sd=.05").prior)
    assert (prior.mean, prior.sd) == approx((0.3, 0.05))


@pytest.mark.parametrize(
    "name", [name for name in SCALAR_FAMILY_NAMES if name not in ("uniform", "normal-known-sd")]
)
def test_from_mean_strength_equals_event_count(name):
    """Data as strong as the prior halve the variance."""
    spread = {"spread": 0.6**0.5} if "variance" in getattr(make_model(name).prior, "marginals", ()) else {}
    model = make_model(name, {"mean": 0.6, "strength": 3000, **spread})
    events = {"binomial": 1000, "poisson": 1500}.get(name, 3000)  # these have 3 trials and an exposure of 2
    posterior = model.posterior(sample_state(name, events, np.random.default_rng(0)))
    assert get_main_marginal(model.prior).mean == approx(0.6)
    assert posterior.variance / get_main_marginal(model.prior).variance == approx(0.5, rel=0.08)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("bernoulli", " FLAT ", Beta(1.0, 1.0)),
        ("bernoulli", "alpha=2,beta=1", Beta(2.0, 1.0)),
        ("bernoulli", "alpha = .5, beta = 5E-1,", Beta(0.5, 0.5)),
        ("bernoulli", '{"alpha": 2, "beta": 1}', Beta(2.0, 1.0)),
        ("bernoulli", "mean=25%,strength=8", Beta(2.0, 6.0)),
        ("bernoulli", "about 25%, worth 8 visitors", Beta(2.0, 6.0)),
        ("bernoulli", "maxent", Beta(1.0, 1.0)),
        ("poisson", "maxent:mean=4", Gamma(1.0, 0.25)),
        ("exponential", "mean=0.5,strength=3", Gamma(3.0, 6.0)),
        ("normal-known-sd", "maximum entropy, mean=-1, variance=4", Normal(-1.0, 2.0)),
        ("normal-known-mean", "mean=4,strength=6", InverseGamma(4.0, 12.0)),
    ],
)
def test_build_prior_parses_text(name, text, expected):
    assert make_model(name, text).prior == expected


@pytest.mark.parametrize(
    "text",
    [
        "between 1% and 5%, 90% sure",
        "Between 0.01 and 0.05 with 90% probability",
        "between 1 and 5 %,  90 % certain",
        "1% to 5%, .9 sure",
        "low=1%,high=5%,level=90%",
    ],
)
def test_parse_prior_accepts_interval_spellings(text):
    assert parse_prior(text) == {"low": 0.01, "high": 0.05, "level": 0.9}


def test_from_interval_has_one_tail_at_range_bound():
    for name in ("bernoulli", "poisson"):
        assert stream.model(name, "below 5%, 90% sure").prior.cdf(0.05) == approx(0.9)
    assert stream.model("bernoulli", "between 99% and 100%").prior.above(0.99) == approx(0.95)


def test_from_interval_spread_sets_data_scale():
    model = stream.model("normal", "between 95 and 105, 90% sure, spread 30")
    assert model.prior.interval(0.9) == approx((95, 105))
    assert model.prior.beta / model.prior.alpha == approx(900)
    assert from_mean(stream.model("normal-known-sd", sd=6), 1, 9) == Normal(1.0, 2.0)
    without_spread = stream.model("normal", "mean=10,strength=3")
    assert without_spread.posterior(without_spread.batch([14])).mode == 11


def test_build_prior_parses_lists_and_labels():
    assert stream.model("multinomial", "mean=[25%,75%],strength=4").prior.params == {"alpha": [1, 3]}
    labels = stream.model("categorical", "alpha={GET=3, 'a,b'=1, 007=2}, unseen=.5").prior
    assert labels.params == {"alpha": {"007": 2, "GET": 3, "a,b": 1}, "unseen": 0.5}
    assert list(stream.model("categorical", "labels=[200,404],alpha=1").prior.alpha) == ["200", "404"]
    regression = stream.model("regression", "mu=[0,1],kappa=[[2,1],[1,2]],alpha=2,beta=1")
    assert regression.posterior(regression.initial()).kappa == approx(np.array([[2, 1], [1, 2]]))


@pytest.mark.parametrize("name", NAMES)
def test_build_prior_accepts_posterior(name):
    model, rng = make_model(name), np.random.default_rng(4)
    first, second = sample_state(name, 12, rng), sample_state(name, 7, rng)
    expected = model.posterior(model.merge(first, second))
    continued = make_model(name, model.posterior(first)).posterior(second)
    assert expected.kl(continued) == approx(0, abs=1e-12)


def test_build_prior_accepts_record_of_same_distribution():
    record = stream.Monitor(stream.model("bernoulli")).observe(1)
    for form in (record, record.posterior, record.to_dict(), record.to_dict()["posterior"]):
        assert stream.model("binomial", form).prior == Beta(1.5, 0.5)
        with pytest.raises(stream.UsageError, match="inverse-gamma distribution, got 'beta'"):
            stream.model("normal-known-mean", form, mean=0)


def test_stream_options_accept_elicited_prior_but_no_file(tmp_path):
    spec = StreamSpec.parse({"model": "bernoulli", "prior": {"low": 0.01, "high": 0.05, "level": 0.9}})
    assert spec.build_model().prior == from_interval(stream.model("bernoulli"), 0.01, 0.05, 0.9)
    monitor = stream.Monitor(stream.model("bernoulli"))
    monitor.observe(1)
    stream.save(monitor, tmp_path / "old.state")
    with pytest.raises(stream.UsageError, match="is not jeffreys, flat"):
        StreamSpec.parse({"model": "bernoulli", "prior": str(tmp_path / "old.state")})


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("bernoulli", "uniform", r"parameters \(alpha=...,beta=...\)"),
        ("bernoulli", "alpha=1", "takes alpha, beta"),
        ("bernoulli", "alpha=1,alpha=2", "twice"),
        ("bernoulli", "alpha=1 beta=2", "expected a comma"),
        ("bernoulli", "alpha=[1,beta=2", "expected a comma or ]"),
        ("bernoulli", "alpha=nan,beta=1", "must be a number"),
        ("bernoulli", "between 5% and 1%", "low must be below high"),
        ("bernoulli", "between 1 and 5", "inside 0 to 1"),
        ("bernoulli", "between 0.01 and 5%", "both ends as percentages"),
        ("bernoulli", "between 1% and 5%, 90 sure", r"must be in \(0, 1\)"),
        ("bernoulli", "mean=3%", "either a strength"),
        ("bernoulli", "mean=.5,sd=.6", "must have an sd below 0.5"),
        ("bernoulli", "mean=.5,strength=2,spread=1", "only for models whose variance"),
        ("normal", "maxent:mean=0,sd=1", "give a normal distribution"),
        ("normal", "below 5", "requires both low and high"),
        ("normal-known-sd", "mean=0,strength=2", "model's own sd"),
        ("regression", "between 1 and 2", "several parameters"),
        ("categorical", "maxent:outcomes=[1,2],mean=3", "impossible"),
        ("multinomial", "mean=[.5,.6],strength=2", "add up to 1"),
        ("bernoulli", "alpha=" + "[" * 5000, "less nesting"),
    ],
)
def test_build_prior_error_names_cause(name, text, message):
    with pytest.raises(stream.UsageError, match=message):
        make_model(name, text)


numbers = st.one_of(
    st.sampled_from([0, 1, -1, 2, 0.5, 0.9, 1e-300, 1e-30, 1e30, 1e299, 5e-324, 10**400, 1 - 1e-16]),
    st.floats(),
)
values = st.recursive(
    st.one_of(numbers, numbers, st.none(), st.booleans(), st.text(max_size=2)),
    lambda inner: st.one_of(
        st.lists(inner, max_size=3), st.dictionaries(st.sampled_from("ab"), inner, max_size=2)
    ),
    max_leaves=4,
)
FORMS = [
    "low high",
    "low high level",
    "low high level spread",
    "mean sd",
    "mean sd spread",
    "mean strength",
    "mean strength spread",
    "alpha beta",
    "mean mean_log",
    "mean_log mean_log_complement",
    "low mean_log",
    "outcomes mean strength",
    "outcomes",
    "family params",
]
mappings = st.sampled_from(FORMS).flatmap(
    lambda form: st.fixed_dictionaries(dict.fromkeys(form.split(), st.one_of(numbers, numbers, values)))
)
text_fragments = st.sampled_from(
    [*"=,[]{}:%.-e\"' 0159", "between ", " and ", " sure", "alpha", "beta", "mean", "maxent"]
)


@settings(max_examples=400)
@given(
    st.sampled_from(NAMES),
    st.one_of(
        mappings, mappings.map(lambda x: {"maxent": x}), st.lists(text_fragments).map("".join), st.text()
    ),
)
def test_build_prior_returns_model_or_raises_usage_error(name, prior):
    try:
        model = make_model(name, prior)
    except stream.UsageError as error:
        assert str(error)
    else:
        assert (
            stream.model(**{"name" if key == "model" else key: x for key, x in model.options.items()})
            == model
        )
