// A sum of products of Values, as factor * 2^exponent, so that no term or sum can overflow or underflow. The exponent
// is that of the largest term. NaN and infinities are in the factor.
#include load/value
#include lib/real
#include lib/number_division

#if REAL == f64
alias Scaled = vec4<u32>;

fn scaled_of(factor: Real, exponent: i32) -> Scaled { return Scaled(real_bits(factor), bitcast<u32>(exponent), 0u); }
fn factor_of(sum: Scaled) -> Real { return real_from(sum.xy); }
fn exponent_of(sum: Scaled) -> i32 { return bitcast<i32>(sum.z); }
#else
alias Scaled = vec2<u32>;

fn scaled_of(factor: Real, exponent: i32) -> Scaled { return Scaled(real_bits(factor), bitcast<u32>(exponent)); }
fn factor_of(sum: Scaled) -> Real { return real_from(sum.x); }
fn exponent_of(sum: Scaled) -> i32 { return bitcast<i32>(sum.y); }
#endif

fn no_terms() -> Scaled {
    return scaled_of(Real(0.0), ZERO_EXPONENT);
}

fn as_term(value: Value) -> Scaled {
    let number = number_$VALUE(value);
    let has_no_mantissa = (number.exponent == ZERO_EXPONENT) | (number.exponent == INFINITE_EXPONENT);
    let mantissa = scaled(Number(number.negative, number.mantissa, 0), 0);
    return scaled_of(select(mantissa, real_from(value), has_no_mantissa), number.exponent);
}

fn is_finite_sum(sum: Scaled) -> bool {
    return is_finite_$VALUE(real_bits(factor_of(sum)));
}

// It must be finite.
fn number_of_sum(sum: Scaled) -> Number {
    var number = number_$VALUE(real_bits(factor_of(sum)));
    number.exponent += select(exponent_of(sum), 0, number.mantissa.y == 0u);
    return number;
}

fn scaled_product(a: Scaled, b: Scaled) -> Scaled {
    return scaled_of(factor_of(a) * factor_of(b), exponent_of(a) + exponent_of(b));
}

// A power of two is never zero, so an infinite factor stays so.
fn scaled_sum(a: Scaled, b: Scaled) -> Scaled {
    let top = max(exponent_of(a), exponent_of(b));
    let sum = factor_of(a) * Real(power_of_two(exponent_of(a) - top)) + factor_of(b) * Real(power_of_two(exponent_of(b) - top));
    return scaled_of(sum, top);
}
