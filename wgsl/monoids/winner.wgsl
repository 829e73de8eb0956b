// argmin and argmax within a group. Unlike monoids/best, a State is whole: it has the item's own bits, and its position
// in the file, which is the second value. NaN beats every number. Elements must combine in order, for the earlier to
// win a tie.
#switch LARGEST
#include load/value

struct State {
    position: Wide, // Negative while there is no item.
    value: Value,
}

fn identity() -> State {
    return State(Wide(0xffffffffu), Value(0u));
}

fn combine(a: State, b: State) -> State {
    let is_better = less_$VALUE(directed_key_$VALUE(b.value, LARGEST, true), directed_key_$VALUE(a.value, LARGEST, true));
    let b_wins = (a.position.y == 0xffffffffu) | (is_better & (b.position.y != 0xffffffffu));
    return State(select(a.position, b.position, b_wins), select(a.value, b.value, b_wins));
}

#if !FROM_STATES
fn lift(item: Item, position: u32) -> State {
    return State(value_1(item), value_0(item));
}
#endif
