// The gap between two items that `compare` reports. It is integer work, so it runs on every adapter.
#include lib/number_arithmetic

// |a - b| as the nearest f64, for finite values of any types.
fn distance_between(a: Number, b: Number) -> Wide {
    let difference = number_sum(a, Number(!b.negative, b.mantissa, b.exponent));
    return rounded_to_f64(Number(false, difference.mantissa, difference.exponent));
}
