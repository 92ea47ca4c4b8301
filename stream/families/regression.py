"""A value that depends linearly on features known beforehand."""

from collections.abc import Mapping
from math import fsum, hypot, nan, sqrt
from typing import Any, ClassVar

import numpy as np

from stream.core.errors import InvalidObservation, UsageError
from stream.core.event import MAX_MAGNITUDE, Event
from stream.core.frozen import StateVector
from stream.core.model import Traits
from stream.core.values import format_value, parse_vector
from stream.distributions.linear import LinearPosterior
from stream.distributions.normal import Normal
from stream.distributions.numerics.double_double import multiply_add
from stream.distributions.numerics.triangular import get_row_offset, get_triangle_size, make_empty_factor
from stream.distributions.numerics.vector_ops import pad_vector
from stream.distributions.student_t import StudentT
from stream.families.scatter import (
    ScatterFamily,
    ScatterPrior,
    ScatterStatistics,
    drop_undefined_root,
    factorize_prior_matrix,
    get_max_magnitude,
    is_definite,
    is_within,
    make_unpooled_statistics,
)
from stream.families.vectors import parse_prior_arrays, serialize_arrays

MAX_AXES = {"mu": 1, "kappa": 2, "alpha": 0, "beta": 0, "kappa_root": 2}
JEFFREYS = ScatterPrior("{}", 0, 0.0, -0.5)


def _make_row(features: Any, last: float) -> list[float]:
    """1, a user's features, and `last`. Lists, tuples and arrays take a fast path."""
    if type(features) is np.ndarray:
        features = features.tolist()
    if type(features) is list or type(features) is tuple:
        try:
            return [1.0, *map(float, features), last]
        except TypeError, ValueError, OverflowError:
            pass  # parse_vector raises the error
    return pad_vector(1.0, parse_vector(features, "features"), last)


class RegressionModel(ScatterFamily):
    """value ~ Normal(intercept + slopes . features, variance), with variance ~ InverseGamma(alpha, beta)
    and the coefficients ~ Normal(mu, variance / kappa). `dimension` counts the features.

    The default prior is flat in the coefficients and 1/sigma in the spread, which gives least squares.

    Args:
        prior: A result of `make_prior`.
        dimension: The number of features, or 0 to infer it from the first event.

    >>> model = RegressionModel()
    >>> state = model.batch([1, 3, 4, 6], features=[[0], [1], [2], [3]])
    >>> model.posterior(state).mean.round(6)
    array([1.1, 1.6])
    """

    name = "regression"
    traits = Traits(
        "a finite number with finite features, each up to 1e150 in size",
        covariates=("features",),
        required_covariates=("features",),
    )
    priors: ClassVar = {"jeffreys": JEFFREYS, "flat": ScatterPrior("{}", 0, -1.0, -0.5)}
    dimension_name = "features"
    extra_columns = 2

    prior: ScatterPrior = JEFFREYS

    def get_vector(self, event: Event) -> Any:
        return event.features

    def accepts(self, event: Event) -> bool:
        features, largest = event.features, get_max_magnitude(event.weight)
        return (
            self.accepts_length(len(features))
            and is_within(features, largest)
            and abs(event.value) <= largest
        )

    def make_row(self, event: Event) -> list[float]:
        return pad_vector(1.0, event.features, event.value)

    def build_prior_entries(self, size: int) -> list[float]:
        prior, last, low_offset = self.prior, size - 1, get_triangle_size(size) + size
        entries = prior.build_entries(0, size)
        for i in range(last):  # each pseudo-observation's value is the one that mu predicts
            offset, value, low = get_row_offset(size, i) - i, prior.get_mu(i), 0.0
            for k in range(i + 1, last if len(prior.upper) else 0):
                value, low = multiply_add(value, low, entries[offset + k], 0.0, prior.get_mu(k), 0.0)
            entries[offset + last], entries[low_offset + offset + last] = value, low
        entries[get_row_offset(size, last)] = prior.extra_pivot
        return entries

    def posterior(self, state: ScatterStatistics) -> LinearPosterior:
        factor, alpha = self.get_posterior_parameters(state)
        return LinearPosterior(factor, alpha)

    def predict(self, state: ScatterStatistics, event: Event) -> StudentT:
        size = len(event.features) + 2
        if state.data.size == 0:
            if not self.accepts_length(size - 2):
                return StudentT(nan, nan, nan)
            state = make_unpooled_statistics(make_empty_factor(size))
        if state.data.size != size:
            raise InvalidObservation("features must have the same length as the model's dimension")
        return self.posterior(state).predict_response(pad_vector(1.0, event.features, 0.0))

    def get_predictive(self, vector: StateVector, event: Event) -> StudentT:
        return self.predict(self.view_statistics(vector), event)

    def update(
        self, state: ScatterStatistics, value: Any, /, *, features: Any = None, **details: Any
    ) -> ScatterStatistics:
        is_scalar = isinstance(value, float) or (type(value) is int and abs(value) < 2**53)
        if is_scalar and features is not None and not details:  # fast path that builds no Event
            row = _make_row(features, float(value))
            if len(row) == state.data.size and hypot(*row) <= MAX_MAGNITUDE:
                return self.add_row(state, row, 1.0)
        return super().update(state, value, features=features, **details)

    def predictive(self, state: ScatterStatistics, /, *, features: Any = (), **details: Any) -> StudentT:
        if details:
            self.make_prediction_event(**details)  # rejects keywords that this model does not use
        row = _make_row(features, 0.0)
        if state.data.size == 0 and self.accepts_length(len(row) - 2):
            state = make_unpooled_statistics(make_empty_factor(len(row)))
        # hypot bounds every entry in one call, and nearly always suffices.
        if len(row) != state.data.size or not (hypot(*row) <= MAX_MAGNITUDE or is_within(row, MAX_MAGNITUDE)):
            expected_count = self.get_dimension(state) or self.dimension or f"1 to {self.max_dimension}"
            raise InvalidObservation(
                f"features {format_value(features)} are invalid: expected {expected_count} finite numbers"
            )
        return self.posterior(state).predict_response(row)

    def mle(self, state: ScatterStatistics) -> dict[str, Any]:
        fit = RegressionModel(dimension=self.dimension).posterior(state)
        return {
            "coefficients": fit.mu.tolist(),
            "variance": 2.0 * fit.beta / state.data.weight if fit.is_identified else nan,
        }

    def likelihood(self, parameters: Mapping[str, Any], event: Event) -> Normal:
        mean = fsum(np.multiply(parameters["coefficients"], [1.0, *event.features]))
        return Normal(mean, sqrt(parameters["variance"]))

    def fisher(self, parameters: Mapping[str, Any], event: Event) -> Any:
        row, variance = np.array([1.0, *event.features, 0.0]), parameters["variance"]
        information = np.outer(row, row) / variance
        information[-1, -1] = 0.5 / variance**2
        return information

    @classmethod
    def make_prior(cls, params: Mapping[str, Any]) -> ScatterPrior:
        """`mu` is a number or a list, intercept first, and `kappa` a number, a diagonal or a matrix."""
        params = drop_undefined_root(params, "kappa_root")
        if set(params) - {"kappa_root"} != {"mu", "kappa", "alpha", "beta"}:
            raise UsageError(
                f"a regression prior takes mu, kappa, alpha, beta; got {format_value(list(params))}"
            )
        arrays, length = parse_prior_arrays(cls.name, params, MAX_AXES)
        if length == 1 or length > cls.max_dimension + 1:
            raise UsageError(
                f"the prior's lists hold the intercept and then 1 to {cls.max_dimension} features"
            )
        pivots, upper = factorize_prior_matrix("kappa", arrays["kappa"], arrays.get("kappa_root"))
        alpha, squares = float(arrays["alpha"]), 2.0 * factorize_prior_matrix("beta", arrays["beta"])[0][0]
        mu, definite = tuple(arrays["mu"].ravel().tolist()), is_definite(pivots, squares)
        proper = definite and alpha > 0.0
        return ScatterPrior(
            serialize_arrays(arrays),
            max(length - 1, 0),
            alpha,
            0.0,
            mu,
            pivots,
            upper,
            squares,
            definite,
            proper,
        )
