// A thread's share of a piece, with a single copy of `lift` and `combine`. It is for monoids so large that compiling
// them takes longer than running them.
#switch TEAM
#include lib/elements
#include lib/piece

fn fold_share(piece: Piece, lane: u32) -> State {
    var state = identity();
    for (var at = piece.start + lane * piece.step; at < piece.end; at += TEAM * piece.step) {
        state = combine(state, element(piece.base + at * piece.pitch, at, true));
    }
    return state;
}
