// The column that no buffer holds: each item's flat position in its file. A Raw is its index in the chunk.
#switch C // The column's number, which ends each name here.
#include lib/wide

#arg file_position: vec2<u32> // Of the chunk's first item.
#arg row_width: u32
#arg row_pitch: vec2<u32> // From one row of the chunk to the next in the file. Zero if they follow one another.

alias Raw_$C = u32;

fn load_raw_$C(index: u32) -> u32 {
    return index;
}

fn load_raws_$C(index: u32) -> vec4<u32> {
    return index + vec4(0u, 1u, 2u, 3u);
}

fn position_in_file(index: u32) -> Wide {
    var offset = Wide(index, 0u);
    if any(args.row_pitch != Wide()) {
        offset = wide_add(wide_multiply(Wide(index / args.row_width, 0u), args.row_pitch), Wide(index % args.row_width, 0u));
    }
    return wide_add(args.file_position, offset);
}
