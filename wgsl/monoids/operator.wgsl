// The built-in operators, but for float products. VALUE is converted to RESULT, and a State holds a RESULT's bits.
#include lib/real

const VALUE = $VALUE;
const RESULT = $RESULT;

#if WIDE_STATE
alias State = Wide;

fn widen(state: State) -> Wide {
    return state;
}

fn narrow(bits: Wide) -> State {
    return bits;
}
#else
alias State = u32;

fn widen(state: State) -> Wide {
    return Wide(state, 0u);
}

fn narrow(bits: Wide) -> State {
    return bits.x;
}
#endif

fn identity() -> State {
    return narrow(Wide(IDENTITY_LOW, IDENTITY_HIGH));
}

fn lift(raw: Raw, position: u32) -> State {
    let bits = field_bits(raw, VALUE);
    if RESULT.kind != FLOAT {
        return narrow(extended(bits, VALUE) & low_bytes(RESULT.size));
    }
    let value = float_bits_as(bits, VALUE, RESULT);
#if DENORMALS == detect
    tallied[TINY] |= u32(is_tiny(value) & any(magnitude_bits(value, REAL) != Wide()));
#endif
    return narrow(value);
}

// Small enough that a flushed denormal beside it would matter.
fn is_tiny(bits: Wide) -> bool {
    return wide_right(magnitude_bits(bits, REAL), REAL.fraction_bits).x < 64u;
}

fn add_reals(a: Wide, b: Wide) -> Wide {
#if DENORMALS == keep
    if is_tiny(a | b) {
        let sum = scaled(as_number(a, REAL), 64) + scaled(as_number(b, REAL), 64);
        let shared_sign = a & b & sign_bit(REAL); // A Number has no negative zero.
        return real_bits(scaled(as_number(real_bits(sum), REAL), -64)) | shared_sign;
    }
#endif
    return real_bits(real_from(a) + real_from(b));
}

fn combine(earlier: State, later: State) -> State {
    let a = widen(earlier);
    let b = widen(later);
#if OPERATOR == sum
    if RESULT.kind == FLOAT {
        return narrow(add_reals(a, b));
    }
    return narrow(wide_add(a, b));
#elif OPERATOR == prod
    return narrow(wide_multiply(a, b));
#elif OPERATOR == min|max
    let later_wins = wide_less(directed_key(b, RESULT, LARGEST, !SKIP_NAN), directed_key(a, RESULT, LARGEST, !SKIP_NAN));
    return select(earlier, later, later_wins);
#elif OPERATOR == and
    return earlier & later;
#elif OPERATOR == or
    return earlier | later;
#elif OPERATOR == xor
    return earlier ^ later;
#endif
}
