// A column whose items have 8 bytes. A Raw is those, as they lie.
#switch C // The column's number, which ends each name here.
#switch QUADS

alias Raw_$C = vec2<u32>;

#if QUADS
@group(0) @binding(auto) var<storage, read> column_$C: array<vec4<u32>>;

fn load_raws_$C(index: u32) -> array<Raw_$C, 4> {
    let front = column_$C[index / 2u];
    let back = column_$C[index / 2u + 1u];
    var raws: array<Raw_$C, 4>; // Direct3D's compiler refuses a second array constructor of one type.
    raws[0] = front.xy;
    raws[1] = front.zw;
    raws[2] = back.xy;
    raws[3] = back.zw;
    return raws;
}
#else
@group(0) @binding(auto) var<storage, read> column_$C: array<Raw_$C>;

fn load_raw_$C(index: u32) -> Raw_$C {
    return column_$C[index];
}
#endif
