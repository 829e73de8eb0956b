// `%` and `//` of floats, by NumPy's own steps and so to the same bits. A remainder has the divisor's sign.
// They loop once for each bit by which the dividend is larger, so a thread can afford them for only one item.
#switch T: f32|f64
#include functions/ieee T=$T
#include functions/float_division T=$T
#include functions/float_rounding T=$T

// C's fmod, which is exact and has the dividend's sign: long division, a bit at a time.
fn truncated_remainder_$T(a: Bits_$T, b: Bits_$T) -> Bits_$T {
    if !is_finite_$T(a) | is_nan_$T(b) | is_zero_$T(b) {
        return NAN_$T;
    }
    let dividend = number_$T(a);
    let divisor = number_$T(b);
    if smaller_magnitude(dividend, divisor) {
        return a;
    }
    let unit = wide_right(divisor.mantissa, 2u); // So that there is room to double what is left.
    var rest = wide_right(dividend.mantissa, 2u);
    for (var exponent = dividend.exponent; exponent >= divisor.exponent; exponent--) {
        rest = wide_left(select(wide_subtract(rest, unit), rest, wide_less(rest, unit)), 1u);
    }
    return rounded_to_$T(number_from_wide(false, rest, divisor.exponent - 62)) | (a & SIGN_$T);
}

fn remainder_$T(a: Bits_$T, b: Bits_$T) -> Bits_$T {
    let rest = truncated_remainder_$T(a, b);
    return select(select(rest, ieee_add_$T(rest, b), has_sign_$T(rest ^ b)), b & SIGN_$T, is_zero_$T(rest));
}

fn floor_divide_$T(a: Bits_$T, b: Bits_$T) -> Bits_$T {
    let rest = truncated_remainder_$T(a, b);
    let near = divide_$T(select(ieee_add_$T(a, rest ^ SIGN_$T), a, is_zero_$T(b)), b);
    let lowered = select(near, hardware_add_$T(near, ONE_$T | SIGN_$T), has_sign_$T(rest ^ b) & !is_zero_$T(rest));
    // It is whole but for the rounding of the steps before. A half goes down.
    let below = floor_$T(lowered);
    let is_nearer_above = is_finite_$T(lowered) && left_$T(lowered) - right_$T(below) > 0.5;
    let whole = select(below, hardware_add_$T(below, ONE_$T), is_nearer_above);
    return select(whole, (a ^ b) & SIGN_$T, is_zero_$T(lowered));
}
