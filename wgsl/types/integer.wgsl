// What integers of every size share. expr/wgsl_types.py says what each function promises.
#switch T
#needs plain_key_$T number_$T gap_$T

fn is_nan_$T(bits: Bits_$T) -> bool {
    return false;
}

fn is_finite_$T(bits: Bits_$T) -> bool {
    return true;
}

fn key_$T(bits: Bits_$T) -> Bits_$T {
    return plain_key_$T(bits);
}

fn directed_key_$T(bits: Bits_$T, descending: bool, nan_first: bool) -> Bits_$T {
    return plain_key_$T(bits) ^ select(Bits_$T(0u), ALL_BITS_$T, descending);
}

fn rough_offset_$T(bits: Bits_$T, origin: Bits_$T, shift: i32) -> f32 {
    return gap_$T(bits, origin) * power_of_two(shift);
}
