// A column of items of any size. A Raw is only the item's address, and its fields load as they are needed.
#switch C // The column's number, which ends each name here.
#switch STRIDE // Bytes from one item to the next.
#include load/bytes C=$C

alias Raw_$C = u32;

fn load_raw_$C(index: u32) -> u32 {
    return index * $STRIDE;
}

fn load_raws_$C(index: u32) -> vec4<u32> {
    return (index + vec4(0u, 1u, 2u, 3u)) * $STRIDE;
}
