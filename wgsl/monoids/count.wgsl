// Sums of u32, for kernels that turn flags or counts into positions. It has no `lift`.
#include lib/wide

alias State = u32;

fn identity() -> State {
    return 0u;
}

fn combine(a: State, b: State) -> State {
    return a + b;
}

fn widen(state: State) -> Wide {
    return Wide(state, 0u);
}

fn narrow(bits: Wide) -> State {
    return bits.x;
}
