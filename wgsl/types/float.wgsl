// What floats of every size share. They are judged on their bits alone, because compilers fold
// `x != x` and GPUs flush denormals.
#switch T
#needs plain_key_$T is_nan_$T

// Keys compare as the values do. The two zeros share one, and every NaN has the largest.
fn key_$T(bits: Bits_$T) -> Bits_$T {
    return select(plain_key_$T(bits), ALL_BITS_$T, is_nan_$T(bits));
}

// A key for either direction, with NaN before or after everything else.
fn directed_key_$T(bits: Bits_$T, descending: bool, nan_first: bool) -> Bits_$T {
    let key = plain_key_$T(bits) ^ select(Bits_$T(0u), ALL_BITS_$T, descending);
    return select(key, select(ALL_BITS_$T, Bits_$T(0u), nan_first), is_nan_$T(bits));
}
