// A value's distance from a pivot, as a Real. Integers are subtracted exactly, and need a Real of f32.
#switch IS_FLOAT
#include load/value
#include lib/real

// (value - pivot) * 2^shift over the type's whole range, with one rounding relative to the difference.
// Both must be finite.
fn centred(value: Value, pivot: Value, shift: i32) -> Real {
#if IS_FLOAT
    return scaled(number_$VALUE(value), shift) - scaled(number_$VALUE(pivot), shift);
#else
    return gap_$VALUE(value, pivot) * power_of_two(shift);
#endif
}
