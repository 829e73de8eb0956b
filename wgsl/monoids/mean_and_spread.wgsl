// monoids/summary, with a result of some of its mean, var and std. NaN and infinities carry, and no items give NaN.
#switch REAL: f32|f64
#switch MEMBERS // Of the result, as in `field_0: Bits_f32, field_1: Bits_f32`.
#switch MOMENTS // What they hold, as in `mean_of(state), std_of(state)`.
#include monoids/summary

#if FINISH
#include lib/number_division
#include functions/float_bits T=$REAL

struct Output { $MEMBERS }

fn is_all_finite(state: State) -> bool {
    return has_finite(state) & all((state.below | state.above | state.nans) == Wide(0u));
}

fn count_of(state: State) -> Number {
    return number_from_wide(false, state.finite, 0);
}

fn mean_of(state: State) -> Bits_$REAL {
    if is_all_finite(state) {
        let sum = number_sum(number_times(number_$VALUE(state.low), count_of(state)), Number(false, state.total, state.total_exponent));
        return rounded_to_$REAL(number_times(sum, number_inverse(count_of(state), 2)));
    }
    let has_below = any(state.below != Wide(0u));
    let is_nan = any(state.nans != Wide(0u)) | (has_below == any(state.above != Wide(0u)));
    return select(INFINITY_$REAL | select(Bits_$REAL(0u), SIGN_$REAL, has_below), NAN_$REAL, is_nan);
}

// (count * squares - total^2) / count^2. The lowest value is among those summed, so little can cancel.
fn variance_of(state: State) -> Number {
    let total = Number(false, state.total, state.total_exponent);
    let squares = number_times(Number(false, state.squares, state.squares_exponent), count_of(state));
    let inverse = number_inverse(number_product(count_of(state), count_of(state)), 2);
    var spread = number_difference(squares, number_times(total, total));
    spread.negative = false;
    return number_times(spread, inverse);
}

fn var_of(state: State) -> Bits_$REAL {
    return select(NAN_$REAL, rounded_to_$REAL(variance_of(state)), is_all_finite(state));
}

fn std_of(state: State) -> Bits_$REAL {
    return select(NAN_$REAL, rounded_to_$REAL(number_root(variance_of(state))), is_all_finite(state));
}

fn finish(state: State) -> Output {
    return Output($MOMENTS);
}
#endif
