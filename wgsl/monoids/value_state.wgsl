// For monoids whose State is simply a Value: all but `combine` and `lift`. The host gives the identity's bits.
#switch IDENTITY_LOW
#switch IDENTITY_HIGH
#include load/value

alias State = Value;

fn identity() -> State {
    return from_wide_$VALUE(Wide(IDENTITY_LOW, IDENTITY_HIGH));
}

fn widen(state: State) -> Wide {
    return to_wide_$VALUE(state);
}

fn narrow(bits: Wide) -> State {
    return from_wide_$VALUE(bits);
}
