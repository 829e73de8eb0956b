// A column of packed bits, the first in the lowest place. A Raw is 0 or 1.
#switch C // The column's number, which ends each name here.

alias Raw_$C = u32;

@group(0) @binding(auto) var<storage, read> column_$C: array<u32>;

fn load_raw_$C(index: u32) -> u32 {
    return (column_$C[index / 32u] >> (index % 32u)) & 1u;
}

fn load_raws_$C(index: u32) -> vec4<u32> {
    return (vec4(column_$C[index / 32u] >> (index % 32u)) >> vec4(0u, 1u, 2u, 3u)) & vec4(1u);
}
