// A sum of exponentials, as factor * e^power. The first value is an item's power, a whole number, and the second its
// factor. So only powers of e itself are needed here, and most sums need none. A power that is not finite is the result.
#include load/value
#include lib/real

#if REAL == f64
alias State = vec4<u32>;

fn power_of(state: State) -> Value { return state.xy; }
fn factor_of(state: State) -> Real { return real_from(state.zw); }

fn identity() -> State {
    return State(0u, 0xfff00000u, 0u, 0u);
}
#else
alias State = vec2<u32>;

fn power_of(state: State) -> Value { return state.x; }
fn factor_of(state: State) -> Real { return real_from(state.y); }
fn widen(state: State) -> Wide { return state; }
fn narrow(bits: Wide) -> State { return bits; }

fn identity() -> State {
    return State(0xff800000u, 0u);
}
#endif

// e^-gap, from the gap's bits. From 128 on it is zero: no count of items could make up for such a factor.
fn shrinking(gap: u32) -> Real {
    var factor = select(Real(0.0), Real(1.0), gap < 128u);
    factor *= select(Real(1.0), Real(0.36787944117144233), (gap & 1u) != 0u);
    factor *= select(Real(1.0), Real(0.1353352832366127), (gap & 2u) != 0u);
    factor *= select(Real(1.0), Real(0.01831563888873418), (gap & 4u) != 0u);
    factor *= select(Real(1.0), Real(3.3546262790251185e-4), (gap & 8u) != 0u);
    factor *= select(Real(1.0), Real(1.1253517471925912e-7), (gap & 16u) != 0u);
    factor *= select(Real(1.0), Real(1.2664165549094176e-14), (gap & 32u) != 0u);
    return factor * select(Real(1.0), Real(1.603810890548638e-28), (gap & 64u) != 0u);
}

fn combine(a: State, b: State) -> State {
    let b_is_higher = less_$VALUE(directed_key_$VALUE(power_of(b), true, true), directed_key_$VALUE(power_of(a), true, true));
    let high = select(a, b, b_is_higher);
    let low = select(b, a, b_is_higher);
    var gap = 128u;
    if is_finite_$VALUE(power_of(high)) & is_finite_$VALUE(power_of(low)) {
        // By halves, which cannot overflow.
        gap = u32(2.0 * min(0.5 * real_from(power_of(high)) - 0.5 * real_from(power_of(low)), Real(64.0)));
    }
    return State(power_of(high), real_bits(factor_of(high) + factor_of(low) * shrinking(gap)));
}

#if !FROM_STATES
fn lift(item: Item, position: u32) -> State {
    let power = value_0(item);
    return State(power, select(real_bits(Real(1.0)), value_1(item), is_finite_$VALUE(power)));
}
#endif
