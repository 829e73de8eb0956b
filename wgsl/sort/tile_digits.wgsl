// Counts the digit at `place` over a tile of the sort.
#switch ROWS // Items for each thread.
#include lib/workgroup
#include sort/digits

#arg place: u32

const TILE = WORKGROUP * ROWS;

var<workgroup> tile_digits: array<atomic<u32>, RADIX>;

fn digit_of(item: Item) -> u32 {
    return digit_at(sort_key(item), args.place);
}

// Fills `tile_digits`, and ends with a barrier. The whole workgroup must call it.
fn count_tile_digits(tile: u32, thread: u32) {
    for (var digit = thread; digit < RADIX; digit += WORKGROUP) {
        atomicStore(&tile_digits[digit], 0u);
    }
    workgroupBarrier();
    for (var index = tile * TILE + thread; index < min((tile + 1u) * TILE, item_count()); index += WORKGROUP) {
        atomicAdd(&tile_digits[digit_of(load_item(index))], 1u);
    }
    workgroupBarrier();
}
