// Keeps the items that match, or that a mask marks, in order. With no payload it keeps positions.
#include lib/where
#include lib/selection

#if MASK_BITS
@group(0) @binding(auto) var<storage, read> mask: array<u32>;

fn is_selected(raw: Raw, index: u32) -> bool {
#if MASK_BITS == 64
    let marked = (mask[2u * index] | mask[2u * index + 1u]) != 0u;
#else
    let per_word = 32u / MASK_BITS;
    let marked = extractBits(mask[index / per_word], index % per_word * MASK_BITS, MASK_BITS) != 0u;
#endif
    return marked & matches(raw);
}
#else
fn is_selected(raw: Raw, index: u32) -> bool {
    return matches(raw);
}
#endif

#if STAGE == chained|apply|alone
#include lib/payload

@compute @workgroup_size(WORKGROUP)
fn main(invocation: Invocation) {
    let tile = enter(invocation);
    var slot = select_tile(tile);
    #unroll
    for (var row = 0u; row < ROWS; row++) {
        let votes = vote(is_selected_row(row));
        if is_selected_row(row) {
            store_record(slot + count_votes(votes & lanes_below(lane)), raws[row], Wide(index_of(tile, row), 0u));
        }
        slot += count_votes(votes);
    }
}
#endif
