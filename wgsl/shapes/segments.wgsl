// Sees a buffer as lines of any lengths that lie end to end. The host has cut them into pieces of at most a span.
// A position counts from the start of the buffer. `line` means something only in a piece that is a whole line.
#switch APPENDS // A scan gives each line one more item.
#include shapes/piece

#arg all_pieces: u32
#arg is_last: u32 // Of the levels: each piece is a whole line.
@group(0) @binding(auto) var<storage, read> bounds: array<u32>; // Where each piece starts, and where the last ends.

// Those numbered past the last are empty.
fn piece_at(number: u32, span: u32) -> Piece {
    let start = bounds[min(number, args.all_pieces)];
    return Piece(number, 0u, 1u, start, bounds[min(number + 1u, args.all_pieces)], 1u, args.is_last != 0u);
}

#if APPENDS
@group(0) @binding(auto) var<storage, read> owners: array<u32>; // Each piece's line, and then the number of lines.

fn appended_before(piece: Piece, number: u32) -> u32 {
    return owners[number];
}

fn ends_line(piece: Piece, number: u32) -> bool {
    return owners[number + 1u] != owners[number];
}
#endif
