// What `compare` finds in pairs of items. The values are A, B, |A - B| as an f64, and whether the pair matches.
// It is integer and f32 work, so it runs on every adapter. Pairs that are not both finite are tallied as NOT_FINITE.
//
// Of equal gaps the earliest position wins, and with no finite pair that is NO_POSITION. Ratios leave out pairs whose B
// is zero. Which of equal ratios wins, and how the sums round, depend on the order of combining.
#switch OTHER // The type of B. VALUE is that of A.
#include lib/position
#include load/value
#include monoids/tally

// A sum of squares, over 4^scale. That keeps numbers of any size in range.
struct Squares {
    sum: f32,
    scale: i32,
}

struct State {
    gap: Wide, // The largest |A - B|, as an f64.
    ratio: Wide, // An order key of the largest gap / |B|. It is rough, so the host divides the next two.
    ratio_gap: Wide,
    ratio_base: Wide, // B's bits.
    first_a: Wide, // The bits of the first pair that does not match.
    first_b: Wide,
    gap_position: u32,
    first_mismatch: u32,
    mismatched: u32,
    products: f32, // The sum of A * B, over 2^(a.scale + b.scale).
    gaps: Squares,
    a: Squares,
    b: Squares,
}

fn identity() -> State {
    let zero = Wide(0u);
    let none = Squares(0.0, ZERO_EXPONENT);
    return State(zero, zero, zero, zero, zero, zero, NO_POSITION, NO_POSITION, 0u, 0.0, none, none, none);
}

fn joined_squares(a: Squares, b: Squares) -> Squares {
    let scale = max(a.scale, b.scale);
    return Squares(a.sum * power_of_two(2 * (a.scale - scale)) + b.sum * power_of_two(2 * (b.scale - scale)), scale);
}

fn combine(a: State, b: State) -> State {
    let has_gap = wide_less(a.gap, b.gap) | (all(a.gap == b.gap) & (b.gap_position < a.gap_position));
    let has_ratio = wide_less(a.ratio, b.ratio);
    let has_first = b.first_mismatch < a.first_mismatch;
    let a_squares = joined_squares(a.a, b.a);
    let b_squares = joined_squares(a.b, b.b);
    let scale = a_squares.scale + b_squares.scale;
    return State(
        select(a.gap, b.gap, has_gap),
        select(a.ratio, b.ratio, has_ratio),
        select(a.ratio_gap, b.ratio_gap, has_ratio),
        select(a.ratio_base, b.ratio_base, has_ratio),
        select(a.first_a, b.first_a, has_first),
        select(a.first_b, b.first_b, has_first),
        select(a.gap_position, b.gap_position, has_gap),
        min(a.first_mismatch, b.first_mismatch),
        a.mismatched + b.mismatched,
        a.products * power_of_two(a.a.scale + a.b.scale - scale) + b.products * power_of_two(b.a.scale + b.b.scale - scale),
        joined_squares(a.gaps, b.gaps),
        a_squares,
        b_squares,
    );
}

#if !FROM_STATES
// From 1 up to 2, or 0.
fn rough_mantissa(number: Number) -> f32 {
    return f32(number.mantissa.y) * 0x1p-31f;
}

fn squared(number: Number) -> Squares {
    return Squares(rough_mantissa(number) * rough_mantissa(number), number.exponent);
}

fn lift(item: Item, position: u32) -> State {
    var state = identity();
    let own = value_0(item);
    let base = value_1(item);
    state.first_a = to_wide_$VALUE(own);
    state.first_b = to_wide_$OTHER(base);
    if value_3(item) == 0u {
        state.first_mismatch = position;
        state.mismatched = 1u;
    }
    if !is_finite_$VALUE(own) | !is_finite_$OTHER(base) {
        tallied[NOT_FINITE]++;
        return state;
    }
    state.gap = value_2(item);
    state.gap_position = position;
    let gap = number_f64(state.gap);
    let ours = number_$VALUE(own);
    let divisor = number_$OTHER(base);
    state.gaps = squared(gap);
    state.a = squared(ours);
    state.b = squared(divisor);
    state.products = rough_mantissa(ours) * rough_mantissa(divisor) * select(1.0, -1.0, ours.negative != divisor.negative);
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
