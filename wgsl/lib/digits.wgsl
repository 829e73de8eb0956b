// The 8-bit digits of a sort key. NaN sorts last in both directions.
#include lib/items

const KEY = $KEY;
const RADIX = 256u;

fn sort_key(raw: Raw) -> Wide {
    return directed_key(field_bits(raw, KEY), KEY, DESCENDING, false);
}

fn digit_at(key: Wide, place: u32) -> u32 {
    return (select(key.x, key.y, KEY.size > 4u && place >= 4u) >> (8u * (place % 4u))) & 0xffu;
}
