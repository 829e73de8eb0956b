// Whole powers, by squaring a 64-bit mantissa. Only the result is rounded, and only it can overflow.
// The exponent is an i64 that must fit an i32. Anything to the power 0 is 1, even NaN.
#switch T: f32|f64
#include functions/hardware T=$T
#include lib/number_arithmetic

fn power_$T(base: Bits_$T, exponent: Wide) -> Bits_$T {
    let whole = bitcast<i32>(exponent.x);
    var product = Number(false, Wide(0u, 0x80000000u), 0);
    var factor = number_$T(base & ~SIGN_$T);
    for (var rest = u32(abs(whole)); rest != 0u; rest >>= 1u) {
        if (rest & 1u) != 0u {
            product = number_product(product, factor);
        }
        factor = number_product(factor, factor);
    }
    var size = rounded_to_$T(product);
    if whole < 0 {
        let mantissa = left_$T(rounded_to_$T(Number(false, product.mantissa, 0)));
        size = times_power_of_two_$T(close_quotient_$T(1.0, mantissa), -product.exponent);
    }
    let extreme = select(Bits_$T(0u), INFINITY_$T, is_zero_$T(base) == (whole < 0));
    size = select(size, extreme, is_zero_$T(base) | is_infinite_$T(base));
    let with_sign = size | select(Bits_$T(0u), base & SIGN_$T, (whole & 1) != 0);
    return select(select(with_sign, NAN_$T, is_nan_$T(base)), ONE_$T, whole == 0);
}
