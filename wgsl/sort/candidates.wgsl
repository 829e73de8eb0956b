// One level of a search for the first items of each line. Each piece of a line hands its first `wanted` candidates, in
// order, to the next level, whose lines are made of those. Level 0 makes a candidate of each item.
// Items go by their keys, with NaN last in both directions, and the earlier wins a tie. Conditions are not tested.
#switch FROM_CANDIDATES
#switch IS_LAST // Only indices are written.
#switch DESCENDING
#include lib/workgroup
#include shapes/lines
#include lib/position
#include load/value

// No two are equal, but for those that fill up a short piece. So any way of sorting them is stable.
struct Candidate {
    key: Value,
    index: u32, // Of its item, in the chunk.
}

#arg span: u32 // Positions in a piece.
#arg wanted: u32

#if FROM_CANDIDATES
@group(0) @binding(auto) var<storage, read> keys: array<Value>;
@group(0) @binding(auto) var<storage, read> indices: array<u32>;

fn candidate_at(index: u32) -> Candidate {
    return Candidate(keys[index], indices[index]);
}
#else
#include load/items

fn candidate_at(index: u32) -> Candidate {
    return Candidate(directed_key_$VALUE(value_0(load_item(index)), DESCENDING, false), index);
}
#endif

fn filler() -> Candidate {
    return Candidate(ALL_BITS_$VALUE, NO_POSITION);
}

fn precedes(a: Candidate, b: Candidate) -> bool {
    return less_$VALUE(a.key, b.key) | (same_$VALUE(a.key, b.key) & (a.index < b.index));
}

// Past the piece's end it gives a filler.
fn candidate_in(piece: Piece, position: u32) -> Candidate {
    let is_inside = position < piece.end;
    let found = candidate_at(select(0u, piece.base + position * piece.pitch, is_inside));
    return Candidate(select(ALL_BITS_$VALUE, found.key, is_inside), select(NO_POSITION, found.index, is_inside));
}

@group(0) @binding(auto) var<storage, read_write> first_indices: array<u32>;
#if !IS_LAST
@group(0) @binding(auto) var<storage, read_write> first_keys: array<Value>;
#endif

// Each rank below `wanted` must be handed on once, if only as a filler.
fn hand_on(piece: Piece, rank: u32, candidate: Candidate) {
    let slot = (piece.line * args.pieces + piece.start / args.span) * args.wanted + rank;
    first_indices[slot] = candidate.index;
#if !IS_LAST
    first_keys[slot] = candidate.key;
#endif
}
