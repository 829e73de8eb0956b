// What needs no arithmetic, and so is exact on every adapter.
#switch T: f32|f64
#include functions/float_bits T=$T

fn positive_$T(a: Bits_$T) -> Bits_$T {
    return a;
}

fn negative_$T(a: Bits_$T) -> Bits_$T {
    return a ^ SIGN_$T;
}

fn abs_$T(a: Bits_$T) -> Bits_$T {
    return a & ~SIGN_$T;
}

// Both carry NaN. The second operand wins a tie, so max(x, 0) is never -0.0.
fn min_$T(a: Bits_$T, b: Bits_$T) -> Bits_$T {
    return select(b, a, is_nan_$T(a) | (less_$T(plain_key_$T(a), plain_key_$T(b)) & !is_nan_$T(b)));
}

fn max_$T(a: Bits_$T, b: Bits_$T) -> Bits_$T {
    return select(b, a, is_nan_$T(a) | less_$T(key_$T(b), key_$T(a)));
}

// Either zero gives 0.0, and NaN carries.
fn sign_$T(a: Bits_$T) -> Bits_$T {
    return select(select(ONE_$T | (a & SIGN_$T), Bits_$T(0u), is_zero_$T(a)), a, is_nan_$T(a));
}
