// The parts of an f32 or f64, and its special values.
#switch T: f32|f64

#if T == f64
const SIGN_f64 = Wide(0u, 0x80000000u);
const ONE_f64 = Wide(0u, 0x3ff00000u);
const INFINITY_f64 = Wide(0u, 0x7ff00000u);
const NAN_f64 = Wide(0u, 0x7ff80000u);
const FRACTION_BITS_f64 = 52;

fn exponent_f64(bits: Wide) -> i32 {
    return i32((bits.y >> 20u) & 0x7ffu) - 1023;
}
#else
const SIGN_f32 = 0x80000000u;
const ONE_f32 = 0x3f800000u;
const INFINITY_f32 = 0x7f800000u;
const NAN_f32 = 0x7fc00000u;
const FRACTION_BITS_f32 = 23;

fn exponent_f32(bits: u32) -> i32 {
    return i32((bits >> 23u) & 0xffu) - 127;
}
#endif

// True of -0.0 too.
fn has_sign_$T(bits: Bits_$T) -> bool {
    return same_$T(bits & SIGN_$T, SIGN_$T);
}

fn is_zero_$T(bits: Bits_$T) -> bool {
    return same_$T(bits & ~SIGN_$T, Bits_$T(0u));
}

fn is_infinite_$T(bits: Bits_$T) -> bool {
    return same_$T(bits & ~SIGN_$T, INFINITY_$T);
}
