// A thread's share of a piece, with a single copy of `lift`. It is for loads and monoids so large that compiling many
// copies takes longer than running one. With a TEAM of 1 it keeps the elements' order.
#switch TEAM
#include monoids/elements
#include shapes/piece

fn fold_share(piece: Piece, lane: u32) -> State {
    let step = TEAM * piece.step;
    var state = identity();
    // Eight at a time, because one long chain of additions would cost float sums their accuracy.
    for (var first = piece.start + lane * piece.step; first < piece.end; first += 8u * step) {
        var some = identity();
        for (var at = first; at < min(first + 8u * step, piece.end); at += step) {
            some = combine(some, element(piece.base + at * piece.pitch, at, true));
        }
        state = combine(state, some);
    }
    return state;
}
