"""One case for each family: what its events and its proper priors look like. The property tests use it."""

from dataclasses import dataclass, field

from hypothesis import strategies as st

import stream


@dataclass
class FamilyCase:
    events: st.SearchStrategy
    priors: st.SearchStrategy
    constants: dict = field(default_factory=dict)
    invalid_values: tuple = ()
    """Values that the model must reject, besides NaN and the infinities."""

    details: dict = field(default_factory=dict)
    """What is known beforehand about a typical event."""

    def model(self, name, prior=None, **options):
        return stream.model(name, prior, **self.constants, **options)


def between(low, high):
    return st.floats(low, high).map(lambda x: x if abs(x) > 1e-9 else max(low, 0.0))


def events(value, **details):
    return st.fixed_dictionaries({"value": value, **details})


def priors(**params):
    return st.fixed_dictionaries(params)


def vectors(element, size):
    return st.lists(element, min_size=size, max_size=size)


strength = between(0.05, 50.0)
amount = st.one_of(between(0.01, 100.0), between(1e5, 1e7))
count = st.one_of(st.integers(0, 12), st.integers(0, 10**5))
real = st.one_of(between(-100.0, 100.0), between(-5.0, 5.0).map(lambda x: x + 1e9), st.just(-1e12))
moderate = between(-50.0, 50.0)

beta = priors(alpha=strength, beta=strength)
gamma = priors(shape=strength, rate=strength)
normal_inverse_gamma = priors(
    mu=st.one_of(moderate, st.just(1e9)), kappa=strength, alpha=strength, beta=strength
)
successes_of_trials = st.tuples(count, count).map(lambda pair: {"value": pair[0], "trials": sum(pair)})

CASES = {
    "bernoulli": FamilyCase(events(st.integers(0, 1)), beta, invalid_values=(7, 0.5, -1, "maybe")),
    "binomial": FamilyCase(successes_of_trials, beta, invalid_values=(5, 1.5, -1), details={"trials": 3}),
    "negative-binomial": FamilyCase(events(count), beta, {"size": 2.5}, invalid_values=(1.5, -1)),
    "poisson": FamilyCase(
        events(count, exposure=between(0.01, 100.0)), gamma, invalid_values=(1.5, -1), details={"exposure": 2}
    ),
    "exponential": FamilyCase(
        events(st.one_of(amount, st.just(0.0)), censored=st.booleans()), gamma, invalid_values=(-1,)
    ),
    "gamma": FamilyCase(events(amount), gamma, {"shape": 3.5}, invalid_values=(0, -1)),
    "normal": FamilyCase(events(real), normal_inverse_gamma, invalid_values=(1e200, "three")),
    "normal-known-sd": FamilyCase(
        events(st.one_of(moderate, st.just(1e4)), sd=between(0.1, 30.0)),
        priors(mu=moderate, sigma=strength),
        details={"sd": 2},
    ),
    "normal-known-mean": FamilyCase(events(real), beta, {"mean": 3.0}),
    "lognormal": FamilyCase(
        events(amount),
        priors(mu=moderate, kappa=strength, alpha=strength, beta=strength),
        invalid_values=(0, -1),
    ),
    "hurdle-lognormal": FamilyCase(
        events(st.one_of(st.just(0.0), amount)),
        priors(
            positives=strength, zeros=strength, mu=moderate, kappa=strength, alpha=strength, beta=strength
        ),
        invalid_values=(-1,),
    ),
    "uniform": FamilyCase(events(amount), priors(shape=strength, minimum=strength), invalid_values=(-1,)),
    "pareto": FamilyCase(
        events(amount.map(lambda x: x + 2.0)), gamma, {"minimum": 2.0}, invalid_values=(1.9,)
    ),
    "categorical": FamilyCase(
        events(st.sampled_from(["a", "b", "007"])),
        priors(alpha=st.fixed_dictionaries({"a": strength, "b": strength, "007": strength})),
    ),
    "multinomial": FamilyCase(
        events(vectors(st.integers(0, 6), 3).filter(any)),
        priors(alpha=vectors(strength, 3)),
        invalid_values=([1, -1, 0], [0.5, 1, 1]),
    ),
    "multivariate-normal": FamilyCase(
        events(vectors(st.one_of(moderate, st.just(1e4)), 2)),
        priors(mu=vectors(moderate, 2), kappa=strength, nu=between(2.5, 20.0), psi=vectors(strength, 2)),
    ),
    "regression": FamilyCase(
        events(st.one_of(moderate, st.just(1e4)), features=vectors(moderate, 2)),
        priors(mu=vectors(moderate, 3), kappa=vectors(strength, 3), alpha=strength, beta=strength),
        details={"features": [1.0, 2.0]},
    ),
}
