// Sees a buffer as arrays of any lengths, each a line of its own, and gives each piece a workgroup.
// How an array is cut depends on its length alone, so its result does not depend on its neighbours.
// There must be an array. Each has at least one piece, even if it is empty. Kernels load items by quads, so arrays
// of those must start on multiples of four.
#include shapes/piece

struct Placed {
    first: u32,
    length: u32,
    first_piece: u32,
    line: u32,
}

#arg array_count: u32
#arg all_pieces: u32
@group(0) @binding(auto) var<storage, read> arrays: array<Placed>;

// A piece holds at most `span` positions.
fn piece_at(number: u32, span: u32) -> Piece {
    var low = 0u;
    var high = args.array_count - 1u;
    while low < high {
        let middle = (low + high + 1u) / 2u;
        let has_begun = arrays[middle].first_piece <= number;
        low = select(low, middle, has_begun);
        high = select(middle - 1u, high, has_begun);
    }
    let placed = arrays[low];
    let start = (number - placed.first_piece) * span;
    return Piece(placed.line, placed.first, 1u, start, min(start + span, placed.length), 1u, placed.length <= span);
}
