// Casts the bits of an f32 to a narrower float: to the nearest, and ties to even. It overflows to infinity, and NaN
// stays NaN.
#switch T
#switch INFINITY
#switch FRACTION_BITS
#switch BIAS

fn narrowed_$T(bits: u32) -> u32 {
    const DROPPED = 23u - $FRACTION_BITS;
    const SIGN = ALL_BITS_$T / 2u + 1u;
    let size = bits & 0x7fffffffu;
#if BIAS == 127u
    let finite = (size + (1u << (DROPPED - 1u)) - 1u + ((size >> DROPPED) & 1u)) >> DROPPED;
#else
    let stored = i32(size >> 23u) - 127 + i32($BIAS);
    let mantissa = (size & 0x7fffffu) | 0x800000u;
    let dropped = min(DROPPED + u32(max(1 - stored, 0)), 31u);
    let kept = (mantissa + (1u << (dropped - 1u)) - 1u + ((mantissa >> dropped) & 1u)) >> dropped;
    let finite = min((u32(max(stored - 1, 0)) << $FRACTION_BITS) + kept, $INFINITY); // The leading bit adds one.
#endif
    let nan = $INFINITY | (1u << ($FRACTION_BITS - 1u));
    return select(finite, nan, is_nan_f32(bits)) | select(0u, SIGN, bits >= 0x80000000u);
}
