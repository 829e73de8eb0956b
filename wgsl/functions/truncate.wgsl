// Casts a float to an integer of so many bits, as 64 bits of two's complement: towards zero, within the type's range,
// and 0 for NaN.
#include lib/numbers

fn truncated(number: Number, is_nan: bool, bits: u32, is_signed: bool) -> Wide {
    let highest = wide_right(Wide(0xffffffffu), 64u - bits + u32(is_signed));
    let size = wide_right(number.mantissa, u32(63 - number.exponent) & 63u);
    let is_beyond = number.exponent >= i32(bits - u32(is_signed));
    let below_zero = select(Wide(0u), select(wide_subtract(Wide(0u), size), ~highest, is_beyond), is_signed);
    let whole = select(select(size, highest, is_beyond), below_zero, number.negative);
    return select(whole, Wide(0u), is_nan | (number.exponent < 0));
}
