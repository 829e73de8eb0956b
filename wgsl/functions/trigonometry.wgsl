// `sin` and `cos`, of any angle. WGSL's own promise little within a turn and nothing beyond it.
// An infinity or NaN gives NaN.
//
// `table` is where the bits of 1 / (2 * pi) start in `constants`: highest word first, after 64 zeros.
#switch T: f32|f64
#include functions/series T=$T

fn table_word_$T(table: u32, number: u32) -> u32 {
    return constants[table + number / 4u][number % 4u];
}

// What is left of an angle after its whole turns, in units of 2^-64 of a turn. It must be finite, and at least a half.
// Only 128 bits of the table matter: earlier ones make whole turns, and later ones less than a unit.
fn part_of_turn_$T(angle: Number, table: u32) -> Wide {
    let skipped = u32(clamp(angle.exponent + 1, 0, 1024));
    var bits: vec4<u32>;
    var word = table_word_$T(table, skipped / 32u);
    #unroll
    for (var k = 0u; k < 4u; k++) {
        bits[k] = word;
        word = table_word_$T(table, skipped / 32u + k + 1u);
        bits[k] = wide_left(Wide(word, bits[k]), skipped % 32u).y;
    }
    let m = angle.mantissa;
    let upper = wide_add(wide_multiply(m, bits.yx), whole_product(m.y, bits.z));
    return wide_add(wide_add(upper, Wide(high_product(m.y, bits.w), 0u)), Wide(high_product(m.x, bits.z), 0u));
}

// Taylor's series for sin r, or for cos r, where r is from 0 to pi / 4.
fn within_octant_$T(r: $T, is_cosine: bool) -> $T {
    let squared = hidden_$T(-r * r);
#if T == f64
    var sum = select(f64(1.0 / 355687428096000.0), f64(1.0 / 20922789888000.0), is_cosine);
    sum = horner_f64(sum, squared, select(f64(1.0 / 1307674368000.0), f64(1.0 / 87178291200.0), is_cosine));
    sum = horner_f64(sum, squared, select(f64(1.0 / 6227020800.0), f64(1.0 / 479001600.0), is_cosine));
    sum = horner_f64(sum, squared, select(f64(1.0 / 39916800.0), f64(1.0 / 3628800.0), is_cosine));
    sum = horner_f64(sum, squared, select(f64(1.0 / 362880.0), f64(1.0 / 40320.0), is_cosine));
#else
    var sum = select(f32(1.0 / 362880.0), f32(1.0 / 40320.0), is_cosine);
#endif
    sum = horner_$T(sum, squared, select($T(1.0 / 5040.0), $T(1.0 / 720.0), is_cosine));
    sum = horner_$T(sum, squared, select($T(1.0 / 120.0), $T(1.0 / 24.0), is_cosine));
    sum = horner_$T(sum, squared, select($T(1.0 / 6.0), $T(0.5), is_cosine));
    let first = select(r, $T(1.0), is_cosine);
    return horner_$T(hidden_$T(sum * squared), first, first);
}

// The sine of |a| plus so many quarter turns.
fn shifted_sine_$T(a: Bits_$T, shift: u32, table: u32) -> Bits_$T {
    let is_small = exponent_$T(a) < -1;
    let turn = select(part_of_turn_$T(number_$T(a), table), Wide(0u), is_small);
    let nearest = (turn.y + 0x20000000u) & 0xc0000000u; // Of the quarter turns.
    let rest = Wide(turn.x, turn.y - nearest);
    let falls_short = rest.y >= 0x80000000u;
    let units = select(rest, wide_subtract(Wide(0u), rest), falls_short);
    let reduced = hidden_$T(horner_$T($T(units.y), 4294967296.0, $T(units.x)) * $T(6.28318530717958647693 * 0x1p-64));
    let quarters = (nearest >> 30u) + shift;
    let is_cosine = (quarters & 1u) != 0u;
    let size = bits_$T(within_octant_$T(select(reduced, left_$T(a & ~SIGN_$T), is_small), is_cosine));
    let is_negative = ((quarters & 2u) != 0u) != (falls_short & !is_cosine);
    return select(NAN_$T, size | select(Bits_$T(0u), SIGN_$T, is_negative), is_finite_$T(a));
}

fn sin_$T(a: Bits_$T, table: u32) -> Bits_$T {
    return select(shifted_sine_$T(a, 0u, table) ^ (a & SIGN_$T), a, exponent_$T(a) < -FRACTION_BITS_$T);
}

fn cos_$T(a: Bits_$T, table: u32) -> Bits_$T {
    return shifted_sine_$T(a, 1u, table);
}
