// The GPU's own f32 or f64 arithmetic, one operation at a time.
//
// Compilers take floats for real numbers: they turn x - x into 0, reorder sums, and fuse a product into a sum in one
// kernel but not in the next. Two passes must agree about every item. So each operand is first mixed with a zero that
// the compiler cannot see, and the left and the right have different ones.
// They are the first two words of `constants`, which the host must leave zero.
#switch T: f32|f64
#include functions/float_bits T=$T

#if T == f64
fn real_f64(bits: Wide) -> f64 {
    return bitcast<f64>(u64(bits.x) | (u64(bits.y) << 32u));
}

fn bits_f64(value: f64) -> Wide {
    let bits = bitcast<u64>(value);
    return Wide(u32(bits), u32(bits >> 32u));
}

fn left_f64(bits: Wide) -> f64 {
    return real_f64(Wide(bits.x ^ constants[0].x, bits.y));
}

fn right_f64(bits: Wide) -> f64 {
    return real_f64(Wide(bits.x ^ constants[0].y, bits.y));
}
#else
fn real_f32(bits: u32) -> f32 {
    return bitcast<f32>(bits);
}

fn bits_f32(value: f32) -> u32 {
    return bitcast<u32>(value);
}

fn left_f32(bits: u32) -> f32 {
    return real_f32(bits ^ constants[0].x);
}

fn right_f32(bits: u32) -> f32 {
    return real_f32(bits ^ constants[0].y);
}
#endif

// The same value, of which the compiler knows nothing.
fn hidden_$T(value: $T) -> $T {
    return left_$T(bits_$T(value));
}

fn hardware_add_$T(a: Bits_$T, b: Bits_$T) -> Bits_$T {
    return bits_$T(left_$T(a) + right_$T(b));
}

fn hardware_multiply_$T(a: Bits_$T, b: Bits_$T) -> Bits_$T {
    return bits_$T(left_$T(a) * right_$T(b));
}

// Within a few units, for a divisor that is neither tiny nor huge.
fn close_quotient_$T(dividend: $T, divisor: $T) -> $T {
#if T == f64
    // Vulkan promises f64's `/` only an f32's precision. Each of Newton's steps adds about 20 bits.
    let inverse = hidden_f64(1.0 / divisor);
    let first = dividend * inverse;
    let second = first + (dividend - first * divisor) * inverse;
    return second + (dividend - second * divisor) * inverse;
#else
    return dividend / divisor;
#endif
}

// A Number's mantissa, from 1 up to 2. It must have come from this type.
fn mantissa_$T(number: Number) -> $T {
    let fraction = wide_right(wide_left(number.mantissa, 1u), u32(64 - FRACTION_BITS_$T));
    return real_$T(ONE_$T | from_wide_$T(fraction));
}

// value * 2^shift, for a positive value that is neither tiny nor huge. It rounds into the denormals, and overflows.
fn times_power_of_two_$T(value: $T, shift: i32) -> Bits_$T {
    let bits = bits_$T(value);
    let mantissa = wide_left(to_wide_$T(bits), u32(63 - FRACTION_BITS_$T)) | Wide(0u, 0x80000000u);
    return rounded_to_$T(Number(false, mantissa, exponent_$T(bits) + shift));
}
