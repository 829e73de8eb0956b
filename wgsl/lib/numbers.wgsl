// Any element as sign, mantissa and exponent: exact for every type, denormals included.
#include lib/wide

// The value is mantissa * 2^(exponent - 63). The mantissa's top bit is set unless it is zero, which has ZERO_EXPONENT.
// Infinities and NaN both have INFINITE_EXPONENT, so only the original bits tell them apart.
struct Number {
    negative: bool,
    mantissa: Wide,
    exponent: i32,
}

const ZERO_EXPONENT = -4000;
const INFINITE_EXPONENT = 4000;

// Both give integer * 2^exponent. A Number has no negative zero.
fn number_from_word(negative: bool, integer: u32, exponent: i32) -> Number {
    let zeros = countLeadingZeros(integer);
    let top = select(exponent + 31 - i32(zeros), ZERO_EXPONENT, integer == 0u);
    return Number(negative & (integer != 0u), Wide(0u, integer << (zeros & 31u)), top);
}

fn number_from_wide(negative: bool, integer: Wide, exponent: i32) -> Number {
    let zeros = wide_leading_zeros(integer);
    let top = select(exponent + 63 - i32(zeros), ZERO_EXPONENT, zeros == 64u);
    return Number(negative & (zeros != 64u), wide_left(integer, zeros & 63u), top);
}

fn smaller_magnitude(a: Number, b: Number) -> bool {
    return (a.exponent < b.exponent) | ((a.exponent == b.exponent) & wide_less(a.mantissa, b.mantissa));
}

// Neither may be NaN.
fn number_less(a: Number, b: Number) -> bool {
    let same_sign = select(smaller_magnitude(a, b), smaller_magnitude(b, a), a.negative);
    return select(same_sign, a.negative, a.negative != b.negative);
}

fn number_same(a: Number, b: Number) -> bool {
    return (a.negative == b.negative) & (a.exponent == b.exponent) & all(a.mantissa == b.mantissa);
}

// The bits of the nearest f32, ties to even.
fn rounded_to_f32(number: Number) -> u32 {
    let mantissa = number.mantissa.y | min(number.mantissa.x, 1u); // The low word can only break a tie.
    let stored = number.exponent + 127;
    let dropped = u32(8 + max(1 - stored, 0));
    let halves = select(mantissa >> ((dropped - 1u) & 31u), 0u, dropped > 32u);
    let inexact = (halves << ((dropped - 1u) & 31u)) != mantissa;
    let round_up = halves & (u32(inexact) | (halves >> 1u)) & 1u;
    // The leading bit, and any carry from rounding, add to the exponent.
    let finite = (u32(max(stored - 1, 0)) << 23u) + (halves >> 1u) + round_up;
    return select(finite, 0x7f800000u, stored > 254) | select(0u, 0x80000000u, number.negative);
}

// The bits of the nearest f64, ties to even.
fn rounded_to_f64(number: Number) -> Wide {
    let stored = number.exponent + 1023;
    let dropped = u32(11 + max(1 - stored, 0));
    let halves = select(wide_right(number.mantissa, (dropped - 1u) & 63u), Wide(0u), dropped > 64u);
    let inexact = any(wide_left(halves, (dropped - 1u) & 63u) != number.mantissa);
    let round_up = halves.x & (u32(inexact) | (halves.x >> 1u)) & 1u;
    let finite = wide_add(wide_right(halves, 1u), Wide(round_up, u32(max(stored - 1, 0)) << 20u));
    return select(finite, Wide(0u, 0x7ff00000u), stored > 2046) | Wide(0u, select(0u, 0x80000000u, number.negative));
}

// The same for a finite number from a type of up to four bytes, which needs no rounding.
fn word_number_as_f64(number: Number) -> Wide {
    let high = (u32(number.exponent + 1022) << 20u) + (number.mantissa.y >> 11u);
    let size = select(Wide(number.mantissa.y << 21u, high), Wide(0u), number.mantissa.y == 0u);
    return size | Wide(0u, select(0u, 0x80000000u, number.negative));
}

// As near to 2^exponent as a normal f32 gets.
fn power_of_two(exponent: i32) -> f32 {
    return bitcast<f32>((127 + clamp(exponent, -126, 127)) << 23u);
}
