// What `compare` finds in pairs of items. The values are A, B, |A - B| as an f64, and whether the pair matches.
// It is integer and f32 work, so it runs on every adapter. Pairs that are not both finite are tallied as NOT_FINITE.
//
// Of equal gaps the earliest position wins, and with no finite pair that is NO_POSITION. Ratios leave out pairs whose B
// is zero. Which of equal ratios wins, and how `squares` rounds, depend on the order of combining.
#switch OTHER // The type of B. VALUE is that of A.
#include lib/position
#include load/value
#include monoids/tally

struct State {
    gap: Wide, // The largest |A - B|, as an f64.
    ratio: Wide, // An order key of the largest gap / |B|. It is rough, so the host divides the next two.
    ratio_gap: Wide,
    ratio_base: Wide, // B's bits.
    gap_position: u32,
    first_mismatch: u32,
    mismatched: u32,
    squares: f32, // The sum of the squared gaps, over 4^scale. That keeps gaps of any size in range.
    scale: i32,
}

fn identity() -> State {
    return State(Wide(0u), Wide(0u), Wide(0u), Wide(0u), NO_POSITION, NO_POSITION, 0u, 0.0, ZERO_EXPONENT);
}

fn combine(a: State, b: State) -> State {
    let has_gap = wide_less(a.gap, b.gap) | (all(a.gap == b.gap) & (b.gap_position < a.gap_position));
    let has_ratio = wide_less(a.ratio, b.ratio);
    let scale = max(a.scale, b.scale);
    return State(
        select(a.gap, b.gap, has_gap),
        select(a.ratio, b.ratio, has_ratio),
        select(a.ratio_gap, b.ratio_gap, has_ratio),
        select(a.ratio_base, b.ratio_base, has_ratio),
        select(a.gap_position, b.gap_position, has_gap),
        min(a.first_mismatch, b.first_mismatch),
        a.mismatched + b.mismatched,
        a.squares * power_of_two(2 * (a.scale - scale)) + b.squares * power_of_two(2 * (b.scale - scale)),
        scale,
    );
}

#if !FROM_STATES
// From 1 up to 2, or 0.
fn rough_mantissa(number: Number) -> f32 {
    return f32(number.mantissa.y) * 0x1p-31f;
}

fn lift(item: Item, position: u32) -> State {
    var state = identity();
    if value_3(item) == 0u {
        state.first_mismatch = position;
        state.mismatched = 1u;
    }
    let base = value_1(item);
    if !is_finite_$VALUE(value_0(item)) | !is_finite_$OTHER(base) {
        tallied[NOT_FINITE]++;
        return state;
    }
    state.gap = value_2(item);
    state.gap_position = position;
    let gap = number_f64(state.gap);
    state.squares = rough_mantissa(gap) * rough_mantissa(gap);
    state.scale = gap.exponent;
    let divisor = number_$OTHER(base);
    if divisor.exponent != ZERO_EXPONENT {
        let quotient = bitcast<u32>(rough_mantissa(gap) / rough_mantissa(divisor));
        let exponent = gap.exponent - divisor.exponent + i32(quotient >> 23u) - 2 * ZERO_EXPONENT; // Above zero.
        state.ratio = Wide(quotient & 0x7fffffu, u32(exponent));
        state.ratio_gap = state.gap;
        state.ratio_base = to_wide_$OTHER(base);
    }
    return state;
}
#endif
