// The two sums of a weighted mean of f32 or f64. The first value is the item, and the second its weight.
#include lib/scaled_sum

struct State {
    total: Scaled,
    weight: Scaled,
}

fn identity() -> State {
    return State(no_terms(), no_terms());
}

fn combine(a: State, b: State) -> State {
    return State(scaled_sum(a.total, b.total), scaled_sum(a.weight, b.weight));
}

#if !FROM_STATES
fn lift(item: Item, position: u32) -> State {
    let weight = as_term(value_1(item));
    return State(scaled_product(as_term(value_0(item)), weight), weight);
}
#endif

#if FINISH
#include functions/float_bits T=$VALUE

alias Output = Value;

fn finish(state: State) -> Output {
    let weight = number_of_sum(state.weight);
    if !is_finite_sum(state.weight) | (weight.mantissa.y == 0u) {
        return NAN_$VALUE;
    }
    let not_finite = real_bits(factor_of(state.total)) ^ select(Value(0u), SIGN_$VALUE, weight.negative);
    let finite = rounded_to_$REAL(number_times(number_of_sum(state.total), number_inverse(weight, 2)));
    return select(not_finite, finite, is_finite_sum(state.total));
}
#endif
