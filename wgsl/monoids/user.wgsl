// An --op-file. Linking adds the user's code, and points the USER_ names at it.
// The user promises that it is associative, but not that it commutes.
#switch MEMBERS // Of the user's Item, from `item`.
#switch HAS_64_BITS
#include lib/wide

alias State = USER_Item;

fn identity() -> State {
    return USER_identity();
}

fn combine(a: State, b: State) -> State {
    return USER_combine(a, b);
}

#if HAS_64_BITS
fn joined_words(bits: Wide) -> u64 {
    return u64(bits.x) | (u64(bits.y) << 32u);
}
#endif

#if !FROM_STATES
fn lift(item: Item, position: u32) -> State {
    return State($MEMBERS);
}
#endif
