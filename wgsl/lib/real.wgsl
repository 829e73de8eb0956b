// The float type in which a kernel does arithmetic. It is the GPU's own, so it may flush denormals, and f64 needs the
// feature.
#switch REAL: f32|f64
#include lib/numbers

alias Real = $REAL;

#if REAL == f64
fn real_from(bits: Wide) -> Real {
    return bitcast<f64>(u64(bits.x) | (u64(bits.y) << 32u));
}

fn real_bits(value: Real) -> Wide {
    let bits = bitcast<u64>(value);
    return Wide(u32(bits), u32(bits >> 32u));
}
#else
fn real_from(bits: u32) -> Real {
    return bitcast<f32>(bits);
}

fn real_bits(value: Real) -> u32 {
    return bitcast<u32>(value);
}
#endif

// number * 2^shift. Scaling the exponent first brings denormals and huge values into range.
fn scaled(number: Number, shift: i32) -> Real {
    return real_from(rounded_to_$REAL(Number(number.negative, number.mantissa, number.exponent + shift)));
}
