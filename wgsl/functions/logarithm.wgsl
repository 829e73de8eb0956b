// `log`, `log2`, `log10` and `log1p`, denormals included. The logarithm of either zero is -inf, and that of a negative
// value or NaN is NaN.
//
// log x = k * log 2 + log m, where m lies from sqrt(1/2) to sqrt(2). With s = (m - 1) / (m + 1),
// ln m = 2 * (s + s^3 / 3 + s^5 / 5 ...).
#switch T: f32|f64
#include functions/series T=$T

const UPPER_WORD_OF_ROOT_2_$T = 0xb504f333u; // Of a Number's mantissa.

// (ln m - 2 * s) / s^3, from the square of s.
fn logarithm_tail_$T(squared: $T) -> $T {
#if T == f64
    var sum = f64(2.0 / 21.0);
    sum = horner_f64(sum, squared, 2.0 / 19.0);
    sum = horner_f64(sum, squared, 2.0 / 17.0);
    sum = horner_f64(sum, squared, 2.0 / 15.0);
    sum = horner_f64(sum, squared, 2.0 / 13.0);
    sum = horner_f64(sum, squared, 2.0 / 11.0);
    sum = horner_f64(sum, squared, 2.0 / 9.0);
#else
    var sum = f32(2.0 / 9.0);
#endif
    sum = horner_$T(sum, squared, 2.0 / 7.0);
    sum = horner_$T(sum, squared, 2.0 / 5.0);
    return horner_$T(sum, squared, 2.0 / 3.0);
}

// The other arguments are log 2 in two parts, and log e, to the wanted base.
fn logarithm_$T(a: Bits_$T, two_high: $T, two_low: $T, of_e: $T) -> Bits_$T {
    let number = number_$T(a);
    let is_halved = number.mantissa.y > UPPER_WORD_OF_ROOT_2_$T;
    let k = $T(number.exponent + i32(is_halved));
    let m = hidden_$T(mantissa_$T(number) * select($T(1.0), $T(0.5), is_halved));
    let f = hidden_$T(m - 1.0);
    let s = hidden_$T(close_quotient_$T(f, hidden_$T(m + 1.0)));
    let squared = hidden_$T(s * s);
    // 2 * s = f - s * f. In that form, the division's error touches only the small term.
    let of_m = horner_$T(horner_$T(logarithm_tail_$T(squared), squared, -f), s, f);
    let finite = bits_$T(horner_$T(k, two_high, horner_$T(of_m, of_e, hidden_$T(k * two_low))));
    let of_positive = select(a, finite, is_finite_$T(a));
    return select(select(of_positive, NAN_$T, has_sign_$T(a)), INFINITY_$T | SIGN_$T, is_zero_$T(a));
}

fn log_$T(a: Bits_$T) -> Bits_$T {
    return logarithm_$T(a, LN2_HIGH_$T, LN2_LOW_$T, 1.0);
}

fn log2_$T(a: Bits_$T) -> Bits_$T {
    return logarithm_$T(a, 1.0, 0.0, 1.44269504088896340736);
}

fn log10_$T(a: Bits_$T) -> Bits_$T {
    return logarithm_$T(a, 0x1.344p-2, 4.60503898119521373889e-6, 0.434294481903251827651);
}

// The logarithm of 1 + a as that is rounded, corrected by what the rounding lost.
fn log1p_$T(a: Bits_$T) -> Bits_$T {
    let sum = hardware_add_$T(a, ONE_$T);
    let lost = hidden_$T(left_$T(a) - hidden_$T(right_$T(sum) - 1.0));
    let rough = log_$T(sum);
    let corrected = bits_$T(left_$T(rough) + hidden_$T(close_quotient_$T(lost, right_$T(sum))));
    let found = select(rough, corrected, is_finite_$T(rough) & (exponent_$T(a) < FRACTION_BITS_$T));
    return select(found, a, exponent_$T(a) < -FRACTION_BITS_$T);
}
