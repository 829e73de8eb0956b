// Between a float of one byte and the bits of a bf16, in which kernels hold it. types/minifloats.py explains the switches.
#switch NAME
#switch FAMILY: ieee|fn|fnuz|powers
#switch FRACTION_BITS
#switch BIAS
#switch OVERFLOW_CODE
#switch NAN_CODE
#include lib/numbers

fn decoded_$NAME(code: u32) -> u32 {
    const NAN = 0x7fc0u;
#if FAMILY == powers
    return select(max(code << 7u, 0x40u), NAN, code == $NAN_CODE); // The smallest is a denormal of bf16.
#else
    let size = code & 0x7fu;
    let normal = (size << (7u - $FRACTION_BITS)) + ((127u - $BIAS) << 7u);
    let denormal = bitcast<u32>(f32(size) * power_of_two(1 - i32($BIAS + $FRACTION_BITS))) >> 16u;
    let finite = select(normal, denormal, size < (1u << $FRACTION_BITS));
    let sign = (code & 0x80u) << 8u;
#if FAMILY == ieee
    return select(finite, select(NAN, 0x7f80u, size == $OVERFLOW_CODE), size >= $OVERFLOW_CODE) | sign;
#elif FAMILY == fn
    return select(finite, NAN, size == $NAN_CODE) | sign;
#else
    return select(finite | sign, NAN, code == $NAN_CODE);
#endif
#endif
}

// The code that is nearest to an f32. A value beyond the largest gets OVERFLOW_CODE, and NaN gets NAN_CODE.
fn encoded_$NAME(bits: u32) -> u32 {
    let size = bits & 0x7fffffffu;
#if FAMILY == powers
    let nearest = select((size + 0x400000u) >> 23u, u32(size >= 0x600000u), size < 0x800000u);
    return select(min(nearest, $NAN_CODE), $NAN_CODE, (size == 0u) | (size != bits));
#else
    let stored = i32(size >> 23u) - 127 + i32($BIAS);
    let mantissa = (size & 0x7fffffu) | 0x800000u;
    let dropped = min(23u - $FRACTION_BITS + u32(max(1 - stored, 0)), 31u);
    let kept = (mantissa + (1u << (dropped - 1u)) - 1u + ((mantissa >> dropped) & 1u)) >> dropped;
    let nearest = min((u32(max(stored - 1, 0)) << $FRACTION_BITS) + kept, $OVERFLOW_CODE); // The leading bit adds one.
    let code = select(nearest, $NAN_CODE, size > 0x7f800000u);
#if FAMILY == fnuz
    return code | select(0u, 0x80u, (size != bits) & (code != 0u));
#else
    return code | select(0u, 0x80u, size != bits);
#endif
#endif
}
