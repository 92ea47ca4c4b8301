"""LDL factorization of a Gram matrix, in decimal arithmetic with enough precision that squaring loses no accuracy."""

from decimal import Context, Decimal, localcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream.distributions.numerics.triangular import (
    MIN_PIVOT,
    TriangularFactor,
    get_row_offset,
    get_triangle_size,
    make_ranked_factor,
    make_zero_entries,
)

DECIMAL_CONTEXT = Context(prec=120)
PIVOT_TOLERANCE = Decimal("1e-100")
"""At this precision, a pivot below this fraction of its diagonal entry is treated as zero."""

_to_decimals: Any = np.frompyfunc(Decimal, 1, 1)


def factorize_rows(rows: NDArray[np.float64], weights: NDArray[np.float64]) -> TriangularFactor:
    """The factor of weighted rows, all at once."""
    size = rows.shape[1]
    entries, squares_offset = make_zero_entries(size), get_triangle_size(size)
    with localcontext(DECIMAL_CONTEXT):
        products = _to_decimals(np.zeros((size, size)))
        for start in range(0, len(rows), 1000):  # a decimal takes fifteen times the memory of a float
            block = _to_decimals(rows[start : start + 1000])
            for i, weighted in enumerate(block.T * _to_decimals(weights[start : start + 1000])):
                products[i, i:] += weighted @ block[:, i:]
        entries[squares_offset : squares_offset + size] = map(float, products.diagonal())
        _eliminate(products, PIVOT_TOLERANCE)
        for i in range(size):
            if products[i, i] >= MIN_PIVOT:
                for offset, entry in enumerate(products[i, i:], get_row_offset(size, i)):
                    entries[offset] = float(entry)
                    entries[squares_offset + size + offset] = float(entry - Decimal(entries[offset]))
    return make_ranked_factor(entries, size)


def factorize_matrix(matrix: NDArray[np.float64]) -> NDArray[np.float64] | None:
    """U, with D on its diagonal, for a symmetric matrix. None unless that is positive semidefinite."""
    if not np.all(np.isfinite(matrix)):
        return None
    with localcontext(DECIMAL_CONTEXT):
        products = _to_decimals(matrix)
        _eliminate(products, Decimal("1e-14"))  # the entries were rounded to floats
    packed: NDArray[np.float64] = np.triu(products.astype(np.float64))
    unit = np.triu(packed, 1) + np.eye(len(packed))
    column_norms = np.sqrt(np.abs(matrix.diagonal()))
    reconstruction_error = np.abs((unit.T * packed.diagonal()) @ unit - matrix)
    return packed if np.all(reconstruction_error <= 1e-7 * np.outer(column_norms, column_norms)) else None


def _eliminate(products: NDArray[Any], tolerance: Decimal) -> None:
    """Overwrite the upper triangle with U and D. A row whose pivot is not clearly positive becomes zeros."""
    for i, square in enumerate(products.diagonal().copy()):
        pivot = products[i, i]
        if pivot <= tolerance * abs(square):
            products[i, i:] = Decimal(0)
        else:
            unit = products[i, i + 1 :] / pivot
            products[i + 1 :, i + 1 :] -= np.outer(products[i, i + 1 :], unit)
            products[i, i + 1 :] = unit
