"""Arithmetic to about 32 digits, on pairs of floats: a high part and its rounding error."""

SCALE_DOWN = 2.0**-27
SCALE_UP = 2.0**27


def get_high_bits(x: float) -> float:
    """The first 26 bits of `x`, so that products of halves are exact. Scaled so that it cannot overflow."""
    scaled = x * SCALE_DOWN
    padded = x + scaled
    return (padded - (padded - scaled)) * SCALE_UP


def multiply_add(
    a: float, a_low: float, b: float, b_low: float, c: float, c_low: float
) -> tuple[float, float]:
    """a + b c."""
    b_high, c_high = get_high_bits(b), get_high_bits(c)
    b_rest, c_rest = b - b_high, c - c_high
    product = b * c
    error = ((b_high * c_high - product) + b_high * c_rest + b_rest * c_high) + b_rest * c_rest
    total = a + product
    added = total - a
    error += ((a - (total - added)) + (product - added)) + (a_low + b * c_low + b_low * c)
    high = total + error
    return high, error - (high - total)


def divide(a: float, a_low: float, b: float, b_low: float) -> tuple[float, float]:
    """a / b."""
    first = a / b
    second = multiply_add(a, a_low, -first, 0.0, b, b_low)[0] / b
    high = first + second
    return high, second - (high - first)
