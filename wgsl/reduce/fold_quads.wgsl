// A thread's share of a piece, four items at a load. The order of combining is fixed, but it is not the order of the
// items. The piece's `pitch` and `step` must be 1. It may start and end within a quad.
#switch TEAM
#switch BATCH // Loads in flight.
#include monoids/elements
#include shapes/piece

const STEP = 4u * TEAM;

fn fold_quad(quad: array<Item, 4>, position: u32, present: vec4<bool>) -> State {
    return combine(
        combine(lift_if(quad[0], position, present.x), lift_if(quad[1], position + 1u, present.y)),
        combine(lift_if(quad[2], position + 2u, present.z), lift_if(quad[3], position + 3u, present.w)),
    );
}

fn fold_share(piece: Piece, lane: u32) -> State {
    let start = piece.base + piece.start;
    let end = piece.base + max(piece.start, piece.end);
    var state = identity();
    var at = (start + 3u) / 4u * 4u + 4u * lane;
    for (; at + (BATCH - 1u) * STEP + 4u <= end; at += BATCH * STEP) {
        var quads: array<array<Item, 4>, BATCH>;
        #unroll
        for (var k = 0u; k < BATCH; k++) {
            quads[k] = load_quad(at + k * STEP);
        }
        var batch = fold_quad(quads[0], at - piece.base, vec4(true));
        #unroll
        for (var k = 1u; k < BATCH; k++) {
            batch = combine(batch, fold_quad(quads[k], at + k * STEP - piece.base, vec4(true)));
        }
        state = combine(state, batch);
    }
    // A piece that starts within a quad takes that one last, as if it followed the others.
    let after = (end + 3u) / 4u * 4u;
    for (; at < after + select(0u, 4u, start % 4u != 0u && start < end); at += STEP) {
        let first = select(at, start / 4u * 4u, at == after);
        let indices = first + vec4(0u, 1u, 2u, 3u);
        let present = (indices >= vec4(start)) & (indices < vec4(end));
        state = combine(state, fold_quad(load_quad(first), first - piece.base, present));
    }
    return state;
}
