// The float type that arithmetic uses: f64 when DOUBLE, else f32.
#include lib/numbers

#if DOUBLE
alias Real = f64;
const REAL = Field(0u, 8u, FLOAT, 52u, false);

fn real_from(bits: Wide) -> Real {
    return bitcast<f64>(u64(bits.x) | (u64(bits.y) << 32u));
}

fn real_bits(value: Real) -> Wide {
    let bits = bitcast<u64>(value);
    return Wide(u32(bits), u32(bits >> 32u));
}
#else
alias Real = f32;
const REAL = Field(0u, 4u, FLOAT, 23u, false);

fn real_from(bits: Wide) -> Real {
    return bitcast<f32>(bits.x);
}

fn real_bits(value: Real) -> Wide {
    return Wide(bitcast<u32>(value), 0u);
}
#endif

// number * 2^shift. Scaling the exponent first brings denormals and huge values into range.
fn scaled(number: Number, shift: i32) -> Real {
    return real_from(rounded_to(Number(number.negative, number.mantissa, number.exponent + shift), REAL));
}

// (value - pivot) * 2^shift, with one rounding relative to the difference. Both must be finite.
fn centred(bits: Wide, pivot: Wide, field: Field, shift: i32) -> Real {
    if field.kind == FLOAT {
        return scaled(as_number(bits, field), shift) - scaled(as_number(pivot, field), shift);
    }
    let a = order_key(bits, field);
    let b = order_key(pivot, field);
    let below = wide_less(a, b);
    let gap = select(wide_subtract(a, b), wide_subtract(b, a), below) & low_bytes(field.size);
    let size = (f32(gap.y) * 4294967296.0 + f32(gap.x)) * bitcast<f32>((127 + shift) << 23u);
    return Real(select(size, -size, below));
}
