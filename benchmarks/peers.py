"""Other libraries doing a model's work, one event at a time.

`update` only updates. `record` also scores the value, and summarises as much as the library can: so a peer never does
more than we do, and river and fast-bocpd do less. Where no library has a wrapper, the peer runs without it.
"""

import math
from datetime import datetime, timedelta

import fast_bocpd
import numpy as np
from conjugate import distributions as d
from conjugate import models as m
from river import linear_model, proba, utils
from scipy.special import betaincinv

EPOCH = datetime(1970, 1, 1)


class Peer:
    name = module = ""

    def update(self, state, value, details):
        state.update(value)
        return state

    def update_batch(self, values):
        """Process one key's values in one call. False if the library has no such call."""
        return False


class ConjugateModelsPeer(Peer):
    name, module = "conjugate-models", "conjugate.models"

    def __init__(self, prior, update, predictive=None):
        self._prior, self._update, self._predictive = prior, update, predictive

    def make_state(self):
        return self._prior

    def update(self, state, value, details):
        return self._update(state, value, **details)

    def record(self, state, value, details):
        after = self.update(state, value, details)
        if self._predictive is None:  # then the posterior's interval is all that it offers
            return after, {"interval": after.dist.interval(0.95)}
        before, next_predictive = (self._predictive(each, **details).dist for each in (state, after))
        fields = {"density": float((getattr(before, "pmf", None) or before.pdf)(value))}
        if hasattr(before, "interval"):
            fields |= {
                "below": float(before.cdf(value)),
                "interval": [*map(float, next_predictive.interval(0.95))],
            }
        return after, fields


class RiverPeer(Peer):
    name, module = "river", "river.proba"

    def __init__(self, make_state):
        self.make_state = make_state


class RiverGaussian(RiverPeer):
    def record(self, state, value, details):
        fitted = getattr(state, "obj", state)  # a window wraps it
        density, below = fitted(value), fitted.cdf(value)
        self.update(state, value, details)
        mean, sd = fitted.mu, fitted.sigma
        interval = [mean - 1.96 * sd, mean + 1.96 * sd]
        return state, {"density": density, "below": below, "mean": mean, "sd": sd, "interval": interval}


class RiverTimeWindow(RiverGaussian):
    def update(self, state, value, details):
        state.update(value, t=EPOCH + timedelta(seconds=details["time"]))
        return state


class RiverLognormal(RiverPeer):
    def update(self, state, value, details):
        state.update(math.log(value))
        return state

    def record(self, state, value, details):
        return GAUSSIAN.record(state, math.log(value), details)


class RiverBeta(RiverPeer):
    def record(self, state, value, details):
        share = state.alpha / (state.alpha + state.beta)
        state.update(value)
        interval = betaincinv(state.alpha, state.beta, (0.025, 0.975)).tolist()
        return state, {"log_score": math.log(share if value else 1.0 - share), "interval": interval}


class RiverLabels(RiverPeer):
    def record(self, state, value, details):
        mass = state(value)
        state.update(value)
        return state, {"mass": mass, "shares": {label: state(label) for label in state.counts}}


class RiverVectors(RiverPeer):
    def update(self, state, value, details):
        state.update(dict(enumerate(value)))
        return state

    def record(self, state, value, details):
        density = state(dict(enumerate(value)))
        self.update(state, value, details)
        return state, {"density": density, "mean": list(state.mu.values())}


class RiverRegression(RiverPeer):
    module = "river.linear_model"

    def update(self, state, value, details):
        state.learn_one(dict(enumerate(details["features"])), value)
        return state

    def record(self, state, value, details):
        features = dict(enumerate(details["features"]))
        before = state.predict_dist_one(features)
        state.learn_one(features, value)
        return state, {"density": before(value), "below": before.cdf(value), "mean": before.mu}


class BocpdPeer(Peer):
    """At 200 run lengths. It gives the probability of a change, and no predictive."""

    name, module = "fast-bocpd", "fast_bocpd"

    def __init__(self, likelihood):
        self._likelihood = likelihood

    def make_state(self):
        return fast_bocpd.BOCPD(self._likelihood, fast_bocpd.ConstantHazard(250), 200)

    def record(self, state, value, details):
        return state, {"change": float(state.update(value)[1])}

    def update_batch(self, values):
        self.make_state().batch_update(values)
        return True


BETA, GAMMA = d.Beta(1.0, 1.0), d.Gamma(3.0, 1.0)
GAUSSIAN = RiverGaussian(proba.Gaussian)
GAUSSIAN_BOCPD = BocpdPeer(fast_bocpd.GaussianNIG(0.0, 1.0, 1.0, 1.0))

BY_MODEL = {
    "normal": [GAUSSIAN],
    "normal-known-sd": [GAUSSIAN],
    "normal-known-mean": [GAUSSIAN],
    "lognormal": [RiverLognormal(proba.Gaussian)],
    "bernoulli": [RiverBeta(proba.Beta)],
    "binomial": [
        ConjugateModelsPeer(
            BETA,
            lambda prior, x, trials: m.binomial_beta(n=trials, x=x, prior=prior),
            lambda posterior, trials: m.binomial_beta_predictive(n=trials, distribution=posterior),
        )
    ],
    "negative-binomial": [
        ConjugateModelsPeer(
            d.Beta(3.0, 3.0),
            lambda prior, x: m.negative_binomial_beta(r=3, n=1, x=x, prior=prior),
            lambda posterior: m.negative_binomial_beta_predictive(r=3, distribution=posterior),
        )
    ],
    "poisson": [
        ConjugateModelsPeer(
            GAMMA,
            lambda prior, x: m.poisson_gamma(x_total=x, n=1, prior=prior),
            lambda posterior: m.poisson_gamma_predictive(distribution=posterior),
        )
    ],
    "exponential": [
        ConjugateModelsPeer(
            GAMMA,
            lambda prior, x: m.exponential_gamma(x_total=x, n=1, prior=prior),
            lambda posterior: m.exponential_gamma_predictive(distribution=posterior),
        )
    ],
    "gamma": [
        ConjugateModelsPeer(
            GAMMA,
            lambda prior, x: m.gamma_known_shape(x_total=x, n=1, alpha=2.5, prior=prior),
            lambda posterior: m.gamma_known_shape_predictive(distribution=posterior, alpha=2.5),
        )
    ],
    "hurdle-lognormal": [GAUSSIAN],
    "uniform": [
        ConjugateModelsPeer(d.Pareto(1.0, 1.0), lambda prior, x: m.uniform_pareto(x_max=x, n=1, prior=prior))
    ],
    "pareto": [
        ConjugateModelsPeer(
            GAMMA, lambda prior, x: m.pareto_gamma(n=1, ln_x_total=math.log(x), x_m=1.0, prior=prior)
        )
    ],
    "categorical": [RiverLabels(proba.Multinomial)],
    "multinomial": [
        ConjugateModelsPeer(
            d.Dirichlet(np.ones(3)),
            lambda prior, x: m.multinomial_dirichlet(x=np.array(x), prior=prior),
            lambda posterior: m.multinomial_dirichlet_predictive(distribution=posterior, n=12),
        )
    ],
    "multivariate-normal": [
        RiverVectors(proba.MultivariateGaussian),
        ConjugateModelsPeer(
            d.NormalInverseWishart(np.zeros(3), 1.0, 5.0, np.eye(3)),
            lambda prior, x: m.multivariate_normal(X=np.array([x]), prior=prior),
            lambda posterior: m.multivariate_normal_predictive(distribution=posterior),
        ),
    ],
    "regression": [RiverRegression(linear_model.BayesianLinearRegression)],
    "auto": [GAUSSIAN_BOCPD],  # no library has an equivalent; this is the closest
}

BY_CASE = {
    "normal, window 100": [RiverGaussian(lambda: utils.Rolling(proba.Gaussian, 100))],
    "normal, window 1h": [RiverTimeWindow(lambda: utils.TimeRolling(proba.Gaussian, timedelta(hours=1)))],
    "normal, changepoints": [GAUSSIAN_BOCPD],
    "auto, counts": [BocpdPeer(fast_bocpd.PoissonGamma(1.0, 1.0))],
}


def get_peers(case):
    return BY_CASE.get(case) or BY_MODEL[case.partition(",")[0]]
