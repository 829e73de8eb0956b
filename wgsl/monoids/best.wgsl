// argmin and argmax: the smallest key, then the earliest position. A NaN has the smallest key.
const FIRST = $FIRST;
const SECOND = $SECOND;

struct State {
    key: array<u32, KEY_WORDS>, // Least significant first, so a record's second field leads.
    position: u32,
}

fn identity() -> State {
    var state: State;
    for (var word = 0u; word < KEY_WORDS; word++) {
        state.key[word] = 0xffffffffu;
    }
    state.position = 0xffffffffu;
    return state;
}

fn lift(raw: Raw, position: u32) -> State {
    var state: State;
    let first = directed_key(field_bits(raw, FIRST), FIRST, LARGEST, true);
    let second = directed_key(field_bits(raw, SECOND), SECOND, LARGEST, true);
    for (var word = 0u; word < SECOND_WORDS; word++) {
        state.key[word] = second[word];
    }
    for (var word = SECOND_WORDS; word < KEY_WORDS; word++) {
        state.key[word] = first[word - SECOND_WORDS];
    }
    state.position = logical_position(position);
    return state;
}

fn combine(a: State, b: State) -> State {
    var left = a;
    var right = b;
    var right_wins = b.position < a.position;
    for (var word = 0u; word < KEY_WORDS; word++) {
        right_wins = (right.key[word] < left.key[word]) | ((right.key[word] == left.key[word]) & right_wins);
    }
    for (var word = 0u; word < KEY_WORDS; word++) {
        left.key[word] = select(left.key[word], right.key[word], right_wins);
    }
    left.position = select(a.position, b.position, right_wins);
    return left;
}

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
