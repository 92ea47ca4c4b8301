"""Writes a float as the shortest decimal that reads back exactly, in Polars' JSON notation. For compiled code only.

The digits come from Raffaello Giulietti's Schubfach method. Text is written in little-endian 8-byte words, to an
array whose element i starts at byte i.
"""

from fractions import Fraction
from functools import cache
from math import ceil
from typing import Any

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

MAX_FLOAT_BYTES, MAX_WRITTEN_BYTES = 24, 40
"""The longest text, and the most that is overwritten from its start."""

MIN_POWER, MAX_POWER = -292, 324
DIGIT_COUNT, MIN_DIGITS = 17, 10**16
MIN_FIXED_POINT, MAX_FIXED_POINT = -4, 16
"""The positions of the decimal point, counted from the first digit, that are written without an exponent."""

NULL_TEXT, ZERO_TEXT, ZERO_DIGITS = (
    int.from_bytes(text, "little") for text in (b"null", b"0.000000", b"0" * 8)
)


@cache
def build_power_table() -> NDArray[np.uint64]:
    """For each power of ten from `MIN_POWER`, its leading 128 bits, rounded up, as a high and a low word."""
    scaled = (
        ceil(Fraction(10) ** power * Fraction(2) ** (127 - _floor_log2_of_power(power)))
        for power in range(MIN_POWER, MAX_POWER + 1)
    )
    return np.array([divmod(value, 1 << 64) for value in scaled], np.uint64)


def _floor_log2_of_power(power: int) -> int:
    """floor(log2(10 ** power))."""
    return power * 1741647 >> 19


def _multiply_high(left: Any, right: Any) -> Any:
    """The high word of the product of two words."""
    half, mask = uint64(32), uint64(0xFFFFFFFF)
    first = (left >> half) * (right & mask) + ((left & mask) * (right & mask) >> half)
    second = (left & mask) * (right >> half) + (first & mask)
    return (left >> half) * (right >> half) + (first >> half) + (second >> half)


def _divide_unsigned(dividend: int, divisor: int) -> Any:
    """Faster than `//` on signed integers, which corrects for a negative quotient."""
    return np.int64(uint64(dividend) // uint64(divisor))


def _scale_by_power(value: int, high: Any, low: Any) -> Any:
    """The highest word of the product of `value` and a 128-bit power, made odd if it is inexact."""
    carried = _multiply_high(low, uint64(value))
    middle = high * uint64(value) + carried
    return np.int64(_multiply_high(high, uint64(value))) + (middle < carried) | (middle > uint64(1))


def _find_shortest_decimal(fraction: int, biased_exponent: int, powers: Any) -> tuple[int, int]:
    """Return the digits and the power of ten of a positive finite float, given its two fields."""
    significand, exponent = fraction | (biased_exponent > 0) << 52, max(biased_exponent, 1) - 1075
    is_asymmetric = fraction == 0 and biased_exponent > 1  # the float below is nearer than the one above
    power = (
        exponent * 1262611 - 524031 * is_asymmetric
    ) >> 22  # floor(log10) of the rounding interval's width
    shift = exponent + _floor_log2_of_power(-power) + 1
    high, low = powers[uint64(-power - MIN_POWER), 0], powers[uint64(-power - MIN_POWER), 1]
    # The value and the bounds of its rounding interval, in quarters of 10 ** power.
    value = _scale_by_power(4 * significand << shift, high, low)
    lower = _scale_by_power(4 * significand - 2 + is_asymmetric << shift, high, low) + (significand & 1)
    upper = _scale_by_power(4 * significand + 2 << shift, high, low) - (significand & 1)
    digits = value >> 2
    tens = _divide_unsigned(digits, 10) * 10
    fits_ten_below, fits_ten_above = lower <= 4 * tens, 4 * tens + 40 <= upper
    fits_below, fits_above = lower <= 4 * digits, 4 * digits + 4 <= upper
    is_nearer_above = value + (digits & 1) > 4 * digits + 2
    rounded = digits + (fits_above & (is_nearer_above | (not fits_below)))
    is_shorter = (digits >= 10) & (fits_ten_below != fits_ten_above)
    return rounded + is_shorter * (
        tens + 10 * fits_ten_above - rounded
    ), power  # a branch would be mispredicted


def _split_digits(number: int) -> int:
    """The eight decimal digits of `number`, one in each byte. Each step divides several lanes at once."""
    quotients = number * 109951163 >> 40
    lanes = quotients | (number - quotients * 10000) << 32
    quotients = lanes * 10486 >> 20 & 0x0000007F0000007F
    lanes = quotients | (lanes - quotients * 100) << 16
    quotients = lanes * 103 >> 10 & 0x000F000F000F000F
    return quotients | (lanes - quotients * 10) << 8


def _count_significant_bytes(word: int) -> int:
    count = 4 * (word >> 32 != 0)
    count += 2 * (word >> 8 * count + 16 != 0)
    count += word >> 8 * count + 8 != 0
    return count + (word != 0)


def _write_word(output: Any, position: int, word: int) -> None:
    output[uint64(position)] = word


def write_float(bits: int, powers: Any, output: Any, position: int) -> int:
    """Write the float with these `bits` at `position`, and return the end. `powers` is from `build_power_table`."""
    fraction, biased_exponent = bits & (1 << 52) - 1, bits >> 52 & 0x7FF
    if biased_exponent == 0x7FF:
        _write_word(output, position, NULL_TEXT)
        return position + 4
    _write_word(output, position, 0x2D)  # a minus sign
    position += bits < 0
    _write_word(output, position, ZERO_TEXT)
    if fraction == 0 and biased_exponent == 0:
        return position + 3
    digits, power = _find_shortest_decimal(fraction, biased_exponent, powers)
    is_short = digits < MIN_DIGITS  # as for half of all floats; only a subnormal one has fewer digits still
    digits, power = digits * (1 + 9 * is_short), power - is_short
    while digits < MIN_DIGITS:
        digits, power = digits * 10, power - 1
    leading = _divide_unsigned(digits, 100_000_000)
    first = _divide_unsigned(leading, 100_000_000)
    middle, last = _split_digits(leading - first * 100_000_000), _split_digits(digits - leading * 100_000_000)
    count = 9 + _count_significant_bytes(last) if last else 1 + _count_significant_bytes(middle)
    point = power + DIGIT_COUNT
    is_fixed = MIN_FIXED_POINT <= point <= MAX_FIXED_POINT
    start = position + 2 - point if is_fixed and point <= 0 else position
    _write_word(output, start, first | ZERO_DIGITS)
    _write_word(output, start + 1, middle | ZERO_DIGITS)
    _write_word(output, start + 9, last | ZERO_DIGITS)
    if start > position:
        return start + count
    point_position = position + (point if is_fixed else 1)
    tail = output[uint64(point_position)], output[uint64(point_position + 8)]
    _write_word(output, point_position, 0x2E)  # a point
    _write_word(output, point_position + 1, tail[0])
    _write_word(output, point_position + 9, tail[1])
    if is_fixed:
        return position + max(count, point + 1) + 1
    position, exponent = position + count + (count > 1), abs(point - 1)
    exponent_size = 1 + (exponent >= 10) + (exponent >= 100)
    _write_word(output, position, 0x2B65 if point > 0 else 0x2D65)  # e+ or e-
    _write_word(output, position + 2, (_split_digits(exponent) | ZERO_DIGITS) >> 64 - 8 * exponent_size)
    return position + 2 + exponent_size
