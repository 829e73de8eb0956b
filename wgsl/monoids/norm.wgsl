// The sum of the squares of f32 or f64.
#include lib/scaled_sum

alias State = Scaled;

#if REAL == f32
fn widen(state: State) -> Wide { return state; }
fn narrow(bits: Wide) -> State { return bits; }
#endif

fn identity() -> State {
    return no_terms();
}

fn combine(a: State, b: State) -> State {
    return scaled_sum(a, b);
}

#if !FROM_STATES
fn lift(item: Item, position: u32) -> State {
    let term = as_term(value_0(item));
    return scaled_product(term, term);
}
#endif
