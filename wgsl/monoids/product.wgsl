// The product of VALUE items, as a float of type RESULT. A partial product has a 64-bit mantissa and
// an exponent that cannot overflow, so no order of multiplying meets a zero or an infinity that the
// items do not hold. It is all integer work, and only finish() rounds to RESULT.
// NaN comes of a NaN item, or of a zero together with an infinity. With no items the product is 1.
#switch RESULT: f32|f64
#include load/value

// xy is the mantissa, with its top bit set, over 2^63. zw is 8 times the exponent, plus the flags.
// With HAS_ZERO or HAS_INFINITY, only the flags mean anything.
alias State = vec4<u32>;
const IS_NEGATIVE = 1u;
const HAS_ZERO = 2u;
const HAS_INFINITY = 4u;
const IS_NAN = HAS_ZERO | HAS_INFINITY;
const PRODUCT_FLAGS = 7u;

fn identity() -> State {
    return State(0u, 0x80000000u, 0u, 0u);
}

#if !FROM_STATES
#switch SIGN_LOW // The sign bit, which a Number drops from a negative zero.
#switch SIGN_HIGH

fn lift(item: Item, position: u32) -> State {
    let value = value_0(item);
    let number = number_$VALUE(value);
    let flags = select(0u, IS_NEGATIVE, any((to_wide_$VALUE(value) & Wide(SIGN_LOW, SIGN_HIGH)) != Wide(0u)))
        | select(0u, HAS_ZERO, (number.exponent == ZERO_EXPONENT) | is_nan_$VALUE(value))
        | select(0u, HAS_INFINITY, number.exponent == INFINITE_EXPONENT);
    let exponent = bitcast<vec2<u32>>(vec2(8 * number.exponent, number.exponent >> 31u));
    return State(number.mantissa, exponent.x | flags, exponent.y);
}
#endif

fn combine(a: State, b: State) -> State {
    // The top half of the 128-bit product. What it leaves out is under 2^-60 of it.
    let crossed = wide_add(Wide(high_product(a.x, b.y), 0u), Wide(high_product(a.y, b.x), 0u));
    let product = wide_add(whole_product(a.y, b.y), crossed);
    let carried = product.y >> 31u;
    let mantissa = select(wide_left(product, 1u), product, carried == 1u);

    let a_exponent = Wide((a.z & ~PRODUCT_FLAGS), a.w);
    let b_exponent = Wide((b.z & ~PRODUCT_FLAGS), b.w);
    let exponent = wide_add(wide_add(a_exponent, b_exponent), Wide(8u * carried, 0u));
    let flags = ((a.z | b.z) & IS_NAN) | ((a.z ^ b.z) & IS_NEGATIVE);
    return State(mantissa, exponent.x | flags, exponent.y);
}

#if FINISH
#if RESULT == f64
alias Output = Wide;
const QUIET_NAN = Wide(0u, 0x7ff80000u);
#else
alias Output = u32;
const QUIET_NAN = 0x7fc00000u;
#endif

fn finish(state: State) -> Output {
    let low = bitcast<i32>(state.z);
    let high = bitcast<i32>(state.w);
    let beyond_i32 = select(INFINITE_EXPONENT, ZERO_EXPONENT, high < 0);
    var exponent = select(beyond_i32, clamp(low >> 3u, ZERO_EXPONENT, INFINITE_EXPONENT), high == (low >> 31u));
    exponent = select(exponent, ZERO_EXPONENT, (state.z & HAS_ZERO) != 0u);
    exponent = select(exponent, INFINITE_EXPONENT, (state.z & HAS_INFINITY) != 0u);
    let bits = rounded_to_$RESULT(Number((state.z & IS_NEGATIVE) != 0u, state.xy, exponent));
    return select(bits, QUIET_NAN, (state.z & IS_NAN) == IS_NAN);
}
#endif
