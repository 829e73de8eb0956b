// Unsigned 64-bit division in 32-bit words: long division, with 16-bit digits and no loop.
#include lib/wide

// The next digit of a quotient, and the new remainder. The divisor's top bit is set, and the remainder is below it.
fn next_digit(remainder: u32, brought_down: u32, divisor: u32) -> vec2<u32> {
    var digit = min(remainder / (divisor >> 16u), 0xffffu); // At most two too high.
    let dividend = Wide((remainder << 16u) | brought_down, remainder >> 16u);
    var rest = wide_subtract(dividend, whole_product(digit, divisor));
    #unroll
    for (var k = 0u; k < 2u; k++) {
        let too_high = rest.y != 0u;
        digit -= u32(too_high);
        rest = wide_add(rest, Wide(select(0u, divisor, too_high), 0u));
    }
    return vec2(digit, rest.x);
}

// The quotient must fit in a word.
fn divide_by_word(dividend: Wide, divisor: u32) -> u32 {
    let zeros = countLeadingZeros(divisor) & 31u;
    let moved = wide_left(dividend, zeros);
    let upper = next_digit(moved.y, moved.x >> 16u, divisor << zeros);
    let lower = next_digit(upper.y, moved.x & 0xffffu, divisor << zeros);
    return (upper.x << 16u) | lower.x;
}

// A zero divisor gives garbage.
fn wide_divide(dividend: Wide, divisor: Wide) -> Wide {
    if (dividend.y | divisor.y) == 0u {
        return Wide(dividend.x / divisor.x, 0u);
    }
    // A divisor of two words is cut to its top 32 bits, and the dividend halved so that their quotient fits.
    let is_short = divisor.y == 0u;
    let zeros = countLeadingZeros(divisor.y) & 31u;
    let high = dividend.y / divisor.x;
    let low = divide_by_word(
        select(wide_right(dividend, 1u), Wide(dividend.x, dividend.y - high * divisor.x), is_short),
        select(wide_left(divisor, zeros).y, divisor.x, is_short),
    );
    let estimate = max(low >> (31u - zeros), 1u) - 1u; // Right, or one too low.
    let rest = wide_subtract(dividend, wide_multiply(Wide(estimate, 0u), divisor));
    return select(Wide(estimate + u32(!wide_less(rest, divisor)), 0u), Wide(low, high), is_short);
}
