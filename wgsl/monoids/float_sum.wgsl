// Sums of f32 or f64, whose rounding depends on the order of combining. GPUs flush denormals, so a first run can
// `detect` the items beside which that would matter, and a slower one `keep` them. To detect one is to make the TINY
// tally nonzero.
#switch DENORMALS: ignore|detect|keep
#include monoids/value_state
#include lib/real

// Whether a value's exponent is among the lowest 64.
#if REAL == f64
const SIGN = Wide(0u, 0x80000000u);

fn is_tiny(value: Value) -> bool {
    return (value.y & 0x7c000000u) == 0u;
}
#else
const SIGN = 0x80000000u;

fn is_tiny(value: Value) -> bool {
    return (value & 0x60000000u) == 0u;
}
#endif

fn combine(a: State, b: State) -> State {
#if DENORMALS == keep
    if is_tiny(a | b) {
        let sum = scaled(number_$VALUE(a), 64) + scaled(number_$VALUE(b), 64);
        return real_bits(scaled(number_$VALUE(real_bits(sum)), -64)) | (a & b & SIGN); // A Number has no negative zero.
    }
#endif
    return real_bits(real_from(a) + real_from(b));
}

#if !FROM_STATES
fn lift(item: Item, position: u32) -> State {
    let value = value_0(item);
#if DENORMALS == detect
    tallied[TINY] |= u32(is_tiny(value) & !same_$VALUE(value & ~SIGN, Value(0u)));
#endif
    return value;
}
#endif
