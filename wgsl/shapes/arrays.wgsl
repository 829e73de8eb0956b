// Sees a buffer as segments of any lengths, each a line of its own, and gives each piece a workgroup.
// How a segment is cut depends on its length alone, so its result does not depend on its neighbours.
// There must be a segment. Each has at least one piece, even if it is empty. Kernels load items by quads, so segments
// of those must start on multiples of four.
#include shapes/piece

struct Segment {
    first: u32,
    length: u32,
    first_piece: u32,
    line: u32,
}

#arg segment_count: u32
#arg all_pieces: u32
@group(0) @binding(auto) var<storage, read> segments: array<Segment>;

// A piece holds at most `span` positions.
fn piece_at(number: u32, span: u32) -> Piece {
    var low = 0u;
    var high = args.segment_count - 1u;
    while low < high {
        let middle = (low + high + 1u) / 2u;
        let has_begun = segments[middle].first_piece <= number;
        low = select(low, middle, has_begun);
        high = select(middle - 1u, high, has_begun);
    }
    let segment = segments[low];
    let start = (number - segment.first_piece) * span;
    return Piece(segment.line, segment.first, 1u, start, min(start + span, segment.length), 1u, segment.length <= span);
}
