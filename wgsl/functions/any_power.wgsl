// `**` with any exponent, with the special cases of C's pow. It is e^(b * ln a). That product may be near 1,000, and
// its absolute error is the result's relative one, so it is worked out in Numbers.
#switch T: f32|f64
#include functions/exponential T=$T
#include functions/logarithm T=$T
#include functions/float_power T=$T
#include functions/float_rounding T=$T
#include lib/number_division

// ln |a|, by the series of functions/logarithm. It must be finite, and neither 0 nor 1.
fn precise_logarithm_$T(a: Bits_$T) -> Number {
    let number = number_$T(a);
    let is_halved = i32(number.mantissa.y > UPPER_WORD_OF_ROOT_2_$T);
    let m = Number(false, number.mantissa, -is_halved);
    let one = whole_number(1u);
    let s = number_product(number_difference(m, one), number_inverse(number_sum(m, one), FRACTION_BITS_$T / 23));
    let squared = number_product(s, s);
    let tail = number_$T(bits_$T(logarithm_tail_$T(left_$T(rounded_to_$T(squared)))));
    let of_m = number_product(s, number_sum(whole_number(2u), number_product(squared, tail)));
    let k = number.exponent + is_halved;
    let ln_2 = Number(false, Wide(0xd1cf79acu, 0xb17217f7u), -1);
    return number_sum(number_product(number_from_word(k < 0, u32(abs(k)), 0), ln_2), of_m);
}

fn exp_of_number_$T(power: Number) -> Bits_$T {
    if power.exponent >= 10 {
        return select(INFINITY_$T, Bits_$T(0u), power.negative);
    }
    let rough = rounded_to_$T(power);
    let k = doublings_$T(left_$T(rough));
    let lost = left_$T(rounded_to_$T(number_difference(power, number_$T(rough))));
    let r = hidden_$T(after_doublings_$T(left_$T(rough), k) + lost);
    return times_power_of_two_$T(horner_$T(growth_$T(r), r, 1.0), k);
}

fn any_power_$T(a: Bits_$T, b: Bits_$T) -> Bits_$T {
    let is_whole = same_$T(floor_$T(b), b);
    if is_whole & (exponent_$T(b) < 8) { // So that 10 ** 2 is exactly 100.
        return power_$T(a, Wide(bitcast<u32>(i32(left_$T(b))), 0u));
    }
    let size = a & ~SIGN_$T;
    var found = select(Bits_$T(0u), INFINITY_$T, less_$T(ONE_$T, size) != has_sign_$T(b));
    if same_$T(size, ONE_$T) {
        found = ONE_$T;
    } else if is_finite_$T(a) & is_finite_$T(b) & !is_zero_$T(a) {
        found = exp_of_number_$T(number_product(number_$T(b), precise_logarithm_$T(a)));
    }
    let exponent = number_$T(b);
    let is_odd = is_whole & (exponent.exponent < 64) & (wide_left(exponent.mantissa, u32(exponent.exponent) & 63u).y >= 0x80000000u);
    let has_no_root = has_sign_$T(a) & is_finite_$T(a) & !is_zero_$T(a) & !is_whole;
    let is_nan = is_nan_$T(a) | (is_nan_$T(b) & !same_$T(a, ONE_$T)) | has_no_root;
    return select(found | select(Bits_$T(0u), a & SIGN_$T, is_odd), NAN_$T, is_nan);
}
