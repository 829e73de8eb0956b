// A thread's share of a piece, one element at a load. With a TEAM of 1 it keeps their order.
#switch TEAM
#include monoids/elements
#include shapes/piece

fn element_at(piece: Piece, position: u32) -> State {
    return element(piece.base + position * piece.pitch, position, true);
}

fn fold_share(piece: Piece, lane: u32) -> State {
    let step = TEAM * piece.step;
    var state = identity();
    var at = piece.start + lane * piece.step;
    for (; at + 3u * step < piece.end; at += 4u * step) {
        state = combine(state, combine(
            combine(element_at(piece, at), element_at(piece, at + step)),
            combine(element_at(piece, at + 2u * step), element_at(piece, at + 3u * step)),
        ));
    }
    for (; at < piece.end; at += step) {
        state = combine(state, element_at(piece, at));
    }
    return state;
}
