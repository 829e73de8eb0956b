// `//` and `%`, which round down as Python's do. A zero divisor gives 0.
#switch T: i64|u64
#include functions/integer T=$T
#include lib/wide_division

fn floor_divide_$T(a: Wide, b: Wide) -> Wide {
    let dividend = abs_$T(a);
    let divisor = abs_$T(b);
    let quotient = wide_divide(dividend, divisor);
    let is_exact = all(wide_multiply(quotient, divisor) == dividend);
    let negated = select(~quotient, negative_$T(quotient), is_exact); // ~q is -q - 1.
    return select(select(quotient, negated, is_negative_$T(a ^ b)), Wide(0u), all(b == Wide(0u)));
}

fn remainder_$T(a: Wide, b: Wide) -> Wide {
    return select(wide_subtract(a, wide_multiply(floor_divide_$T(a, b), b)), Wide(0u), all(b == Wide(0u)));
}
