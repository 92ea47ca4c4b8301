"""Weighted sums of squares and products in square-root form, updated one row at a time.

For rows (1, x1, x2 ...) the sums are held as U'DU, with U unit upper triangular and D diagonal. D[0] is the
total weight and the first row of U holds the means. Each later D[j], a pivot, is the residual sum of squares
of column j on the columns before it. Rows enter by Givens rotations without square roots, so nothing is ever
subtracted from a sum of squares.

Double precision leaves about five digits at a condition number of 1e10. So while columns are nearly dependent, or
far from zero for their spread, U is carried in double-double arithmetic. D never needs to be: an error in it
only changes the weight of a row slightly.
"""

from math import log, nan, sqrt

import numpy as np
from numpy.typing import NDArray

from stream.core.errors import InvalidObservation
from stream.core.frozen import Frozen, StateVector
from stream.distributions.numerics.double_double import divide, multiply_add
from stream.distributions.numerics.vector_ops import (
    FrozenVector,
    as_array,
    copy_mutable,
    freeze_vector,
    view_vector,
    write_vector,
    zeros,
)

MIN_PIVOT = 1e-280
"""A weighted square below this counts as zero, which keeps every entry of U finite."""

RANK_TOLERANCE = 4e-15
"""A column depends on those before it if changing the data by this fraction would make it so."""

MIN_UNCENTERED_PIVOT_RATIO = 1e-10
MIN_CENTERED_PIVOT_RATIO = 1e-4
"""Double precision suffices while each pivot is at least this fraction of its column's sum of squares.

The first limit applies to the sum about zero, and the second to the sum about the mean.
"""


class TriangularFactor(Frozen):
    """U'DU for `size` columns, of which the first `rank` are independent.

    `entries` holds the rows of the triangle with the pivots on its diagonal, then each column's sum of
    squares, then the low parts of the triangle. The low parts are omitted if `is_well_conditioned`.
    """

    size: int
    rank: int
    is_well_conditioned: bool
    entries: FrozenVector

    @property
    def weight(self) -> float:
        return self.entries[0] if self.size else 0.0

    def get_pivot(self, column: int) -> float:
        return self.entries[get_row_offset(self.size, column)]

    def copy_full_entries(self) -> list[float]:
        """A mutable copy of `entries`, with zeros for any low parts that it lacks."""
        if not self.is_well_conditioned:
            return copy_mutable(self.entries)
        entries = make_zero_entries(self.size)
        write_vector(entries, self.entries)
        return entries

    def add_row(self, row: list[float], weight: float) -> TriangularFactor:
        """With one more row. Only its first `size` entries are read."""
        size = self.size
        if self.is_well_conditioned:
            updated = _add_row_in_double(size, self.entries, row, weight)
            if len(updated):
                return TriangularFactor(size, size, True, updated)
        entries = self.copy_full_entries()
        _add_squares(entries, size, row, weight)
        _rotate_row(entries, size, row.copy(), zeros(size), weight, 0)
        return make_ranked_factor(entries, size)

    def merge(self, other: TriangularFactor) -> TriangularFactor:
        """The factor of both sets of rows."""
        if self.size != other.size:
            raise InvalidObservation("cannot merge states that have different dimensions")
        size = self.size
        if self.is_well_conditioned or other.is_well_conditioned:
            merged = _merge_in_double(size, self.entries, other.entries)
            if len(merged):
                return TriangularFactor(size, size, True, merged)
        return make_ranked_factor(
            _merge_entries(size, self.copy_full_entries(), other.copy_full_entries(), True), size
        )

    def scale(self, factor: float) -> TriangularFactor:
        """With every row's weight multiplied by a positive `factor`."""
        size, entries, squares_offset = self.size, copy_mutable(self.entries), get_triangle_size(self.size)
        underflows = False
        for column in range(size):
            offset = get_row_offset(size, column)
            entries[offset] *= factor
            entries[squares_offset + column] *= factor
            underflows = underflows or (column < self.rank and entries[offset] < MIN_PIVOT)
        scaled = TriangularFactor(size, self.rank, self.is_well_conditioned, freeze_vector(entries))
        return make_ranked_factor(scaled.copy_full_entries(), size) if underflows else scaled

    def get_row(self, index: int) -> list[float]:
        """A row of U."""
        return _get_unit_row(self.entries, self.size, index, 0)

    def reduce_row(self, row: list[float]) -> None:
        """Replace each entry of `row` by its residual on the entries before it."""
        _reduce_row(self.entries, self.size, row, 0)

    def fit_row(self, row: list[float]) -> tuple[float, float]:
        """The residual of the last entry of `row` on the others, and their leverage. Overwrites `row`."""
        size, entries, leverage = self.size, self.entries, 0.0
        _reduce_row(entries, size, row, 0)
        for i in range(size - 1):
            leverage += row[i] / entries[get_row_offset(size, i)] * row[i]
        return row[size - 1], leverage

    def compute_inverse_row(self, index: int) -> list[float]:
        """A row of the inverse of U."""
        return _compute_inverse_row(self.entries, self.size, index)

    def get_means(self) -> NDArray[np.float64]:
        """The weighted means of the columns after the first."""
        return np.array([self.entries[k] if self.weight > 0.0 else nan for k in range(1, self.size)])

    def log_determinant(self, first: int, stop: int) -> float:
        """The log determinant of `compute_gram_matrix(first, stop)`."""
        total = 0.0
        for column in range(first, stop):
            total += log(self.get_pivot(column))
        return total

    def solve_coefficients(self) -> NDArray[np.float64]:
        """The least-squares fit of the last column on the others."""
        last, entries, low_offset = (
            self.size - 1,
            self.copy_full_entries(),
            get_triangle_size(self.size) + self.size,
        )
        fit, fit_low = np.empty(last), zeros(last)
        for i in range(last - 1, -1, -1):
            offset = get_row_offset(self.size, i) - i
            high, low = entries[offset + last], entries[low_offset + offset + last]
            for k in range(i + 1, last):
                high, low = multiply_add(
                    high,
                    low,
                    -entries[offset + k],
                    -entries[low_offset + offset + k],
                    float(fit[k]),
                    fit_low[k],
                )
            fit[i], fit_low[i] = high, low
        return fit

    def compute_cholesky(self, first: int, stop: int) -> NDArray[np.float64]:
        """The upper Cholesky factor of columns `first` to `stop - 1`, given the columns before them."""
        root = np.zeros((stop - first, stop - first))
        for i in range(first, stop):
            row, length = self.get_row(i), sqrt(self.get_pivot(i))
            for k in range(i, stop):
                root[i - first, k - first] = length * row[k]
        return root

    def compute_gram_matrix(self, first: int, stop: int) -> NDArray[np.float64]:
        """The matrix whose Cholesky factor is `compute_cholesky(first, stop)`."""
        count = stop - first
        sums = zeros(count * count)
        for i in range(first, stop):
            row, pivot = self.get_row(i), self.get_pivot(i)
            for j in range(i, stop):
                offset, weighted = (j - first) * count - first, pivot * row[j]
                for k in range(j, stop):
                    sums[offset + k] += weighted * row[k]
        for j in range(count):
            for k in range(j):
                sums[j * count + k] = sums[k * count + j]
        return as_array(sums).reshape((count, count))

    def copy(self) -> TriangularFactor:
        return TriangularFactor(
            self.size, self.rank, self.is_well_conditioned, freeze_vector(copy_mutable(self.entries))
        )

    def write(self, state: StateVector) -> None:
        state[0], state[1] = float(self.rank), 1.0 if self.is_well_conditioned else 0.0
        write_vector(state[2:], self.entries)


def get_triangle_size(size: int) -> int:
    return size * (size + 1) // 2


def get_row_offset(size: int, index: int) -> int:
    return index * size - index * (index - 1) // 2


def get_factor_state_size(size: int) -> int:
    """The maximum number of floats that `TriangularFactor.write` fills."""
    return 2 + 2 * get_triangle_size(size) + size


def read_factor(state: StateVector, size: int) -> TriangularFactor:
    """In compiled code the result aliases `state`, so it is invalid once `state` changes."""
    is_well_conditioned = state[1] == 1.0
    end = get_factor_state_size(size) - (get_triangle_size(size) if is_well_conditioned else 0)
    return TriangularFactor(size, int(state[0]), is_well_conditioned, view_vector(state[2:end]))


def make_zero_entries(size: int) -> list[float]:
    """The entries of a factor with no rows."""
    return zeros(get_factor_state_size(size) - 2)


def make_empty_factor(size: int) -> TriangularFactor:
    return TriangularFactor(size, 0, False, freeze_vector(make_zero_entries(size)))


def fill_column_squares(entries: list[float], size: int) -> list[float]:
    """Add the column sums of squares to the entries of a factor whose triangle is filled in."""
    squares_offset = get_triangle_size(size)
    for i in range(size):
        offset = get_row_offset(size, i)
        pivot = entries[offset]
        entries[squares_offset + i] += pivot
        for k in range(1, size - i):
            entries[squares_offset + i + k] += pivot * entries[offset + k] * entries[offset + k]
    return entries


def make_ranked_factor(entries: list[float], size: int) -> TriangularFactor:
    """The factor with these entries, and its rank."""
    if _is_well_conditioned(entries, size):
        return TriangularFactor(size, size, True, _drop_low_parts(entries, size))
    # Rounding in one column reaches the residual of another through the inverse of U.
    error_variance, rank = zeros(size), 0
    while rank < size and entries[get_row_offset(size, rank)] >= MIN_PIVOT:
        inverse, rounding_error = (
            _compute_inverse_row(entries, size, rank),
            RANK_TOLERANCE * sqrt(entries[get_triangle_size(size) + rank]),
        )
        for k in range(rank, size):
            error_variance[k] += (rounding_error * inverse[k]) * (rounding_error * inverse[k])
        if not entries[get_row_offset(size, rank)] > error_variance[rank]:
            break
        rank += 1
    return TriangularFactor(size, rank, False, freeze_vector(entries))


def _add_row_in_double(size: int, before: FrozenVector, row: list[float], weight: float) -> FrozenVector:
    """The entries with one more row, or an empty vector if double precision is insufficient."""
    entries = copy_mutable(before)
    _add_squares(entries, size, row, weight)
    _rotate_row(entries, size, row.copy(), row[:0], weight, 0)
    return freeze_vector(entries if _is_well_conditioned(entries, size) else entries[:0])


def _merge_in_double(size: int, entries_before: FrozenVector, other_entries: FrozenVector) -> FrozenVector:
    entries = _merge_entries(size, copy_mutable(entries_before), other_entries, False)
    return (
        _drop_low_parts(entries, size) if _is_well_conditioned(entries, size) else freeze_vector(entries[:0])
    )


def _is_well_conditioned(entries: list[float], size: int) -> bool:
    weight, offset, squares_offset = entries[0], 0, get_triangle_size(size)
    for column in range(1, size):
        offset += size - column + 1
        pivot, square, mean = entries[offset], entries[squares_offset + column], entries[column]
        if pivot < MIN_PIVOT or pivot < MIN_UNCENTERED_PIVOT_RATIO * square:
            return False
        # No column is regressed on the last, so a small pivot there loses no accuracy.
        if pivot < MIN_CENTERED_PIVOT_RATIO * (square - weight * mean * mean) and column < size - 1:
            return False
    return not weight < MIN_PIVOT


def _drop_low_parts(entries: list[float], size: int) -> FrozenVector:
    return freeze_vector(entries[: get_triangle_size(size) + size])


def _add_squares(entries: list[float], size: int, row: list[float], weight: float) -> None:
    squares_offset = get_triangle_size(size)
    for column in range(size):
        x = row[column]
        entries[squares_offset + column] += weight * x * x


def _get_unit_row(
    entries: FrozenVector | list[float], size: int, index: int, base_offset: int
) -> list[float]:
    """A row of U from the triangle that starts at `base_offset`: 0, or that of the low parts."""
    row, row_offset = zeros(size), base_offset + get_row_offset(size, index) - index
    row[index] = 0.0 if base_offset else 1.0
    for k in range(index + 1, size):
        row[k] = entries[row_offset + k]
    return row


def _reduce_row(entries: FrozenVector | list[float], size: int, row: list[float], first: int) -> None:
    offset = get_row_offset(size, first)
    for i in range(first, size - 1):
        x = row[i]
        for k in range(i + 1, size):
            offset += 1
            row[k] -= x * entries[offset]
        offset += 1


def _compute_inverse_row(entries: FrozenVector | list[float], size: int, index: int) -> list[float]:
    row = zeros(size)
    row[index] = 1.0
    _reduce_row(entries, size, row, index)
    return row


def _merge_entries(
    size: int, entries: list[float], other_entries: FrozenVector | list[float], uses_double_double: bool
) -> list[float]:
    squares_offset = get_triangle_size(size)
    for i in range(size):
        entries[squares_offset + i] += other_entries[squares_offset + i]
        weight = other_entries[get_row_offset(size, i)]
        if weight == 0.0:
            continue
        low = (
            _get_unit_row(other_entries, size, i, squares_offset + size)
            if uses_double_double
            else entries[:0]
        )
        _rotate_row(entries, size, _get_unit_row(other_entries, size, i, 0), low, weight, i)
    return entries


def _rotate_row(
    entries: list[float], size: int, row: list[float], low: list[float], weight: float, first: int
) -> None:
    """Rotate a row that is zero before column `first` into the triangle. Overwrites `row`.

    The arithmetic is double-double if the row comes with `low` parts, and double if `low` is empty.
    """
    uses_double_double, low_offset, end = (
        len(low) > 0,
        get_triangle_size(size) + size,
        get_row_offset(size, first),
    )
    for i in range(first, size):
        offset, x = end, row[i]
        end += size - i
        pivot, weighted_x = entries[offset], weight * x
        weighted_square = weighted_x * x
        if weighted_square < MIN_PIVOT:
            continue
        entries[offset] = total = pivot + weighted_square
        if weighted_square > pivot:  # pivot on the row of larger weight, to avoid cancellation
            _exchange_rows(entries, size, row, low, i)
            if pivot == 0.0:
                return
            x, weight, weighted_x, pivot = 1.0, pivot, pivot, weighted_square
        gain = weighted_x / total
        weight *= pivot / total
        if uses_double_double:
            for k in range(i + 1, size):
                offset += 1
                u, u_low = entries[offset], entries[low_offset + offset]
                row[k], low[k] = multiply_add(row[k], low[k], -x, -low[i], u, u_low)
                entries[offset], entries[low_offset + offset] = multiply_add(
                    u, u_low, gain, 0.0, row[k], low[k]
                )
        else:
            for k in range(i + 1, size):
                offset += 1
                u = entries[offset]
                row[k] = residual = row[k] - x * u
                entries[offset] = u + gain * residual


def _exchange_rows(entries: list[float], size: int, row: list[float], low: list[float], i: int) -> None:
    """Swap row i of U with `row` divided by its entry i."""
    offset, low_offset = get_row_offset(size, i) - i, get_triangle_size(size) + size
    for k in range(i + 1, size):
        old_entry = entries[offset + k]
        if len(low):
            old_low = entries[low_offset + offset + k]
            entries[offset + k], entries[low_offset + offset + k] = divide(row[k], low[k], row[i], low[i])
            low[k] = old_low
        else:
            entries[offset + k] = row[k] / row[i]
        row[k] = old_entry
    if len(low):
        low[i] = 0.0
