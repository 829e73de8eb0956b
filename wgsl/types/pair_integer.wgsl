// An integer of eight bytes. expr/wgsl_types.py says what each function promises.
#switch T
#switch SIGN_BIT // Of the upper word. Zero if it is unsigned.
#include types/pair T=$T
#include types/integer T=$T

fn plain_key_$T(bits: Wide) -> Wide {
    return Wide(bits.x, bits.y ^ $SIGN_BIT);
}

fn extended_$T(bits: Wide) -> Wide {
    return bits;
}

fn number_$T(bits: Wide) -> Number {
    let negative = (bits.y & $SIGN_BIT) != 0u;
    return number_from_wide(negative, select(bits, wide_subtract(Wide(0u), bits), negative), 0);
}

fn gap_$T(bits: Wide, origin: Wide) -> f32 {
    let below = wide_less(plain_key_$T(bits), plain_key_$T(origin));
    let gap = select(wide_subtract(bits, origin), wide_subtract(origin, bits), below);
    let size = f32(gap.y) * 4294967296.0 + f32(gap.x);
    return select(size, -size, below);
}

fn as_f32_$T(bits: Wide) -> u32 {
    return rounded_to_f32(number_$T(bits));
}

fn as_f64_$T(bits: Wide) -> Wide {
    return rounded_to_f64(number_$T(bits));
}

fn add_$T(a: Wide, b: Wide) -> Wide {
    return wide_add(a, b);
}

fn multiply_$T(a: Wide, b: Wide) -> Wide {
    return wide_multiply(a, b);
}
