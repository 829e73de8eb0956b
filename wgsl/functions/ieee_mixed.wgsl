// For hardware that flushes denormals: it does all the work in which none can arise.
#switch T: f32|f64
#switch SMALLEST // The exponent of the smallest normal value.
#include functions/hardware T=$T
#needs integer_add_$T integer_multiply_$T

fn ieee_add_$T(a: Bits_$T, b: Bits_$T) -> Bits_$T {
    // Beside anything larger, a denormal is less than half a unit in the last place.
    if max(exponent_$T(a), exponent_$T(b)) < $SMALLEST + FRACTION_BITS_$T + 3 && !is_zero_$T(a | b) {
        return integer_add_$T(a, b);
    }
    return hardware_add_$T(a, b);
}

fn ieee_multiply_$T(a: Bits_$T, b: Bits_$T) -> Bits_$T {
    let lowest = min(min(exponent_$T(a), exponent_$T(b)), exponent_$T(a) + exponent_$T(b));
    if lowest < $SMALLEST && !is_zero_$T(a) && !is_zero_$T(b) {
        return integer_multiply_$T(a, b);
    }
    return hardware_multiply_$T(a, b);
}
