// The operators that never round: see ops/operators.py.
#switch COMBINED // An expression of `a` and `b`.
#switch SKIP_NAN
#include lib/value_state

// For min and max. The earlier wins a tie.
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
