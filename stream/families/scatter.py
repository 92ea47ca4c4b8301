"""The base class of the families whose summary is a triangular factor of sums of products."""

from collections.abc import Iterable
from hashlib import sha256
from math import sqrt
from typing import Any, ClassVar

import numpy as np
from msgspec.structs import force_setattr

from stream.core.errors import UsageError
from stream.core.event import MAX_MAGNITUDE, Event
from stream.core.family import Sample
from stream.core.frozen import Frozen, StateVector
from stream.distributions.linear import SequentialRegressionPosterior
from stream.distributions.numerics import HALF_LOG_2PI
from stream.distributions.numerics.gram import factorize_matrix, factorize_rows
from stream.distributions.numerics.triangular import (
    MIN_PIVOT,
    TriangularFactor,
    fill_column_squares,
    get_factor_state_size,
    get_row_offset,
    make_empty_factor,
    make_zero_entries,
    read_factor,
)
from stream.distributions.numerics.vector_ops import FrozenVector, call_cached, freeze_vector
from stream.distributions.vector import FloatArray
from stream.families.vectors import VectorFamily, VectorPrior


class ScatterPrior(VectorPrior):
    """A prior as pseudo-observations, whose products are added to the data's.

    The last column's variance has the shape `alpha`, plus `alpha_per_column` for every other column. `pivots` and
    `upper` are D and U of the prior's matrix, and `extra_pivot` is the pivot of the one column that it leaves out.
    A vector of length one applies to every column, and an empty `upper` for the identity.
    `prior_hash` identifies the prior's rows, and is 0 if there are none.
    """

    alpha: float
    alpha_per_column: float
    mu: FrozenVector = (0.0,)
    pivots: FrozenVector = ()
    upper: FrozenVector = ()
    extra_pivot: float = 0.0
    definite: bool = False
    proper: bool = False
    prior_hash: int = 0

    def __post_init__(self) -> None:
        if self.pivots:
            digest = sha256(self.params_json.encode()).digest()
            force_setattr(self, "prior_hash", 1 + int.from_bytes(digest[:7], "big"))  # type: ignore[arg-type]

    def get_mu(self, index: int) -> float:
        return self.mu[index % len(self.mu)]

    def build_entries(self, first: int, size: int) -> list[float]:
        """The entries of a factor with `size` columns, holding the prior's matrix from column `first` on."""
        entries, count = make_zero_entries(size), size - 1
        for i in range(count):
            offset = get_row_offset(size, first + i) - i
            entries[offset + i] = self.pivots[i % len(self.pivots)]
            if len(self.upper):
                for k in range(i + 1, count):
                    entries[offset + k] = self.upper[i * count + k]
        return entries


class ScatterStatistics(Frozen):
    """The factor of the `data`, and the same `pooled` with the rows of the prior that has this `prior_hash`.

    Only `data` is ever merged or scaled, so the prior counts once, and a state suits a model with any prior.
    `pooled` is a cache: updating it takes O(d^2) per event, and recomputing it takes O(d^3).
    """

    data: TriangularFactor
    pooled: TriangularFactor
    prior_hash: int


def make_unpooled_statistics(data: TriangularFactor) -> ScatterStatistics:
    return ScatterStatistics(data, data, 0)


def drop_undefined_root(params: Any, name: str) -> dict[str, Any]:
    """The parameters, less a root that an improper posterior published as NaN or null."""
    root = params.get(name)
    is_undefined = isinstance(root, list) and all(
        isinstance(r, list) and all(x is None or x != x for x in r) for r in root
    )
    return {key: x for key, x in params.items() if key != name or not (root is None or is_undefined)}


def is_cholesky_factor(root: FloatArray, matrix: FloatArray) -> bool:
    if not root.ndim == matrix.ndim == 2 or np.any(np.tril(root, -1)) or np.any(root.diagonal() <= 0.0):
        return False
    column_norms = np.linalg.norm(root, axis=0)
    return bool(np.all(np.abs(root.T @ root - matrix) <= 1e-9 * np.outer(column_norms, column_norms)))


def factorize_prior_matrix(
    name: str, matrix: FloatArray, root: FloatArray | None = None
) -> tuple[FrozenVector, FrozenVector]:
    """D and U for a number, a diagonal or a matrix. Its Cholesky factor has more digits, unless that is stale."""
    if root is not None and is_cholesky_factor(root, matrix):
        column_norms = root.diagonal()
        return tuple((column_norms**2).tolist()), tuple((root / column_norms[:, None]).ravel().tolist())
    if matrix.ndim < 2:
        if np.any(matrix < 0.0):
            raise UsageError(f"prior {name} must be non-negative, got {matrix.min():g}")
        return tuple(matrix.ravel().tolist()), ()
    packed = factorize_matrix(matrix)
    if packed is None:
        raise UsageError(f"the prior's {name} must be a symmetric, positive semidefinite matrix")
    return tuple(packed.diagonal().tolist()), tuple(packed.ravel().tolist())


def get_max_magnitude(weight: float) -> float:
    """The largest number whose weighted square is safe to sum."""
    return MAX_MAGNITUDE / sqrt(weight) if weight > 1.0 else MAX_MAGNITUDE


def is_within(row: Iterable[float], max_magnitude: float) -> bool:
    smallest = -max_magnitude
    for x in row:  # noqa: SIM110 (generators do not compile)
        if not smallest <= x <= max_magnitude:
            return False
    return True


def is_definite(pivots: FrozenVector, extra_pivot: float) -> bool:
    return min(*pivots, extra_pivot) >= MIN_PIVOT


def build_prior_factor(family: ScatterFamily, size: int) -> TriangularFactor:
    """For merging only: its rank is not computed."""
    return TriangularFactor(
        size, 0, False, freeze_vector(fill_column_squares(family.build_prior_entries(size), size))
    )


class ScatterFamily(VectorFamily[ScatterStatistics]):
    """An event is a row that starts with 1, and has `dimension + extra_columns` columns."""

    summary = ScatterStatistics
    max_dimension: ClassVar[int] = 256
    extra_columns: ClassVar[int]

    # Subclasses define these.

    def posterior(self, state: ScatterStatistics) -> SequentialRegressionPosterior:
        raise NotImplementedError

    def make_row(self, event: Event) -> list[float]:
        raise NotImplementedError

    def build_prior_entries(self, size: int) -> list[float]:
        """The triangle of the prior's pseudo-observations."""
        raise NotImplementedError

    # Derived methods.

    @property
    def column_count(self) -> int:
        return self.dimension + self.extra_columns if self.dimension else 0

    def get_dimension(self, state: ScatterStatistics) -> int:
        return state.data.size - self.extra_columns if state.data.size else 0

    def initial(self) -> ScatterStatistics:
        return make_unpooled_statistics(make_empty_factor(self.column_count))

    def summarise(self, event: Event) -> ScatterStatistics:
        empty = make_empty_factor(len(self.get_vector(event)) + self.extra_columns)
        return make_unpooled_statistics(empty.add_row(self.make_row(event), 1.0))

    def add_event(self, state: ScatterStatistics, event: Event) -> ScatterStatistics:
        if event.weight == 0.0:
            return state
        if state.data.size == 0:
            state = make_unpooled_statistics(
                make_empty_factor(len(self.get_vector(event)) + self.extra_columns)
            )
        return self.add_row(state, self.make_row(event), event.weight)

    def add_row(self, state: ScatterStatistics, row: list[float], weight: float) -> ScatterStatistics:
        data, prior_hash = state.data.add_row(row, weight), self.prior.prior_hash
        if prior_hash != 0 and prior_hash == state.prior_hash:
            return ScatterStatistics(data, state.pooled.add_row(row, weight), prior_hash)
        return ScatterStatistics(data, self.add_prior_rows(data) if prior_hash else data, prior_hash)

    def merge(self, state: ScatterStatistics, other: ScatterStatistics) -> ScatterStatistics:
        """A state that has no columns yet merges with any."""
        if state.data.size == 0 or other.data.size == 0:
            return state if state.data.size else other
        return make_unpooled_statistics(state.data.merge(other.data))

    def scale(self, state: ScatterStatistics, factor: float) -> ScatterStatistics:
        data = state.data
        return (
            make_unpooled_statistics(data.scale(factor))
            if data.weight * factor >= MIN_PIVOT
            else self.initial()
        )

    def summarise_all(self, sample: Sample) -> ScatterStatistics:
        rows = np.column_stack([np.ones(len(sample.weight)), sample.features, sample.value])
        return make_unpooled_statistics(factorize_rows(rows, sample.weight))

    def add_prior_rows(self, data: TriangularFactor) -> TriangularFactor:
        return data.merge(call_cached(build_prior_factor, self, data.size)) if self.prior.prior_hash else data

    def get_posterior_parameters(self, state: ScatterStatistics) -> tuple[TriangularFactor, float]:
        """The prior's and the data's products together, and the shape of the last column's variance."""
        if state.data.size == 0:  # with no dimension yet, the one component that is sure to exist
            state = make_unpooled_statistics(make_empty_factor(max(self.column_count, 2)))
        prior, data = self.prior, state.data
        combined = state.pooled if state.prior_hash == prior.prior_hash else self.add_prior_rows(data)
        if prior.definite and combined.rank < combined.size:
            combined = TriangularFactor(
                combined.size, combined.size, combined.is_well_conditioned, combined.entries
            )
        return combined, prior.alpha + prior.alpha_per_column * (data.size - 1) + 0.5 * data.weight

    def get_prior_distribution(self, state: ScatterStatistics) -> Any:
        """The prior as a distribution, in the state's dimension."""
        return self.posterior(make_unpooled_statistics(make_empty_factor(state.data.size)))

    def log_evidence(self, state: ScatterStatistics) -> float | None:
        return self.log_marginal(state) if self.get_prior_distribution(state).proper else None

    def log_marginal(self, state: ScatterStatistics) -> float:
        prior, posterior = self.get_prior_distribution(state), self.posterior(state)
        value_count = state.data.weight * (posterior.factor.size - posterior.first_response_column)
        return float(posterior.log_normaliser() - prior.log_normaliser() - value_count * HALF_LOG_2PI)

    def statistics(self, state: ScatterStatistics) -> dict[str, Any]:
        """Over the components, or the features and then the value: the means, and the products about them."""
        data = state.data
        products = data.compute_gram_matrix(1, max(data.size, 1))
        return {"count": data.weight, "mean": data.get_means().tolist(), "products": products.tolist()}

    # The state is the data's factor and, if the prior has rows, a flag and the pooled factor (valid if the flag is 1).

    @property
    def state_size(self) -> int:
        factor_size = get_factor_state_size(self.column_count)
        return 2 * factor_size + 1 if self.prior.prior_hash else factor_size

    def view_statistics(self, vector: StateVector) -> ScatterStatistics:
        """In compiled code the result aliases `vector`, so it is invalid once `vector` changes."""
        size, prior_hash = self.column_count, self.prior.prior_hash
        data, flag = read_factor(vector, size), get_factor_state_size(size)
        if prior_hash != 0 and vector[flag] == 1.0:
            return ScatterStatistics(data, read_factor(vector[flag + 1 :], size), prior_hash)
        return make_unpooled_statistics(data)

    def read_summary(self, vector: StateVector) -> ScatterStatistics:
        state = self.view_statistics(vector)
        data = state.data.copy()
        return ScatterStatistics(data, state.pooled.copy() if state.prior_hash else data, state.prior_hash)

    def update_state(self, vector: StateVector, event: Event) -> None:
        self.write_summary(vector, self.add_event(self.view_statistics(vector), event))

    def write_summary(self, vector: StateVector, state: ScatterStatistics) -> None:
        state.data.write(vector)
        if self.prior.prior_hash:
            flag, pooled = get_factor_state_size(self.column_count), state.prior_hash == self.prior.prior_hash
            vector[flag] = 1.0 if pooled else 0.0
            if pooled:
                state.pooled.write(vector[flag + 1 :])
