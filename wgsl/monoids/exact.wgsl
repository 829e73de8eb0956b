// The operators that never round: see aggregates/operators.py. Integers wrap. min and max give NaN if they meet one, or with
// SKIP_NAN only if they meet nothing else.
#switch COMBINED // An expression of `a` and `b`.
#switch SKIP_NAN
#include monoids/value_state

// For min and max. `a` wins a tie, so which of two zeros or two NaNs is left depends on the order of combining.
fn pick(a: Value, b: Value, largest: bool) -> Value {
    return select(a, b, less_$VALUE(directed_key_$VALUE(b, largest, !SKIP_NAN), directed_key_$VALUE(a, largest, !SKIP_NAN)));
}

fn combine(a: State, b: State) -> State {
    return $COMBINED;
}

#if !FROM_STATES
fn lift(item: Item, position: u32) -> State {
    return value_0(item);
}
#endif
