// The range of the finite values, as in monoids/finite_range. Any order of combining gives the same.
#include monoids/finite_range

alias State = Extremes;

fn identity() -> State {
    return no_extremes();
}

fn combine(a: State, b: State) -> State {
    return combined_extremes(a, b);
}

#if !FROM_STATES
fn lift(item: Item, position: u32) -> State {
    return extremes_of(value_0(item));
}
#endif
