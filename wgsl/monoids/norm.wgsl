// The sum of the squares of f32 or f64, whose result is its root.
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

#if FINISH
alias Output = Value;

fn finish(state: State) -> Output {
    return select(real_bits(factor_of(state)), rounded_to_$REAL(number_root(number_of_sum(state))), is_finite_sum(state));
}
#endif
