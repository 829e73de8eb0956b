// The order keys of the smallest and largest finite values. With none, `low` is above `high`. The others are tallied:
// each as NOT_FINITE, and a NaN under NANS too.
#include load/value
#include monoids/tally

struct Extremes {
    low: Value,
    high: Value,
}

fn no_extremes() -> Extremes {
    return Extremes(ALL_BITS_$VALUE, Value(0u));
}

fn extremes_of(value: Value) -> Extremes {
    let is_finite = is_finite_$VALUE(value);
    tallied[NANS] += u32(is_nan_$VALUE(value));
    tallied[NOT_FINITE] += u32(!is_finite);
    let key = plain_key_$VALUE(value);
    return Extremes(select(ALL_BITS_$VALUE, key, is_finite), select(Value(0u), key, is_finite));
}

fn combined_extremes(a: Extremes, b: Extremes) -> Extremes {
    return Extremes(lower_$VALUE(a.low, b.low), higher_$VALUE(a.high, b.high));
}
