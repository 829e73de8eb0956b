// What every type of eight bytes has.
#switch T // The type's name, which ends each name here.
#include lib/numbers

alias Bits_$T = Wide;
const ALL_BITS_$T = Wide(0xffffffffu);

fn less_$T(a: Wide, b: Wide) -> bool {
    return wide_less(a, b);
}

fn same_$T(a: Wide, b: Wide) -> bool {
    return all(a == b);
}

fn lower_$T(a: Wide, b: Wide) -> Wide {
    return select(a, b, wide_less(b, a));
}

fn higher_$T(a: Wide, b: Wide) -> Wide {
    return select(a, b, wide_less(a, b));
}

// The range is closed. Its low end is in xy, and its high end in zw.
fn within_$T(key: Wide, range: vec4<u32>) -> bool {
    return !less_$T(key, range.xy) & !less_$T(range.zw, key);
}

fn to_wide_$T(bits: Wide) -> Wide {
    return bits;
}

fn from_wide_$T(bits: Wide) -> Wide {
    return bits;
}
