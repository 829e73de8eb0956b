// np.take, for one chunk of the input and one box of the output. Both arrays are seen as (outer, axis, inner).
// A slot whose item lies in another chunk gets NO_POSITION, and is left for that chunk to fill.
#include lib/position
#include lib/wide

struct Taking {
    origin: Wide, // From the chunk's start to the item that the box's corner would take with index 0. It may wrap.
    length: Wide, // These two are the input's.
    inner: Wide,
    rows: u32, // These two are the box's.
    width: u32,
    chunk_size: u32,
}

// Not a uniform: lavapipe would build its values into the kernel, and compile that again for every chunk.
@group(0) @binding(auto) var<storage, read> taking: Taking;
@group(0) @binding(auto) var<storage, read> indices: array<Wide>; // An i64 for each row of the box, already checked.

fn index_for(slot: u32) -> u32 {
    let row = slot / taking.width;
    let given = indices[row % taking.rows];
    let along = wide_add(given, select(Wide(0u), taking.length, given.y >= 0x80000000u));
    let slice = wide_add(wide_multiply(Wide(row / taking.rows, 0u), taking.length), along);
    let index = wide_add(wide_add(taking.origin, Wide(slot % taking.width, 0u)), wide_multiply(slice, taking.inner));
    return select(NO_POSITION, index.x, wide_less(index, Wide(taking.chunk_size, 0u)));
}
