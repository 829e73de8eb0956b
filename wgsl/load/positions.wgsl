// The column that no buffer holds: each item's flat position in its file. A Raw is its index in the chunk.
#switch C // The column's number, which ends each name here.
#include lib/wide

struct Positions {
    first: Wide,
    row_pitch: Wide, // From one row of the chunk to the next in the file. Zero if they follow one another.
    row_width: u32,
}

// Not a uniform: lavapipe would build its value into the kernel, and compile that again for every chunk.
@group(0) @binding(auto) var<storage, read> chunk_positions: Positions;

alias Raw_$C = u32;

fn load_raw_$C(index: u32) -> u32 {
    return index;
}

fn load_raws_$C(index: u32) -> vec4<u32> {
    return index + vec4(0u, 1u, 2u, 3u);
}

fn position_in_file(index: u32) -> Wide {
    let chunk = chunk_positions;
    var offset = Wide(index, 0u);
    if any(chunk.row_pitch != Wide(0u)) {
        offset = wide_add(wide_multiply(Wide(index / chunk.row_width, 0u), chunk.row_pitch), Wide(index % chunk.row_width, 0u));
    }
    return wide_add(chunk.first, offset);
}
