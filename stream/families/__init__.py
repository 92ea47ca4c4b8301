"""One file per conjugate pair. A family is registered by its line in `_CLASS_NAMES`."""

from importlib import import_module
from typing import Any

from stream.core.family import Family

_CLASS_NAMES = {
    "bernoulli": "BernoulliModel",
    "binomial": "BinomialModel",
    "negative-binomial": "NegativeBinomialModel",
    "poisson": "PoissonModel",
    "exponential": "ExponentialModel",
    "gamma": "GammaModel",
    "normal": "NormalModel",
    "normal-known-sd": "NormalKnownSdModel",
    "normal-known-mean": "NormalKnownMeanModel",
    "lognormal": "LognormalModel",
    "hurdle-lognormal": "HurdleLognormalModel",
    "uniform": "UniformModel",
    "pareto": "ParetoModel",
    "categorical": "CategoricalModel",
    "multinomial": "MultinomialModel",
    "multivariate-normal": "MultivariateNormalModel",
    "regression": "RegressionModel",
}

NAMES = tuple(_CLASS_NAMES)


def get_family_class(name: str) -> type[Family[Any]]:
    family: type[Family[Any]] = getattr(
        import_module(f"{__name__}.{name.replace('-', '_')}"), _CLASS_NAMES[name]
    )
    return family


def __getattr__(name: str) -> type[Family[Any]]:
    """The typed classes, such as `stream.families.NormalModel`."""
    for model, class_name in _CLASS_NAMES.items():
        if class_name == name:
            return get_family_class(model)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
