// What every type of up to four bytes has. Its bits lie at the low end of a word, and the rest is zero.
#switch T // The type's name, which ends each name here.
#switch ALL_BITS
#include lib/numbers

alias Bits_$T = u32;
const ALL_BITS_$T = $ALL_BITS;

fn less_$T(a: u32, b: u32) -> bool {
    return a < b;
}

fn same_$T(a: u32, b: u32) -> bool {
    return a == b;
}

fn lower_$T(a: u32, b: u32) -> u32 {
    return min(a, b);
}

fn higher_$T(a: u32, b: u32) -> u32 {
    return max(a, b);
}

// The range is closed. Its low end is in xy, and its high end in zw.
fn within_$T(key: u32, range: vec4<u32>) -> bool {
    return !less_$T(key, range.x) & !less_$T(range.z, key);
}

fn to_wide_$T(bits: u32) -> Wide {
    return Wide(bits, 0u);
}

fn from_wide_$T(bits: Wide) -> u32 {
    return bits.x & $ALL_BITS;
}
