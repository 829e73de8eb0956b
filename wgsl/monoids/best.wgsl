// argmin and argmax: the smallest key, then the earliest position. A NaN has the smallest key. No two items tie, so it
// commutes. With no item, every bit of the position is set.
#switch LARGEST
#switch SECOND // The type of a second value that breaks ties, or `none`.
#switch KEEPS_VALUE // A key tells neither the sign of a zero nor the bits of a NaN.
#switch OWN_POSITIONS // An item's position is its last value, and not its place along the line.
#switch FORTRAN_AXES // Zero for an array in C order.
#include lib/position
#include load/value

#if OWN_POSITIONS
alias Position = Wide;

fn is_earlier(a: Position, b: Position) -> bool {
    return wide_less(a, b);
}
#else
alias Position = u32;

fn is_earlier(a: Position, b: Position) -> bool {
    return a < b;
}
#endif

struct State {
    first: Value,
#if SECOND != none
    second: Bits_$SECOND,
#endif
    position: Position,
#if KEEPS_VALUE
    value: Value,
#endif
}

fn identity() -> State {
    var state: State;
    state.first = ALL_BITS_$VALUE;
#if SECOND != none
    state.second = ALL_BITS_$SECOND;
#endif
    state.position = Position(NO_POSITION);
    return state;
}

fn combine(a: State, b: State) -> State {
    var wins_tie = is_earlier(b.position, a.position);
#if SECOND != none
    wins_tie = less_$SECOND(b.second, a.second) | (same_$SECOND(b.second, a.second) & wins_tie);
#endif
    let b_wins = less_$VALUE(b.first, a.first) | (same_$VALUE(b.first, a.first) & wins_tie);
    return State(
        select(a.first, b.first, b_wins),
#if SECOND != none
        select(a.second, b.second, b_wins),
#endif
        select(a.position, b.position, b_wins),
#if KEEPS_VALUE
        select(a.value, b.value, b_wins),
#endif
    );
}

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
#if !OWN_POSITIONS
        logical_position(position),
#elif SECOND == none
        value_1(item),
#else
        value_2(item),
#endif
#if KEEPS_VALUE
        value_0(item),
#endif
    );
}
#endif

#if FINISH
// The position as an i64, or -1.
alias Output = Wide;

fn finish(state: State) -> Output {
#if OWN_POSITIONS
    return state.position;
#else
    return Wide(state.position, select(0u, NO_POSITION, state.position == NO_POSITION));
#endif
}
#endif
