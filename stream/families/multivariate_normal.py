"""Vectors of measurements with unknown mean and covariance."""

from collections.abc import Mapping
from math import nan
from typing import Any, ClassVar

import numpy as np

from stream.core.errors import UsageError
from stream.core.event import Event
from stream.core.model import Traits
from stream.core.values import format_value
from stream.distributions.multivariate_t import MultivariateNormal, MultivariateT, make_multivariate_normal
from stream.distributions.normal_inverse_wishart import NormalInverseWishart
from stream.distributions.numerics.vector_ops import pad_vector
from stream.families.scatter import (
    ScatterFamily,
    ScatterPrior,
    ScatterStatistics,
    drop_undefined_root,
    factorize_prior_matrix,
    get_max_magnitude,
    is_definite,
    is_within,
)
from stream.families.vectors import parse_prior_arrays, serialize_arrays

MAX_AXES = {"mu": 1, "kappa": 0, "nu": 0, "psi": 2, "psi_root": 2, "alpha": 0, "beta": 1}
PRIOR_FORMS = (
    {"mu", "kappa", "nu", "psi"},
    {"mu", "kappa", "nu", "psi", "psi_root"},
    {"mu", "kappa", "alpha", "beta"},
)
JEFFREYS = ScatterPrior("{}", 0, -0.5, 0.0)


class MultivariateNormalModel(ScatterFamily):
    """value ~ Normal(mean, covariance), with covariance ~ InverseWishart(nu, psi) and
    mean ~ Normal(mu, covariance / kappa).

    The default prior, det(covariance)^(-(dimension + 1) / 2), gives Hotelling's regions.

    Args:
        prior: A result of `make_prior`.
        dimension: The number of components, or 0 to infer it from the first event.

    >>> model = MultivariateNormalModel()
    >>> model.posterior(model.batch([[0, 0], [2, 1], [1, 5]]))
    NormalInverseWishart(mu=[1.0, 2.0], kappa=3.0, nu=2.0, psi=[[2.0, 1.0], [1.0, 14.0]])
    """

    name = "multivariate-normal"
    traits = Traits("a list of finite numbers, each up to 1e150 in size", "vector")
    priors: ClassVar = {"jeffreys": JEFFREYS, "flat": ScatterPrior("{}", 0, -1.0, -0.5)}
    dimension_name = "components"
    extra_columns = 1

    prior: ScatterPrior = JEFFREYS

    def accepts(self, event: Event) -> bool:
        return self.accepts_length(len(event.value)) and is_within(
            event.value, get_max_magnitude(event.weight)
        )

    def make_row(self, event: Event) -> list[float]:
        return pad_vector(1.0, event.value, 0.0)  # the factor never reads the last

    def build_prior_entries(self, size: int) -> list[float]:
        entries = self.prior.build_entries(1, size)
        entries[0] = self.prior.extra_pivot
        for k in range(1, size):
            entries[k] = self.prior.get_mu(k - 1)
        return entries

    def posterior(self, state: ScatterStatistics) -> NormalInverseWishart:
        factor, alpha = self.get_posterior_parameters(state)
        return NormalInverseWishart(factor, alpha)

    def predict(self, state: ScatterStatistics, event: Event) -> MultivariateT:
        return self.posterior(state).get_noisy_mean(1.0)

    def mle(self, state: ScatterStatistics) -> dict[str, Any]:
        fit = MultivariateNormalModel(dimension=self.dimension).posterior(state)
        return {"mean": fit.mu.tolist(), "covariance": (fit.psi / (state.data.weight or nan)).tolist()}

    def likelihood(self, parameters: Mapping[str, Any], event: Event) -> MultivariateNormal:
        return make_multivariate_normal(parameters["mean"], parameters["covariance"])

    def fisher(self, parameters: Mapping[str, Any], event: Event) -> Any:
        """In the mean, and then the covariance's upper triangle row by row."""
        precision = np.linalg.inv(parameters["covariance"])
        i, j = np.triu_indices(len(precision))
        pairs = (
            precision[np.ix_(i, i)] * precision[np.ix_(j, j)]
            + precision[np.ix_(i, j)] * precision[np.ix_(j, i)]
        )
        multiplicity, corner = np.where(i == j, 0.5, 1.0), np.zeros((len(precision), len(i)))
        return np.block([[precision, corner], [corner.T, pairs * np.outer(multiplicity, multiplicity)]])

    @classmethod
    def make_prior(cls, params: Mapping[str, Any]) -> ScatterPrior:
        """`mu` is a number or a list, and `psi` a number, a diagonal or a matrix.

        With `alpha` and `beta` for `nu` and `psi`, each component has the prior that `normal` would give it.
        """
        params = drop_undefined_root(params, "psi_root")
        if set(params) not in PRIOR_FORMS:
            forms = "mu, kappa, nu, psi or mu, kappa, alpha, beta"
            raise UsageError(f"a {cls.name} prior takes {forms}; got {format_value(list(params))}")
        arrays, length = parse_prior_arrays(cls.name, params, MAX_AXES)
        if length > cls.max_dimension:
            raise UsageError(f"the {cls.name} model takes up to {cls.max_dimension} components, not {length}")
        if "psi" in arrays:
            alpha, alpha_per_column = 0.5 * float(arrays["nu"]), 0.0
            pivots, upper = factorize_prior_matrix("psi", arrays["psi"], arrays.get("psi_root"))
        else:
            alpha, alpha_per_column = float(arrays["alpha"]) - 0.5, 0.5
            pivots, upper = factorize_prior_matrix("beta", 2.0 * arrays["beta"])
        mu, kappa = (
            tuple(arrays["mu"].ravel().tolist()),
            factorize_prior_matrix("kappa", arrays["kappa"])[0][0],
        )
        definite = is_definite(pivots, kappa)
        proper = definite and alpha + 0.5 + (alpha_per_column - 0.5) * max(length, 1) > 0.0
        return ScatterPrior(
            serialize_arrays(arrays),
            length,
            alpha,
            alpha_per_column,
            mu,
            pivots,
            upper,
            kappa,
            definite,
            proper,
        )
