// Quotients and square roots. The hardware sees only mantissas, so no operand is too large or too small for it.
// Its results may be a few units off, which would make 6 / 3 less than 2. Integer remainders correct them.
// Zeros, infinities and NaN give what IEEE 754 says.
#switch T: f32|f64
#include functions/hardware T=$T

#if T == f32
// `whole` * 2^exponent, given that the true result lies within one of it, on the side that `rest` says.
fn corrected_f32(whole: u32, rest: i32, exponent: i32) -> u32 {
    return rounded_to_f32(number_from_word(false, 2u * whole + bitcast<u32>(sign(rest)), exponent - 1));
}

fn quotient_f32(a: Number, b: Number) -> u32 {
    let dividend = a.mantissa.y >> 8u << 25u; // This and the products wrap, but what they differ by is small.
    let divisor = b.mantissa.y >> 8u;
    let inverse = 1.0 / mantissa_f32(b);
    let guess = u32(mantissa_f32(a) * inverse * 0x1p25f);
    let whole = guess + bitcast<u32>(i32(round(f32(bitcast<i32>(dividend - guess * divisor)) * inverse * 0x1p-23f)));
    return corrected_f32(whole, bitcast<i32>(dividend - whole * divisor), a.exponent - b.exponent - 25);
}

fn root_f32(a: Number) -> u32 {
    let is_odd = u32(a.exponent & 1);
    let square = a.mantissa.y >> 8u << (25u + is_odd);
    let root = sqrt(mantissa_f32(a) * f32(1u + is_odd));
    let guess = u32(root * 0x1p24f);
    let whole = guess + bitcast<u32>(i32(round(f32(bitcast<i32>(square - guess * guess)) / root * 0x1p-25f)));
    return corrected_f32(whole, bitcast<i32>(square - whole * whole), (a.exponent >> 1u) - 24);
}
#else
// The same steps, in two words.
fn corrected_f64(whole: Wide, rest: Wide, exponent: i32) -> Wide {
    let side = select(Wide(u32(any(rest != Wide(0u))), 0u), Wide(0xffffffffu), rest.y >= 0x80000000u);
    return rounded_to_f64(number_from_wide(false, wide_add(wide_left(whole, 1u), side), exponent - 1));
}

// value * 2^54, for a value from a half up to 2.
fn guess_f64(value: f64) -> Wide {
    let number = number_f64(bits_f64(value));
    return wide_right(number.mantissa, u32(9 - number.exponent) & 63u);
}

// The guess plus the whole number nearest to rest / unit, where the unit is about 2^53.
fn improved_f64(guess: Wide, rest: Wide, unit: Wide) -> Wide {
    let steps = i32(round(f32(bitcast<i32>(rest.y)) / f32(unit.y)));
    return wide_add(guess, bitcast<Wide>(vec2(steps, steps >> 31u)));
}

// As with `close_quotient_f64`, the hardware's own may have too few bits.
fn close_root_f64(square: f64) -> f64 {
    let first = hidden_f64(sqrt(square));
    let slope = hidden_f64(0.5 / first);
    let second = first + (square - first * first) * slope;
    return second + (square - second * second) * slope;
}

fn quotient_f64(a: Number, b: Number) -> Wide {
    let dividend = wide_left(wide_right(a.mantissa, 11u), 54u);
    let divisor = wide_right(b.mantissa, 11u);
    let guess = guess_f64(close_quotient_f64(mantissa_f64(a), mantissa_f64(b)));
    let whole = improved_f64(guess, wide_subtract(dividend, wide_multiply(guess, divisor)), divisor);
    return corrected_f64(whole, wide_subtract(dividend, wide_multiply(whole, divisor)), a.exponent - b.exponent - 54);
}

fn root_f64(a: Number) -> Wide {
    let is_odd = u32(a.exponent & 1);
    let square = wide_left(wide_right(a.mantissa, 11u), 56u + is_odd);
    let guess = guess_f64(close_root_f64(mantissa_f64(a) * f64(1u + is_odd)));
    let whole = improved_f64(guess, wide_subtract(square, wide_multiply(guess, guess)), wide_left(guess, 1u));
    return corrected_f64(whole, wide_subtract(square, wide_multiply(whole, whole)), (a.exponent >> 1u) - 54);
}
#endif

fn divide_$T(a: Bits_$T, b: Bits_$T) -> Bits_$T {
    let is_huge = is_infinite_$T(a) | is_zero_$T(b);
    let is_nothing = is_zero_$T(a) | is_infinite_$T(b);
    let size = select(select(quotient_$T(number_$T(a), number_$T(b)), Bits_$T(0u), is_nothing), INFINITY_$T, is_huge);
    return select(size | ((a ^ b) & SIGN_$T), NAN_$T, is_nan_$T(a) | is_nan_$T(b) | (is_huge & is_nothing));
}

fn sqrt_$T(a: Bits_$T) -> Bits_$T {
    let root = select(a, root_$T(number_$T(a)), is_finite_$T(a));
    return select(select(root, NAN_$T, has_sign_$T(a)), a, is_zero_$T(a));
}
