// Quotients and square roots of finite Numbers, to about 60 bits on any adapter. Newton's method doubles the bits that
// are right in each step, from the GPU's own f32.
#include lib/number_arithmetic

fn whole_number(whole: u32) -> Number {
    return number_from_word(false, whole, 0);
}

// As number_product, but either may be zero.
fn number_times(a: Number, b: Number) -> Number {
    if (a.mantissa.y == 0u) | (b.mantissa.y == 0u) {
        return whole_number(0u);
    }
    return number_product(a, b);
}

// It must not be zero. One step gives about 44 bits.
fn number_inverse(a: Number, steps: i32) -> Number {
    var inverse = number_from_word(a.negative, u32(0x1p62f / f32(a.mantissa.y)), -31 - a.exponent);
    for (var k = 0; k < steps; k++) {
        inverse = number_product(inverse, number_difference(whole_number(2u), number_product(a, inverse)));
    }
    return inverse;
}

// It must not be negative.
fn number_root(a: Number) -> Number {
    if a.mantissa.y == 0u {
        return a;
    }
    let mantissa = f32(a.mantissa.y) * power_of_two((a.exponent & 1) - 31);
    var inverse = number_from_word(false, u32(0x1p31f * inverseSqrt(mantissa)), -31 - (a.exponent >> 1u));
    for (var k = 0; k < 2; k++) {
        inverse = number_product(inverse, number_difference(whole_number(3u), number_product(a, number_product(inverse, inverse))));
        inverse.exponent -= 1;
    }
    return number_product(a, inverse);
}
