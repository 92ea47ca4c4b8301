"""The record field `coefficients`: a regression's posterior, by the names of its features."""

from collections.abc import Sequence
from typing import Any

lazy import polars as pl

from stream.core.distribution import Distribution
from stream.core.frozen import asdict
from stream.core.model import Traits
from stream.engine.records.fields import RecordField
lazy from stream.distributions.linear import LinearPosterior, NamedLinearPosterior

COEFFICIENT_PARTS = ("mean", "sd", "low", "high")


def has_coefficients(traits: Traits) -> bool:
    """A user's updater is passed every covariate, features included, but its posterior may be of any shape."""
    return "features" in traits.covariates and traits.has_numeric_state


def get_coefficient_names(feature_names: Sequence[str], count: int) -> list[str]:
    """Name `count` coefficients. Features are numbered unless there is one distinct name for each."""
    names = ["intercept", *feature_names]
    if len(set(names)) == len(names) == count:
        return names
    return ["intercept", *(f"feature_{number}" for number in range(1, count))]


def name_coefficients(posterior: Distribution, feature_names: Sequence[str]) -> Distribution:
    """Return `posterior` with a marginal for each of `feature_names`, if it is that of a regression."""
    if not (feature_names and isinstance(posterior, LinearPosterior)):
        return posterior
    names = get_coefficient_names(feature_names, posterior.first_response_column)
    return NamedLinearPosterior(**asdict(posterior), coefficient_names=tuple(names))


def build_coefficient_column(posterior: pl.Series, feature_names: Sequence[str]) -> pl.Series:
    """Transpose a column of posteriors, whose parts are arrays, into a struct for each coefficient."""
    arrays = [posterior.struct.field(part) for part in COEFFICIENT_PARTS]
    count = getattr(arrays[0].dtype, "size", 1)
    flat = [array.reshape((-1,)) for array in arrays]
    coefficients = [
        pl.DataFrame([values.gather_every(count, index) for values in flat]).to_struct(name)
        for index, name in enumerate(get_coefficient_names(feature_names, count))
    ]
    return pl.DataFrame(coefficients).to_struct("coefficients")


class CoefficientsField[Value](RecordField[Value]):
    """Derived from the posterior's `COEFFICIENT_PARTS`."""

    def make_getter(self) -> Any:
        def get_coefficients(record: Any) -> dict[str, dict[str, float | None]] | None:
            if record.posterior is None or not has_coefficients(record._schema.traits):
                return None
            rows = list(zip(*(getattr(record.posterior, part) for part in COEFFICIENT_PARTS), strict=True))
            names = get_coefficient_names(record._schema.settings.feature_names, len(rows))
            return {
                name: dict(zip(COEFFICIENT_PARTS, row, strict=True))
                for name, row in zip(names, rows, strict=True)
            }

        return get_coefficients
