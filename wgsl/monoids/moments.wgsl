// The range of the finite values, and the sums of d and d * d, where d = (value - pivot) * 2^shift. Zeros are tallied.
// The sums leave out what is not finite, and their rounding depends on the order of combining. Each line has its own
// pivot and shift in `centres`, and the pivot must be finite.
#switch SHIFTS // Otherwise the shift is zero, and the GPU's own arithmetic has range enough.
#include monoids/finite_range
#include lib/centred

struct State {
    extremes: Extremes,
    sum: Real,
    squares: Real,
}

fn identity() -> State {
    return State(no_extremes(), Real(0.0), Real(0.0));
}

fn combine(a: State, b: State) -> State {
    return State(combined_extremes(a.extremes, b.extremes), a.sum + b.sum, a.squares + b.squares);
}

#if !FROM_STATES
struct Centre {
    pivot: Wide,
    shift: i32,
}

@group(0) @binding(auto) var<storage, read> centres: array<Centre>;
var<private> centre: Centre;

fn begin_line(line: u32) {
    centre = centres[line];
}

fn lift(item: Item, position: u32) -> State {
    let value = value_0(item);
    tallied[ZEROS] += u32(is_zero(value));
    let pivot = from_wide_$VALUE(centre.pivot);
    let summed = select(pivot, value, is_finite_$VALUE(value));
#if SHIFTS
    let d = centred(summed, pivot, centre.shift);
#else
    let d = real_from(as_$REAL_$VALUE(summed)) - real_from(as_$REAL_$VALUE(pivot));
#endif
    return State(extremes_of(value), d, d * d);
}
#endif
