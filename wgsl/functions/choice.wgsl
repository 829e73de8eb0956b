// `where`, for any type. Both values have been computed, whichever is chosen.
#switch T

fn where_$T(condition: u32, if_true: Bits_$T, if_false: Bits_$T) -> Bits_$T {
    return select(if_false, if_true, condition != 0u);
}
