// The sums of d and d * d over the finite items, where d = (item - pivot) * 2^shift.
#include lib/real

#arg pivot: vec2<u32>
#arg shift: i32

const VALUE = $VALUE;

struct State {
    sum: Real,
    squares: Real,
}

fn identity() -> State {
    return State();
}

fn lift(raw: Raw, position: u32) -> State {
    let bits = field_bits(raw, VALUE);
    let d = centred(select(args.pivot, bits, is_finite(bits, VALUE)), args.pivot, VALUE, args.shift);
    return State(d, d * d);
}

fn combine(a: State, b: State) -> State {
    return State(a.sum + b.sum, a.squares + b.squares);
}
