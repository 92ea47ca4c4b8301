"""Every registered family, at parameters that any of them can take."""

import stream
from stream.families import NAMES
from stream.families.inspection import get_parameter_names
from tests.families.cases import CASES

VECTORS = {
    "probabilities": [0.2, 0.5, 0.3],
    "coefficients": [0.5, -1.0, 2.0],
    "mean": [1.0, -2.0],
    "covariance": [[2.0, 0.6], [0.6, 1.0]],
}


def make_model(name, prior=None, **options):
    return CASES[name].model(name, prior, **options)


def get_covariates(name):
    return {"trials": 4} if name == "multinomial" else CASES[name].details


def is_scalar(name):
    model = make_model(name)
    return model.posterior(model.initial()).ordered


SCALAR_FAMILY_NAMES = [name for name in NAMES if is_scalar(name)]


def get_parameters(name, value=0.6):
    names = get_parameter_names(make_model(name))
    parameters = {each: value if name in SCALAR_FAMILY_NAMES else VECTORS.get(each, value) for each in names}
    if make_model(name).traits.takes == "label":
        return {"probabilities": dict(zip(("a", "b", "007"), parameters["probabilities"], strict=True))}
    return parameters


def make_likelihood(name, parameters=None):
    model = make_model(name)
    return model.likelihood(
        parameters or get_parameters(name), model.make_prediction_event(**get_covariates(name))
    )


def sample_state(name, size, rng, value=0.6):
    """The state of simulated events. A regression gets features that vary."""
    model, parameters = make_model(name), get_parameters(name, value)
    if "features" in model.traits.covariates:
        features = rng.normal(size=(size, 2))
        values = [
            model.likelihood(parameters, model.make_prediction_event(features=row)).sample(1, rng)[0]
            for row in features
        ]
        return model.batch(values, features=features)
    values = make_likelihood(name, parameters).sample(size, rng)
    return model.batch(values.tolist(), **get_covariates(name))


def is_regular(name):
    return type(make_model(name)).fisher is not stream.Family.fisher


REGULAR_FAMILY_NAMES = [name for name in NAMES if is_regular(name)]
