// A float of up to four bytes. expr/wgsl_types.py says what each function promises.
#switch T
#switch ALL_BITS
#switch SIGN_BIT
#switch INFINITY
#switch FRACTION_BITS
#switch BIAS
#switch WIDENING: shift|unpack|rebias // To f32: it has the same exponent, the GPU does it exactly, or neither.
#include types/word T=$T ALL_BITS=$ALL_BITS
#include types/float T=$T

fn is_nan_$T(bits: u32) -> bool {
    return (bits & ~$SIGN_BIT) > $INFINITY;
}

fn is_finite_$T(bits: u32) -> bool {
    return (bits & ~$SIGN_BIT) < $INFINITY;
}

fn plain_key_$T(bits: u32) -> u32 {
    return select(bits | $SIGN_BIT, bits ^ $ALL_BITS, bits > $SIGN_BIT);
}

fn number_$T(bits: u32) -> Number {
    let stored = (bits & ~$SIGN_BIT) >> $FRACTION_BITS;
    let integer = (bits & ((1u << $FRACTION_BITS) - 1u)) | (min(stored, 1u) << $FRACTION_BITS);
    var number = number_from_word(bits >= $SIGN_BIT, integer, i32(max(stored, 1u)) - i32($BIAS + $FRACTION_BITS));
    number.exponent = select(INFINITE_EXPONENT, number.exponent, is_finite_$T(bits));
    return number;
}

fn as_f32_$T(bits: u32) -> u32 {
#if WIDENING == shift
    return bits << (23u - $FRACTION_BITS);
#elif WIDENING == unpack
    return bitcast<u32>(unpack2x16float(bits).x);
#else
    let size = bits & ~$SIGN_BIT;
    let moved = size << (23u - $FRACTION_BITS);
    let denormal = bitcast<u32>(f32(size) * power_of_two(1 - i32($BIAS + $FRACTION_BITS)));
    let finite = select(moved + ((127u - $BIAS) << 23u), denormal, size < (1u << $FRACTION_BITS));
    return select(moved | 0x7f800000u, finite, size < $INFINITY) | select(0u, 0x80000000u, bits >= $SIGN_BIT);
#endif
}

fn as_f64_$T(bits: u32) -> Wide {
    let special = Wide(0u, select(0x7ff00000u, 0x7ff80000u, is_nan_$T(bits)));
    let sign = Wide(0u, select(0u, 0x80000000u, bits >= $SIGN_BIT));
    return select(special, word_number_as_f64(number_$T(bits)), is_finite_$T(bits)) | sign;
}

fn rough_offset_$T(bits: u32, origin: u32, shift: i32) -> f32 {
    return (bitcast<f32>(as_f32_$T(bits)) - bitcast<f32>(as_f32_$T(origin))) * power_of_two(shift);
}
