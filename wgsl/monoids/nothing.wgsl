// For when only the count is wanted: of a group, or of the items that a query keeps. The State is always 0.
alias State = u32;

fn identity() -> State {
    return 0u;
}

fn combine(a: State, b: State) -> State {
    return 0u;
}

#if !FROM_STATES
fn lift(item: Item, position: u32) -> State {
    return 0u;
}
#endif
