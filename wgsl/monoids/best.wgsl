// argmin and argmax: the smallest key, then the earliest position. A NaN has the smallest key. No two items tie, so it
// commutes. With no item, the position is NO_POSITION.
#switch LARGEST
#switch SECOND // The type of a second value that breaks ties, or `none`.
#switch FORTRAN_AXES // Zero for an array in C order.
#include lib/position
#include load/value

struct State {
    first: Value,
#if SECOND != none
    second: Bits_$SECOND,
#endif
    position: u32,
}

#if SECOND == none
fn identity() -> State {
    return State(ALL_BITS_$VALUE, NO_POSITION);
}

fn combine(a: State, b: State) -> State {
    let b_wins = less_$VALUE(b.first, a.first) | (same_$VALUE(b.first, a.first) & (b.position < a.position));
    return State(select(a.first, b.first, b_wins), select(a.position, b.position, b_wins));
}
#else
fn identity() -> State {
    return State(ALL_BITS_$VALUE, ALL_BITS_$SECOND, NO_POSITION);
}

fn combine(a: State, b: State) -> State {
    let wins_tie = less_$SECOND(b.second, a.second) | (same_$SECOND(b.second, a.second) & (b.position < a.position));
    let b_wins = less_$VALUE(b.first, a.first) | (same_$VALUE(b.first, a.first) & wins_tie);
    return State(select(a.first, b.first, b_wins), select(a.second, b.second, b_wins), select(a.position, b.position, b_wins));
}
#endif

#if !FROM_STATES
#if FORTRAN_AXES
// The chunk is a box of a Fortran-order array, and ties go by C order within that box.
@group(0) @binding(auto) var<uniform> extents: array<vec4<u32>, FORTRAN_AXES>;

fn logical_position(stored: u32) -> u32 {
    var rest = stored;
    var position = 0u;
    for (var axis = 0u; axis + 1u < FORTRAN_AXES; axis++) {
        let quotient = rest / extents[axis].x;
        position = (position + rest - quotient * extents[axis].x) * extents[axis + 1u].x;
        rest = quotient;
    }
    return position + rest;
}
#else
fn logical_position(stored: u32) -> u32 {
    return stored;
}
#endif

fn lift(item: Item, position: u32) -> State {
    return State(
        directed_key_$VALUE(value_0(item), LARGEST, true),
#if SECOND != none
        directed_key_$SECOND(value_1(item), LARGEST, true),
#endif
        logical_position(position),
    );
}
#endif

#if FINISH
// The position as an i64, or -1.
alias Output = Wide;

fn finish(state: State) -> Output {
    return Wide(state.position, select(0u, NO_POSITION, state.position == NO_POSITION));
}
#endif
