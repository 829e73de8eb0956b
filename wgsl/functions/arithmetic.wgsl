// Sums and products of floats. f32 may flush denormals, and f64 may not.
#switch T: f32|f64
#include functions/hardware T=$T

#if T == f64
#include functions/ieee T=f64
#endif

fn add_$T(a: Bits_$T, b: Bits_$T) -> Bits_$T {
#if T == f64
    return ieee_add_f64(a, b);
#else
    return hardware_add_f32(a, b);
#endif
}

fn multiply_$T(a: Bits_$T, b: Bits_$T) -> Bits_$T {
#if T == f64
    return ieee_multiply_f64(a, b);
#else
    return hardware_multiply_f32(a, b);
#endif
}

fn subtract_$T(a: Bits_$T, b: Bits_$T) -> Bits_$T {
    return add_$T(a, b ^ SIGN_$T);
}

fn square_$T(a: Bits_$T) -> Bits_$T {
    return multiply_$T(a, a);
}

fn cube_$T(a: Bits_$T) -> Bits_$T {
    return multiply_$T(multiply_$T(a, a), a);
}
