// Arithmetic on i64 or u64 that wraps, in 32-bit words. types/pair_integer.wgsl has add and multiply.
#switch T: i64|u64

fn is_negative_$T(a: Wide) -> bool {
#if T == i64
    return a.y >= 0x80000000u;
#else
    return false;
#endif
}

fn subtract_$T(a: Wide, b: Wide) -> Wide {
    return wide_subtract(a, b);
}

fn positive_$T(a: Wide) -> Wide {
    return a;
}

fn negative_$T(a: Wide) -> Wide {
    return wide_subtract(Wide(0u), a);
}

fn abs_$T(a: Wide) -> Wide {
    return select(a, negative_$T(a), is_negative_$T(a));
}

fn sign_$T(a: Wide) -> Wide {
    return select(Wide(u32(any(a != Wide(0u))), 0u), Wide(0xffffffffu), is_negative_$T(a));
}

fn min_$T(a: Wide, b: Wide) -> Wide {
    return select(b, a, wide_less(plain_key_$T(a), plain_key_$T(b)));
}

fn max_$T(a: Wide, b: Wide) -> Wide {
    return select(a, b, wide_less(plain_key_$T(a), plain_key_$T(b)));
}

fn floor_$T(a: Wide) -> Wide {
    return a;
}

fn ceil_$T(a: Wide) -> Wide {
    return a;
}

fn round_$T(a: Wide) -> Wide {
    return a;
}

fn bitwise_and_$T(a: Wide, b: Wide) -> Wide {
    return a & b;
}

fn bitwise_or_$T(a: Wide, b: Wide) -> Wide {
    return a | b;
}

fn bitwise_xor_$T(a: Wide, b: Wide) -> Wide {
    return a ^ b;
}

fn invert_$T(a: Wide) -> Wide {
    return ~a;
}

// As in NumPy, a count outside 0 to 63 shifts every bit out.
fn left_shift_$T(a: Wide, count: Wide) -> Wide {
    return select(Wide(0u), wide_left(a, count.x & 63u), (count.y == 0u) & (count.x < 64u));
}

fn right_shift_$T(a: Wide, count: Wide) -> Wide {
    let fill = Wide(select(0u, 0xffffffffu, is_negative_$T(a)));
    return select(Wide(0u), wide_right(a ^ fill, count.x & 63u), (count.y == 0u) & (count.x < 64u)) ^ fill;
}

fn square_$T(a: Wide) -> Wide {
    return wide_multiply(a, a);
}

fn cube_$T(a: Wide) -> Wide {
    return wide_multiply(wide_multiply(a, a), a);
}

// The exponent is taken as unsigned.
fn power_$T(base: Wide, exponent: Wide) -> Wide {
    var result = Wide(1u, 0u);
    var factor = base;
    for (var rest = exponent; any(rest != Wide(0u)); rest = wide_right(rest, 1u)) {
        result = select(result, wide_multiply(result, factor), (rest.x & 1u) != 0u);
        factor = wide_multiply(factor, factor);
    }
    return result;
}

fn any_power_$T(base: Wide, exponent: Wide) -> Wide {
    return power_$T(base, exponent);
}
