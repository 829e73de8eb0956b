// The order keys of the smallest and largest finite items. The others are tallied.
const VALUE = $VALUE;

struct State {
    low: Wide,
    high: Wide,
}

fn identity() -> State {
    return State(low_bytes(VALUE.size), Wide());
}

fn lift(raw: Raw, position: u32) -> State {
    let bits = field_bits(raw, VALUE);
    let finite = is_finite(bits, VALUE);
    tallied[NANS] += u32(is_nan(bits, VALUE));
    tallied[INFINITIES] += u32(!finite & !is_nan(bits, VALUE));
    let key = order_key(bits, VALUE);
    return State(select(identity().low, key, finite), select(identity().high, key, finite));
}

fn combine(a: State, b: State) -> State {
    if VALUE.size <= 4u {
        return State(Wide(min(a.low.x, b.low.x), 0u), Wide(max(a.high.x, b.high.x), 0u));
    }
    return State(select(a.low, b.low, wide_less(b.low, a.low)), select(a.high, b.high, wide_less(a.high, b.high)));
}
