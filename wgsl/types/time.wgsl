// A date or a duration of any unit: an i64 of ticks, whose lowest value is NaT and stands where a float has NaN.
// expr/wgsl_types.py says what each function promises.
#include types/pair T=time
#include types/pair_integer T=i64 SIGN_BIT=0x80000000u

const NOT_A_TIME = Wide(0u, 0x80000000u);

fn is_nan_time(bits: Wide) -> bool {
    return all(bits == NOT_A_TIME);
}

fn is_finite_time(bits: Wide) -> bool {
    return !is_nan_time(bits);
}

// Every key is in use, so NaT cannot take one end's place. Instead, all keys move down by one, and NaT's wraps round.
fn directed_key_time(bits: Wide, descending: bool, nan_first: bool) -> Wide {
    let key = select(bits, wide_subtract(Wide(0u), bits), descending) ^ NOT_A_TIME;
    return wide_subtract(key, Wide(u32(!nan_first), 0u));
}

fn key_time(bits: Wide) -> Wide {
    return directed_key_time(bits, false, false);
}

fn plain_key_time(bits: Wide) -> Wide {
    return key_time(bits);
}

fn extended_time(bits: Wide) -> Wide {
    return bits;
}

fn number_time(bits: Wide) -> Number {
    var number = number_i64(bits);
    number.exponent = select(INFINITE_EXPONENT, number.exponent, is_finite_time(bits));
    return number;
}

fn gap_time(bits: Wide, origin: Wide) -> f32 {
    return gap_i64(bits, origin);
}

fn rough_offset_time(bits: Wide, origin: Wide, shift: i32) -> f32 {
    return rough_offset_i64(bits, origin, shift);
}

fn as_f32_time(bits: Wide) -> u32 {
    return select(as_f32_i64(bits), 0x7fc00000u, is_nan_time(bits));
}

fn as_f64_time(bits: Wide) -> Wide {
    return select(as_f64_i64(bits), Wide(0u, 0x7ff80000u), is_nan_time(bits));
}

fn add_time(a: Wide, b: Wide) -> Wide {
    return select(wide_add(a, b), NOT_A_TIME, is_nan_time(a) | is_nan_time(b));
}
