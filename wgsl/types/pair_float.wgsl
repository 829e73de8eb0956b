// f64, in integer work alone. expr/wgsl_types.py says what each function promises.
#include types/pair T=f64
#include types/float T=f64

fn is_nan_f64(bits: Wide) -> bool {
    return ((bits.y & 0x7fffffffu) | min(bits.x, 1u)) > 0x7ff00000u;
}

fn is_finite_f64(bits: Wide) -> bool {
    return (bits.y & 0x7fffffffu) < 0x7ff00000u;
}

fn plain_key_f64(bits: Wide) -> Wide {
    return select(Wide(bits.x, bits.y | 0x80000000u), ~bits, (bits.y | min(bits.x, 1u)) > 0x80000000u);
}

fn number_f64(bits: Wide) -> Number {
    let stored = (bits.y >> 20u) & 0x7ffu;
    let integer = Wide(bits.x, (bits.y & 0xfffffu) | (min(stored, 1u) << 20u));
    var number = number_from_wide(bits.y >= 0x80000000u, integer, i32(max(stored, 1u)) - 1075);
    number.exponent = select(INFINITE_EXPONENT, number.exponent, is_finite_f64(bits));
    return number;
}

fn as_f32_f64(bits: Wide) -> u32 {
    return select(rounded_to_f32(number_f64(bits)) | (bits.y & 0x80000000u), 0x7fc00000u, is_nan_f64(bits));
}

fn as_f64_f64(bits: Wide) -> Wide {
    return bits;
}

// The value times 2^shift, cut short to an f32. It stays finite.
fn rough_f64(bits: Wide, shift: i32) -> f32 {
    let stored = clamp(i32((bits.y >> 20u) & 0x7ffu) + shift - 1023 + 127, 0, 200);
    let fraction = ((bits.y & 0xfffffu) << 3u) | (bits.x >> 29u);
    return bitcast<f32>((bits.y & 0x80000000u) | (u32(stored) << 23u) | fraction);
}

fn rough_offset_f64(bits: Wide, origin: Wide, shift: i32) -> f32 {
    return rough_f64(bits, shift) - rough_f64(origin, shift);
}
