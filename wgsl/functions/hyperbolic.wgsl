// `tanh`. It carries NaN.
#switch T: f32|f64
#include functions/exponential T=$T
#include functions/float_division T=$T

// tanh |a| = -m / (m + 2), where m = e^(-2 * |a|) - 1 is found without cancelling.
fn tanh_$T(a: Bits_$T) -> Bits_$T {
    let is_beyond = exponent_$T(a) >= 5; // Then it rounds to 1.
    let x = hidden_$T(-2.0 * left_$T(select(a & ~SIGN_$T, ONE_$T, is_beyond)));
    let k = doublings_$T(x);
    let r = after_doublings_$T(x, k);
    let scale = $T(power_of_two(k));
    let m = horner_$T(hidden_$T(growth_$T(r) * r), scale, hidden_$T(scale - 1.0));
    let size = select(divide_$T(bits_$T(m) & ~SIGN_$T, bits_$T(m + 2.0)), ONE_$T, is_beyond);
    return select(size | (a & SIGN_$T), a, is_nan_$T(a) | (exponent_$T(a) < -FRACTION_BITS_$T));
}
