// `stats` of a line or a group. There are too many of those for the host to choose a pivot for each, as it does for
// monoids/moments. So the sums are of d = value - low, which is never negative, and are kept as Numbers: they have 64
// bits, no sum cancels, and none can overflow. It is all integer work.
//
// aggregates/summary.py has the same State for the host, and pick_ranks.wgsl reads its first two counts by their offsets.
#include load/value
#include lib/number_arithmetic

struct State {
    finite: Wide,
    below: Wide, // Counts of -inf,
    above: Wide, // of inf,
    nans: Wide,
    zeros: Wide,
    total: Wide, // The mantissa of the sum of d,
    squares: Wide, // and of that of d * d.
    total_exponent: i32,
    squares_exponent: i32,
    low: Value, // These two mean nothing unless some value is finite.
    high: Value,
}

fn identity() -> State {
    var state: State;
    state.total_exponent = ZERO_EXPONENT;
    state.squares_exponent = ZERO_EXPONENT;
    return state;
}

fn has_finite(state: State) -> bool {
    return any(state.finite != Wide(0u));
}

fn is_lower(a: Value, b: Value) -> bool {
    return less_$VALUE(plain_key_$VALUE(a), plain_key_$VALUE(b));
}

// Adds the finite values of `other`, none of which lies below `base.low`, to the sums and the range of `base`.
fn with_sums(base: State, other: State) -> State {
    var total = Number(false, other.total, other.total_exponent);
    var squares = Number(false, other.squares, other.squares_exponent);
    if is_lower(base.low, other.low) {
        // Each d grows by the gap, and (d + gap)^2 = d^2 + gap * (d + (d + gap)).
        var pivot = number_$VALUE(base.low);
        pivot.negative = !pivot.negative;
        let gap = number_sum(number_$VALUE(other.low), pivot);
        let grown = number_sum(total, number_product(number_from_wide(false, other.finite, 0), gap));
        squares = number_sum(squares, number_product(gap, number_sum(total, grown)));
        total = grown;
    }
    total = number_sum(total, Number(false, base.total, base.total_exponent));
    squares = number_sum(squares, Number(false, base.squares, base.squares_exponent));
    var state = base;
    state.total = total.mantissa;
    state.total_exponent = total.exponent;
    state.squares = squares.mantissa;
    state.squares_exponent = squares.exponent;
    state.high = select(base.high, other.high, is_lower(base.high, other.high));
    return state;
}

fn combine(a: State, b: State) -> State {
    var state = a;
    var other = b;
    if !has_finite(a) | (has_finite(b) & is_lower(b.low, a.low)) {
        state = b;
        other = a;
    }
    if has_finite(other) {
        state = with_sums(state, other);
    }
    state.finite = wide_add(a.finite, b.finite);
    state.below = wide_add(a.below, b.below);
    state.above = wide_add(a.above, b.above);
    state.nans = wide_add(a.nans, b.nans);
    state.zeros = wide_add(a.zeros, b.zeros);
    return state;
}

#if !FROM_STATES
fn lift(item: Item, position: u32) -> State {
    let value = value_0(item);
    let is_infinite = !is_finite_$VALUE(value) & !is_nan_$VALUE(value);
    var state = identity();
    state.finite.x = u32(is_finite_$VALUE(value));
    state.below.x = u32(is_infinite & is_lower(value, Value(0u)));
    state.above.x = u32(is_infinite & !is_lower(value, Value(0u)));
    state.nans.x = u32(is_nan_$VALUE(value));
    state.zeros.x = u32(is_zero(value));
    state.low = value;
    state.high = value;
    return state;
}
#endif
