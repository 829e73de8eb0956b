// Element types, and their order keys. Floats are judged on their bits alone, because compilers
// fold `x != x` and GPUs flush denormals. Every Field is a constant, so its branches fold away.
#include lib/wide

const UNSIGNED = 0u;
const SIGNED = 1u;
const FLOAT = 2u;
const BOOLEAN = 3u;

struct Field {
    offset: u32,
    size: u32,
    kind: u32,
    fraction_bits: u32,
    big_endian: bool,
}

fn low_bytes(size: u32) -> Wide {
    return wide_right(Wide(0xffffffffu), 64u - 8u * size);
}

fn sign_bit(field: Field) -> Wide {
    return wide_left(Wide(1u, 0u), 8u * field.size - 1u);
}

fn magnitude_bits(bits: Wide, field: Field) -> Wide {
    return bits & ~sign_bit(field);
}

fn is_negative(bits: Wide, field: Field) -> bool {
    return (field.kind == SIGNED || field.kind == FLOAT) && any((bits & sign_bit(field)) != Wide());
}

fn infinity_bits(field: Field) -> Wide {
    return magnitude_bits(low_bytes(field.size), field) & wide_left(Wide(0xffffffffu), field.fraction_bits);
}

fn quiet_nan_bits(field: Field) -> Wide {
    return infinity_bits(field) | wide_right(infinity_bits(field), 1u);
}

fn is_nan(bits: Wide, field: Field) -> bool {
    return field.kind == FLOAT && wide_less(infinity_bits(field), magnitude_bits(bits, field));
}

fn is_finite(bits: Wide, field: Field) -> bool {
    return field.kind != FLOAT || wide_less(magnitude_bits(bits, field), infinity_bits(field));
}

// An integer as 64 bits of two's complement.
fn extended(bits: Wide, field: Field) -> Wide {
    return select(bits, bits | ~low_bytes(field.size), is_negative(bits, field));
}

// Keys compare as the values do. The two zeros share one, and every NaN has the largest.
fn order_key(bits: Wide, field: Field) -> Wide {
    if field.kind == SIGNED {
        return bits ^ sign_bit(field);
    }
    if field.kind != FLOAT {
        return bits;
    }
    let below_zero = wide_less(sign_bit(field), bits);
    let key = select(bits | sign_bit(field), ~bits & low_bytes(field.size), below_zero);
    return select(key, low_bytes(field.size), is_nan(bits, field));
}

// An order key for either direction, with NaN before or after everything else.
fn directed_key(bits: Wide, field: Field, descending: bool, nan_first: bool) -> Wide {
    let key = order_key(bits, field) ^ select(Wide(), low_bytes(field.size), descending);
    return select(key, select(low_bytes(field.size), Wide(), nan_first), is_nan(bits, field));
}
