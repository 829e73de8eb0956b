// The 8-bit digits of a sort key, whose place 0 is the lowest. NaN sorts last in both directions.
#switch DESCENDING
#switch PLACES // Digits in a key.
#include load/items
#include load/value

const RADIX = 256u;

fn sort_key(item: Item) -> Wide {
    return to_wide_$VALUE(directed_key_$VALUE(value_0(item), DESCENDING, false));
}

fn digit_at(key: Wide, place: u32) -> u32 {
    return (select(key.x, key.y, (PLACES > 4u) & (place >= 4u)) >> (8u * (place % 4u))) & 0xffu;
}
