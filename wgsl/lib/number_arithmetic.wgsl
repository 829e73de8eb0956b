// Sums and products of finite Numbers. If a result is inexact, its last bit is set, so that rounding it to a float
// is as good as rounding the true result.
#include lib/numbers

fn number_sum(a: Number, b: Number) -> Number {
    let b_is_larger = smaller_magnitude(a, b);
    let large = select(a.mantissa, b.mantissa, b_is_larger);
    let small = select(b.mantissa, a.mantissa, b_is_larger);
    let apart = u32(abs(a.exponent - b.exponent));
    let aligned = select(wide_right(small, apart & 63u), Wide(0u), apart > 63u);
    let lost = u32(any(wide_left(aligned, apart & 63u) != small));

    let sum = wide_add(large, aligned);
    let carried = wide_less(sum, large);
    let total = select(sum, wide_right(sum, 1u) | Wide(sum.x & 1u, 0x80000000u), carried) | Wide(lost, 0u);

    // Where more than one bit cancels, what was lost is exactly a half.
    let difference = wide_subtract(wide_subtract(large, aligned), Wide(lost, 0u));
    let zeros = wide_leading_zeros(difference);
    let rest = wide_left(difference, zeros & 63u) | wide_left(Wide(lost, 0u), max(zeros, 1u) - 1u);

    let subtracts = a.negative != b.negative;
    let mantissa = select(total, rest, subtracts);
    let exponent = max(a.exponent, b.exponent) + select(i32(carried), -i32(zeros), subtracts);
    let negative = select(a.negative, b.negative, b_is_larger) & (mantissa.y != 0u);
    return Number(negative, mantissa, select(exponent, ZERO_EXPONENT, mantissa.y == 0u));
}

// Neither may be zero.
fn number_product(a: Number, b: Number) -> Number {
    let lowest = whole_product(a.mantissa.x, b.mantissa.x);
    let first = wide_add(whole_product(a.mantissa.x, b.mantissa.y), Wide(lowest.y, 0u));
    let second = wide_add(whole_product(a.mantissa.y, b.mantissa.x), Wide(first.x, 0u));
    let top = wide_add(wide_add(whole_product(a.mantissa.y, b.mantissa.y), Wide(first.y, 0u)), Wide(second.y, 0u));
    let carried = top.y >> 31u;
    let mantissa = select(wide_left(top, 1u), top, carried == 1u) | Wide(min(second.x | lowest.x, 1u), 0u);
    return Number(a.negative != b.negative, mantissa, a.exponent + b.exponent + i32(carried));
}

fn number_difference(a: Number, b: Number) -> Number {
    return number_sum(a, Number(!b.negative, b.mantissa, b.exponent));
}
