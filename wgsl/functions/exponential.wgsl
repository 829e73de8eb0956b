// `exp`. It rounds into the denormals, overflows to infinity, and carries NaN. `tanh` and `**` use its parts.
#switch T: f32|f64
#include functions/series T=$T

// e^x = 2^k * e^r, where |r| is at most about 0.35, and Taylor's series gives e^r. This is k, for |x| below 1024.
fn doublings_$T(x: $T) -> i32 {
    return i32(round(f32(x) * 1.44269504));
}

// And this is r.
fn after_doublings_$T(x: $T, k: i32) -> $T {
    return hidden_$T(hidden_$T(x - $T(k) * LN2_HIGH_$T) - hidden_$T($T(k) * LN2_LOW_$T));
}

// (e^r - 1) / r
fn growth_$T(r: $T) -> $T {
#if T == f64
    var sum = f64(1.0 / 6227020800.0);
    sum = horner_f64(sum, r, 1.0 / 479001600.0);
    sum = horner_f64(sum, r, 1.0 / 39916800.0);
    sum = horner_f64(sum, r, 1.0 / 3628800.0);
    sum = horner_f64(sum, r, 1.0 / 362880.0);
    sum = horner_f64(sum, r, 1.0 / 40320.0);
    sum = horner_f64(sum, r, 1.0 / 5040.0);
#else
    var sum = f32(1.0 / 5040.0);
#endif
    sum = horner_$T(sum, r, 1.0 / 720.0);
    sum = horner_$T(sum, r, 1.0 / 120.0);
    sum = horner_$T(sum, r, 1.0 / 24.0);
    sum = horner_$T(sum, r, 1.0 / 6.0);
    sum = horner_$T(sum, r, 0.5);
    return horner_$T(sum, r, 1.0);
}

fn exp_$T(a: Bits_$T) -> Bits_$T {
    let is_beyond = exponent_$T(a) >= 10; // Then the result is zero or infinite.
    let x = left_$T(select(a, Bits_$T(0u), is_beyond));
    let k = doublings_$T(x);
    let r = after_doublings_$T(x, k);
    let beyond = select(select(INFINITY_$T, Bits_$T(0u), has_sign_$T(a)), NAN_$T, is_nan_$T(a));
    return select(times_power_of_two_$T(horner_$T(growth_$T(r), r, 1.0), k), beyond, is_beyond);
}
