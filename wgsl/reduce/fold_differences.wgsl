// A thread's share of a piece for monoids/differences, where an f32 holds the numbers of both sides exactly.
//
// A survey in the GPU's own f32 finds the sums, and which pairs have the largest gap, the largest ratio and the first
// mismatch. Only those three then get the monoid's exact work. If the survey cannot be trusted, every pair does.
#switch TEAM
#switch SPAN
#switch BATCH // Loads in flight.
#switch OTHER
#include monoids/elements
#include shapes/piece

#arg unseen_zero: u32 // Mixed into a difference, so that the compiler cannot cancel that against its operands.

const SIZE_BITS = vec2(0x7fffffffu);
// The bits of 2^-38 and 2^40. Between those, no square or gap comes near the ends of an f32's range.
const SMALLEST_SURVEYED = 0x2c800000u;
const LARGEST_SURVEYED = 0x53800000u;

struct Survey {
    kept: u32,
    mismatched: u32,
    notable: vec3<u32>, // The positions of those three pairs, or NO_POSITION.
    gap: f32,
    ratio: f32,
    sums: vec4<f32>, // Of the squares of the gaps, of A and of B, and of A * B.
    below_smallest: u32, // The bits of the smallest size, less one. So zeros wrap round, and do not count.
    largest: u32,
    has_rounded: bool, // Rounding keeps the order of gaps, but may make two of them equal.
    may_tie_falsely: bool,
}

var<private> survey: Survey;

fn survey_pair(item: Item, position: u32) {
    let bits = vec2(as_f32_$VALUE(value_0(item)), as_f32_$OTHER(value_1(item)));
    let sizes = bits & SIZE_BITS;
    survey.below_smallest = min(survey.below_smallest, min(sizes.x - 1u, sizes.y - 1u));
    survey.largest = max(survey.largest, max(sizes.x, sizes.y));
    survey.kept++;
    if value_3(item) == 0u {
        survey.mismatched++;
        survey.notable.z = min(survey.notable.z, position);
    }

    let a = bitcast<f32>(bits.x);
    let b = bitcast<f32>(bits.y);
    let difference = bitcast<f32>(bitcast<u32>(a - b) ^ args.unseen_zero);
    let undone = bitcast<vec2<u32>>(vec2(difference + b, a - difference));
    let gap = abs(difference);
    survey.has_rounded |= any((undone & SIZE_BITS) != sizes);
    survey.may_tie_falsely |= survey.has_rounded & (gap == survey.gap);
    if gap > survey.gap {
        survey.gap = gap;
        survey.notable.x = position;
    }
    let ratio = gap / abs(b);
    if (ratio > survey.ratio) & (sizes.y != 0u) {
        survey.ratio = ratio;
        survey.notable.y = position;
    }
    survey.sums += vec4(gap, a, b, a) * vec4(gap, a, b, b);
}

fn survey_share(piece: Piece, lane: u32) {
    survey = Survey(0u, 0u, vec3(NO_POSITION), -1.0, -1.0, vec4(0.0), 0xffffffffu, 0u, false, false);
    for (var first = piece.start + lane; first < piece.end; first += BATCH * TEAM) {
        var items: array<Item, BATCH>;
        #unroll
        for (var k = 0u; k < BATCH; k++) {
            items[k] = load_item(piece.base + min(first + k * TEAM, piece.end - 1u));
        }
        #unroll
        for (var k = 0u; k < BATCH; k++) {
            if (first + k * TEAM < piece.end) & matches(items[k]) {
                survey_pair(items[k], first + k * TEAM);
            }
        }
    }
}

fn as_squares(sum: f32) -> Squares {
    let scale = ((bitcast<i32>(sum) >> 23u) - 127) >> 1u;
    return Squares(sum * power_of_two(-2 * scale), select(scale, ZERO_EXPONENT, sum == 0.0));
}

fn fold_share(piece: Piece, lane: u32) -> State {
    survey_share(piece, lane);
    let is_in_range = (survey.below_smallest >= SMALLEST_SURVEYED) & (survey.largest < LARGEST_SURVEYED);
    let is_trusted = is_in_range & !survey.may_tie_falsely;

    // One loop serves both cases, because each copy of `lift` is slow to compile.
    var state = identity();
    var notable = survey.notable;
    for (var turn = 0u; turn < select(SPAN / TEAM, 3u, is_trusted); turn++) {
        let at = select(piece.start + lane + turn * TEAM, notable.x, is_trusted);
        notable = notable.yzx;
        if at < piece.end {
            state = combine(state, element(piece.base + at, at, true));
        }
    }
    if is_trusted {
        tallied[KEPT] = survey.kept;
        state.mismatched = survey.mismatched;
        state.gaps = as_squares(survey.sums.x);
        state.a = as_squares(survey.sums.y);
        state.b = as_squares(survey.sums.z);
        state.products = survey.sums.w * power_of_two(-state.a.scale - state.b.scale);
    }
    return state;
}
