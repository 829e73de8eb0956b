// Given a number and its nearest f32: if they differ, the neighbour whose last bit is set.
// Rounding that to a narrower float is as good as rounding the number itself.
#include lib/numbers

fn odd_f32(nearest: u32, number: Number) -> u32 {
    let rounded = number_f32(nearest);
    let odd = (nearest - u32(smaller_magnitude(number, rounded))) | u32(!number_same(number, rounded));
    return select(odd, nearest, number.exponent == INFINITE_EXPONENT);
}
