"""Dictionary encoding of a column of keys, so that each distinct key is looked up once."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream.core.event import Key
from stream.core.frozen import Frozen

MIN_POLARS_ROW_COUNT = 512
"""Below this many rows, a dict is quicker than starting Polars' query engine."""


class EncodedKeys(Frozen):
    """Row r has the key names[i] for which distinct_codes[i] == codes[r]. Names are in order of first appearance."""

    names: list[Key]
    distinct_codes: NDArray[np.integer]
    codes: NDArray[np.integer]

    @classmethod
    def from_events(cls, events: pl.DataFrame) -> EncodedKeys:
        if "key" not in events.columns or events["key"].null_count() == events.height:
            return cls([None], np.zeros(1, np.uint8), np.zeros(events.height, np.intp))
        return cls.from_series(events["key"])

    @classmethod
    def from_series(cls, keys: pl.Series) -> EncodedKeys:
        """Encode a column that has no rows, or some that are not null."""
        if len(keys) < MIN_POLARS_ROW_COUNT:
            code_by_key: dict[Key, int] = {}
            codes = [code_by_key.setdefault(key, len(code_by_key)) for key in keys.cast(pl.String).to_list()]
            return cls(list(code_by_key), np.arange(len(code_by_key)), np.array(codes, np.intp))
        if not _has_dense_codes(keys):
            keys = keys.cast(pl.String).cast(pl.Categorical(pl.Categories.random()))
        distinct_keys = keys.unique(maintain_order=True)
        null_code = int(distinct_keys.to_physical().max()) + 1  # type: ignore[arg-type]

        def to_codes(series: pl.Series) -> NDArray[np.integer]:
            physical = series.to_physical()
            return (
                physical.cast(pl.Int64).fill_null(null_code) if series.has_nulls() else physical
            ).to_numpy()

        return cls(
            distinct_keys.cast(pl.String).to_list(),
            to_codes(distinct_keys),
            to_codes(keys).astype(np.intp, copy=False),
        )

    def get_row_slots[Scalar: np.generic](self, values: NDArray[Scalar]) -> NDArray[Scalar]:
        """Each row's value, given each name's."""
        value_by_code = np.empty(int(self.distinct_codes.max(initial=0)) + 1, values.dtype)
        value_by_code[self.distinct_codes] = values
        return value_by_code.take(self.codes, mode="wrap")


def _has_dense_codes(keys: pl.Series) -> bool:
    """Whether the physical values are integers small enough to index an array."""
    physical: Any = keys.to_physical()
    return bool(
        physical.dtype.is_integer() and physical.min() >= 0 and physical.max() < 16 * len(keys) + 1024
    )
