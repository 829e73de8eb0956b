// An integer or a bool of up to four bytes. expr/wgsl_types.py says what each function promises.
#switch T
#switch ALL_BITS
#switch SIGN_BIT // Zero if it is unsigned.
#include types/word T=$T ALL_BITS=$ALL_BITS
#include types/integer T=$T

fn plain_key_$T(bits: u32) -> u32 {
    return bits ^ $SIGN_BIT;
}

fn extended_$T(bits: u32) -> Wide {
    let fill = select(0u, 0xffffffffu, (bits & $SIGN_BIT) != 0u);
    return Wide(bits | (fill & ~$ALL_BITS), fill);
}

fn number_$T(bits: u32) -> Number {
    let negative = (bits & $SIGN_BIT) != 0u;
    return number_from_word(negative, select(bits, (0u - bits) & $ALL_BITS, negative), 0);
}

fn gap_$T(bits: u32, origin: u32) -> f32 {
    let a = plain_key_$T(bits);
    let b = plain_key_$T(origin);
    return select(f32(a - b), -f32(b - a), a < b);
}

fn as_f32_$T(bits: u32) -> u32 {
#if ALL_BITS == 0xffffffffu
    return rounded_to_f32(number_$T(bits)); // WGSL's own conversion may round either way.
#else
    return bitcast<u32>(gap_$T(bits, 0u));
#endif
}

fn as_f64_$T(bits: u32) -> Wide {
    return word_number_as_f64(number_$T(bits));
}

// Both leave garbage above ALL_BITS, which nothing reads.
fn add_$T(a: u32, b: u32) -> u32 {
    return a + b;
}

fn multiply_$T(a: u32, b: u32) -> u32 {
    return a * b;
}
