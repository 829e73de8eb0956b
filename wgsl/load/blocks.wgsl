// A column that is quantised in blocks. A Raw is the bits of an item's value, an f32, exactly as in types/blocks.py.
#switch C // The column's number, which ends each name here.
#switch ITEMS // In a block.
#switch SIZE // Of a block, in bytes.
#switch LAYOUT
#switch NAME // That of the format.
#include load/block_layouts C=$C LAYOUT=$LAYOUT NAME=$NAME

alias Raw_$C = u32;

fn quad_around_$C(index: u32) -> BlockQuad {
    return block_quad_$C(index / $ITEMS * $SIZE, index % $ITEMS / 4u * 4u);
}

fn load_raw_$C(index: u32) -> u32 {
    return block_item_$C(quad_around_$C(index), index % $ITEMS % 4u);
}

fn load_raws_$C(index: u32) -> vec4<u32> {
#if ITEMS == 1u|2u
    return vec4(load_raw_$C(index), load_raw_$C(index + 1u), load_raw_$C(index + 2u), load_raw_$C(index + 3u));
#else
    let quad = quad_around_$C(index);
    return vec4(block_item_$C(quad, 0u), block_item_$C(quad, 1u), block_item_$C(quad, 2u), block_item_$C(quad, 3u));
#endif
}
