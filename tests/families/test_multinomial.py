"""The multinomial against enumeration and scipy."""

import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.special import digamma, gammaln, logsumexp

import stream
from stream.core.errors import InvalidObservation, UsageError
from stream.core.event import Event
from stream.distributions.beta_binomial import BetaBinomial
from stream.distributions.dirichlet import Dirichlet
from stream.distributions.numerics.ranked_counts import MAX_ENUMERATED_OUTCOMES
from stream.families.multinomial import MultinomialModel

MODEL = MultinomialModel()


def make_model(alpha):
    return MultinomialModel(MultinomialModel.make_prior({"alpha": alpha}))


def make_predictive(alpha, trials):
    model = make_model(alpha)
    return model.predictive(model.initial(), trials=trials)


def enumerate_log_tails(alpha, trials):
    """Every outcome from the least likely up, its log mass and its exact surprise."""
    counts = np.zeros((1, 0))
    for _ in alpha[1:]:
        used = counts.sum(axis=1)
        kept = (counts[used + more <= trials] for more in range(trials + 1))
        counts = np.concatenate(
            [np.column_stack([rows, np.full(len(rows), more)]) for more, rows in enumerate(kept)]
        )
    counts = np.column_stack([counts, trials - counts.sum(axis=1)])
    log_masses = (gammaln(counts + alpha) - gammaln(counts + 1)).sum(axis=1)
    order = np.argsort(log_masses)
    log_masses = log_masses[order] - logsumexp(log_masses)
    tails = np.logaddexp.accumulate(log_masses)[np.searchsorted(log_masses, log_masses + 1e-8) - 1]
    return counts[order], log_masses, -tails / np.log(10)


def test_multinomial_counts_add_to_the_prior_and_scores_add_to_the_evidence():
    state, total = MODEL.initial(), 0
    for counts in [3, 0, 1], [0, 0, 0], [2, 5, 0]:
        total += MODEL.predictive(state, trials=sum(counts)).log_density(counts)
        state = MODEL.update(state, counts)
    assert MODEL.posterior(state).params == {"alpha": [5.5, 5.5, 1.5]}
    first, second = stats.dirichlet_multinomial([0.5] * 3, 4), stats.dirichlet_multinomial([3.5, 0.5, 1.5], 7)
    assert total == pytest.approx(first.logpmf([3, 0, 1]) + second.logpmf([2, 5, 0]))
    assert MODEL.log_evidence(state) == pytest.approx(total)
    assert MODEL.mle(state) == {"probabilities": [5 / 11, 5 / 11, 1 / 11]}
    assert MODEL.predictive(state).trials == 1


@pytest.mark.parametrize(
    ("alpha", "trials"),
    [([3, 1.5, 20], 12), ([0.5] * 4, 6), ([7] * 5, 5), ([1, 1, 1], 4), ([90, 0.2], 300), ([2, 0.5, 9, 4], 1)],
)
def test_log_tails_are_exact_for_few_outcomes(alpha, trials):
    predictive, (counts, log_masses, surprises) = (
        make_predictive(alpha, trials),
        enumerate_log_tails(alpha, trials),
    )
    assert [predictive.log_density(x) for x in counts] == pytest.approx(log_masses)
    assert [predictive.surprise(x) for x in counts] == pytest.approx(surprises, abs=1e-9)
    masses = np.exp(log_masses)
    assert np.exp(predictive.log_tails(counts[0])[0]) == pytest.approx(1)
    assert predictive.mean == pytest.approx(masses @ counts)
    assert predictive.variance == pytest.approx(masses @ (counts - predictive.mean) ** 2)
    assert predictive.entropy == pytest.approx(-masses @ log_masses)
    assert predictive.log_density(predictive.mode) == pytest.approx(log_masses[-1])


@pytest.mark.parametrize(
    ("alpha", "trials"),
    [
        ([900, 70, 30], 400),
        ([5, 3, 2], 300),
        ([0.5] * 3, 300),
        ([1, 1, 1], 300),
        ([1e4, 1e3], 21_000),
        ([0.5, 0.5], 21_000),
        ([100] * 6, 20),
        ([1000, 100, 30, 10, 3, 0.5], 20),
        ([1e5, 2.5, 0.5, 0.5], 60),
        (list(range(20, 140, 10)), 8),
    ],
)
def test_log_tails_are_within_stated_error_for_many_outcomes(alpha, trials):
    predictive, (counts, _, surprises) = make_predictive(alpha, trials), enumerate_log_tails(alpha, trials)
    assert len(counts) > MAX_ENUMERATED_OUTCOMES
    for level in *np.arange(0, 8, 0.5), 12, 20, 50, 100, 1e4:
        nearest = np.argmin(abs(surprises - level))
        exact = surprises[nearest]
        allowed = 0.5 + 0.02 * exact if exact < surprises[0] - 3 else np.log10(len(counts))
        assert predictive.surprise(counts[nearest]) == pytest.approx(exact, abs=allowed)


def test_multinomial_handles_a_billion_trials():
    predictive = make_predictive([5e11, 3e11, 2e11], 1e9)
    centre, step = np.array([5e8, 3e8, 2e8]), np.array([1e4, -1e4, 0])
    for far in 3, 9, 900:
        statistic = ((far * step) ** 2 / centre).sum() / 1.001
        assert predictive.surprise(centre + far * step) == pytest.approx(
            statistic / 2 / np.log(10), rel=0.02, abs=0.1
        )
    assert predictive.mode == pytest.approx(centre, rel=1e-6)
    expected = BetaBinomial(1e9, 5e11, 5e11).log_density(5e8 + 1e4)
    assert make_predictive([5e11, 5e11], 1e9).log_density([5e8 + 1e4, 5e8 - 1e4]) == pytest.approx(
        expected, rel=1e-10
    )


def test_monitor_scores_each_event_by_its_own_total():
    events, alpha, monitor = (
        [[5, 4, 0], [5, 5, 1], [3, 2, 0], [4, 4, 1]],
        np.full(3, 0.5),
        stream.Monitor(MODEL),
    )
    for counts in events:
        record = monitor.observe(counts)
        assert record.log_score == pytest.approx(
            stats.dirichlet_multinomial(alpha, sum(counts)).logpmf(counts)
        )
        assert not record.alert
        alpha += counts


def test_multinomial_accepts_limits_by_component():
    posterior = Dirichlet((2.0, 3.0))
    assert posterior.above([0.1, 0.7]) == pytest.approx([stats.beta(2, 3).sf(0.1), stats.beta(3, 2).sf(0.7)])
    for limits in [0.1] * 3, [[0.1] * 2] * 2:
        with pytest.raises(InvalidObservation):
            posterior.cdf(limits)
    with pytest.raises(UsageError, match=r"index must be in \[0, 1\]"):
        posterior.marginal(2)


def test_likelihood_allows_empty_category():
    known = MODEL.likelihood({"probabilities": [0.25, 0, 0.75]}, Event(np.nan, trials=4.0))
    assert known.log_density([1, 0, 3]) == pytest.approx(stats.binom(4, 0.25).logpmf(1))
    assert known.log_density([1, 1, 2]) == -np.inf
    assert known.surprise([3, 0, 1]) == pytest.approx(-np.log10(stats.binom(4, 0.25).sf(2)))
    assert known.entropy == pytest.approx(stats.binom(4, 0.25).entropy())


def test_dirichlet_matches_scipy():
    alpha, other = np.array([2.5, 7, 1.5, 4]), np.array([1, 3, 0.5, 9])
    ours, scipy_distribution = Dirichlet(tuple(alpha.tolist())), stats.dirichlet(alpha)
    assert ours.variance == pytest.approx(scipy_distribution.var())
    assert ours.entropy == pytest.approx(scipy_distribution.entropy())
    assert ours.log_density([0.1, 0.4, 0.2, 0.3]) == pytest.approx(
        scipy_distribution.logpdf([0.1, 0.4, 0.2, 0.3])
    )
    assert ours.mode == pytest.approx((alpha - 1) / 11)
    assert ours.interval(0.8)[0] == pytest.approx(stats.beta(alpha, 15 - alpha).ppf(0.1))
    log_betas = [gammaln(a).sum() - gammaln(a.sum()) for a in (alpha, other)]
    divergence = log_betas[1] - log_betas[0] + (alpha - other) @ (digamma(alpha) - digamma(15))
    assert ours.kl(Dirichlet(tuple(other.tolist()))) == pytest.approx(divergence)
    assert Dirichlet((1e18, 0.25, 0.5)).marginal(0).beta == 0.75


def test_posterior_with_zero_concentration_is_improper_until_observed():
    model = make_model(0)
    state = model.batch([[1, 0]])
    assert not model.posterior(state).proper and np.isnan(model.predictive(state).mean).all()
    assert model.posterior(model.update(state, [0, 3])).mean == pytest.approx([0.25, 0.75])
    assert model.log_evidence(state) is None


@pytest.mark.parametrize("counts", [[1, 2], [1, 2, -1], [1, 2, 1.5], [1, 2, np.nan], [2**53, 2**53, 0], 4])
def test_update_rejects_invalid_counts(counts):
    with pytest.raises(InvalidObservation):
        MODEL.update(MODEL.batch([[1, 2, 3]]), counts)


def test_update_requires_counts_to_sum_to_trials():
    with pytest.raises(InvalidObservation, match="sum is trials"):
        MODEL.update(MODEL.initial(), [1, 2], trials=4)


@pytest.mark.parametrize("alpha", [-1, [1], [], "a", [[1, 2]], [1, None]])
def test_model_rejects_invalid_priors(alpha):
    with pytest.raises(UsageError):
        make_model(alpha)


def test_replay_of_one_column_reports_required_column_count():
    with pytest.raises(stream.DataError, match="2 to 10000 categories, not 1"):
        stream.replay(pl.DataFrame({"value": [1, 2]}), MODEL)
