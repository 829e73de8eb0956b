// Sums and products exactly as IEEE 754 has them, on any adapter. Integer work stands in for the hardware
// where that would flush a denormal, or lacks the type.
#switch T: f32|f64
#switch F64: absent|flushing|ieee
#include functions/float_bits T=$T
#include lib/number_arithmetic

fn integer_add_$T(a: Bits_$T, b: Bits_$T) -> Bits_$T {
    let finite = rounded_to_$T(number_sum(number_$T(a), number_$T(b))) | (a & b & SIGN_$T); // Only -0.0 + -0.0 is -0.0.
    let is_nan = is_nan_$T(a) | is_nan_$T(b) | (is_infinite_$T(a) & same_$T(a ^ b, SIGN_$T));
    return select(select(finite, select(a, b, is_finite_$T(a)), !is_finite_$T(a) | !is_finite_$T(b)), NAN_$T, is_nan);
}

fn integer_multiply_$T(a: Bits_$T, b: Bits_$T) -> Bits_$T {
    let has_zero = is_zero_$T(a) | is_zero_$T(b);
    let has_infinity = !is_finite_$T(a) | !is_finite_$T(b);
    let finite = select(rounded_to_$T(number_product(number_$T(a), number_$T(b))), Bits_$T(0u), has_zero);
    let product = select(finite, INFINITY_$T, has_infinity) | ((a ^ b) & SIGN_$T);
    return select(product, NAN_$T, is_nan_$T(a) | is_nan_$T(b) | (has_zero & has_infinity));
}

#if T == f32
#include functions/ieee_mixed T=f32 SMALLEST=-126
#elif F64 == flushing
#include functions/ieee_mixed T=f64 SMALLEST=-1022
#elif F64 == ieee
#include functions/hardware T=f64

fn ieee_add_f64(a: Wide, b: Wide) -> Wide {
    return hardware_add_f64(a, b);
}

fn ieee_multiply_f64(a: Wide, b: Wide) -> Wide {
    return hardware_multiply_f64(a, b);
}
#else
fn ieee_add_f64(a: Wide, b: Wide) -> Wide {
    return integer_add_f64(a, b);
}

fn ieee_multiply_f64(a: Wide, b: Wide) -> Wide {
    return integer_multiply_f64(a, b);
}
#endif
