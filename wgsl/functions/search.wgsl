// Whether a key lies in one of `count` closed ranges, which are apart and rising. There must be some. They are the
// `constants` from `first` on, each with its low end in xy and its high end in zw.
#switch T

fn is_listed_$T(key: Bits_$T, first: u32, count: u32) -> bool {
    var low = first;
    var high = first + count - 1u;
    while low < high {
        let middle = (low + high) / 2u;
        let is_above = less_$T(from_wide_$T(constants[middle].zw), key);
        low = select(low, middle + 1u, is_above);
        high = select(middle, high, is_above);
    }
    return within_$T(key, constants[low]);
}
