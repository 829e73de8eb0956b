// Any element as sign, mantissa and exponent: exact for every type, denormals included.
#include lib/scalars

// The value is mantissa * 2^(exponent - 63). The mantissa's top bit is set unless it is zero.
struct Number {
    negative: bool,
    mantissa: Wide,
    exponent: i32,
}

const ZERO_EXPONENT = -4000;
const INFINITE_EXPONENT = 4000;

fn normalised(negative: bool, integer: Wide, exponent: i32) -> Number {
    let zeros = wide_leading_zeros(integer);
    let top = select(exponent + 63 - i32(zeros), ZERO_EXPONENT, zeros == 64u);
    return Number(negative && zeros != 64u, wide_left(integer, zeros & 63u), top);
}

fn as_number(bits: Wide, field: Field) -> Number {
    let negative = is_negative(bits, field);
    if field.kind != FLOAT {
        let value = extended(bits, field);
        return normalised(negative, select(value, wide_subtract(Wide(), value), negative), 0);
    }
    let implied = wide_left(Wide(1u, 0u), field.fraction_bits);
    let fraction = bits & wide_subtract(implied, Wide(1u, 0u));
    let stored = i32(wide_right(magnitude_bits(bits, field), field.fraction_bits).x);
    let bias = i32(wide_right(infinity_bits(field), field.fraction_bits).x >> 1u);
    let exponent = max(stored, 1) - bias - i32(field.fraction_bits);
    var number = normalised(negative, select(fraction | implied, fraction, stored == 0), exponent);
    number.exponent = select(INFINITE_EXPONENT, number.exponent, is_finite(bits, field));
    return number;
}

fn smaller_magnitude(a: Number, b: Number) -> bool {
    return (a.exponent < b.exponent) | ((a.exponent == b.exponent) & wide_less(a.mantissa, b.mantissa));
}

// Neither may be NaN.
fn number_less(a: Number, b: Number) -> bool {
    let same_sign = select(smaller_magnitude(a, b), smaller_magnitude(b, a), a.negative);
    return select(same_sign, a.negative, a.negative != b.negative);
}

// The bits of the nearest float of another type, ties to even.
fn rounded_to(number: Number, to: Field) -> Wide {
    let bias = i32(wide_right(infinity_bits(to), to.fraction_bits).x >> 1u);
    let stored = number.exponent + bias;
    let dropped = u32(63 - i32(to.fraction_bits) + max(1 - stored, 0));
    let halves = select(wide_right(number.mantissa, (dropped - 1u) & 63u), Wide(), dropped > 64u);
    let inexact = !wide_equal(wide_left(halves, (dropped - 1u) & 63u), number.mantissa);
    let round_up = halves.x & (u32(inexact) | (halves.x >> 1u)) & 1u;
    // The leading bit, and any carry from rounding, add to the exponent.
    let exponent = wide_left(Wide(u32(max(stored - 1, 0)), 0u), to.fraction_bits);
    let finite = wide_add(wide_add(exponent, wide_right(halves, 1u)), Wide(round_up, 0u));
    return select(finite, infinity_bits(to), stored > 2 * bias) | select(Wide(), sign_bit(to), number.negative);
}

fn float_bits_as(bits: Wide, field: Field, to: Field) -> Wide {
    if field.kind == FLOAT && field.size == to.size {
        return bits;
    }
    let sign = select(Wide(), sign_bit(to), is_negative(bits, field));
    return select(rounded_to(as_number(bits, field), to) | sign, quiet_nan_bits(to), is_nan(bits, field));
}
