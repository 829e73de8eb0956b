// A column whose items have 1, 2 or 4 bytes. An item lies at the low end of its Raw, under garbage.
#switch C // The column's number, which ends each name here.
#switch STRIDE: 1|2|4
#switch QUADS

alias Raw_$C = u32;

#if !QUADS
@group(0) @binding(auto) var<storage, read> column_$C: array<u32>;

fn load_raw_$C(index: u32) -> u32 {
    const PER_WORD = 4u / $STRIDE;
    return column_$C[index / PER_WORD] >> (index % PER_WORD * 8u * $STRIDE);
}
#elif STRIDE == 4
@group(0) @binding(auto) var<storage, read> column_$C: array<vec4<u32>>;

fn load_raws_$C(index: u32) -> vec4<u32> {
    return column_$C[index / 4u];
}
#elif STRIDE == 2
@group(0) @binding(auto) var<storage, read> column_$C: array<vec2<u32>>;

fn load_raws_$C(index: u32) -> vec4<u32> {
    return column_$C[index / 4u].xxyy >> vec4(0u, 16u, 0u, 16u);
}
#else
@group(0) @binding(auto) var<storage, read> column_$C: array<u32>;

fn load_raws_$C(index: u32) -> vec4<u32> {
    return vec4(column_$C[index / 4u]) >> vec4(0u, 8u, 16u, 24u);
}
#endif
