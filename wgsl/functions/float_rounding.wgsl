// Rounding to whole numbers, on the bits. A GPU's own would take a denormal for zero. `round` takes a half to the even
// neighbour. Signs, infinities and NaN are kept.
#switch T: f32|f64
#include functions/float_bits T=$T

// The value rounded towards zero, or with `away` to the other neighbour. With `nearest`, `away` is ignored.
fn whole_$T(bits: Bits_$T, away: bool, nearest: bool) -> Bits_$T {
    let exponent = exponent_$T(bits);
    let size = to_wide_$T(bits & ~SIGN_$T);
    let unit = wide_left(Wide(1u, 0u), u32(clamp(FRACTION_BITS_$T - exponent, 0, FRACTION_BITS_$T)));
    let mask = wide_subtract(unit, Wide(1u, 0u));
    // Adding just under a half, or a half if the whole part is odd, carries exactly when it should.
    let half = wide_right(wide_add(mask, Wide(u32(any((size & unit) != Wide(0u))), 0u)), 1u) & mask;
    let added = select(select(Wide(0u), mask, away), half, nearest);
    let from_one = from_wide_$T(wide_add(size, added) & ~mask);
    let is_over_half = (exponent == -1) & any((size & mask) != Wide(0u));
    let below_one = select(Bits_$T(0u), ONE_$T, select(away & !is_zero_$T(bits), is_over_half, nearest));
    return select(from_one, below_one, exponent < 0) | (bits & SIGN_$T);
}

fn floor_$T(a: Bits_$T) -> Bits_$T {
    return whole_$T(a, has_sign_$T(a), false);
}

fn ceil_$T(a: Bits_$T) -> Bits_$T {
    return whole_$T(a, !has_sign_$T(a), false);
}

fn round_$T(a: Bits_$T) -> Bits_$T {
    return whole_$T(a, false, true);
}
