// Keeps the payloads of the items that match, in order. With no payload it keeps their positions.
#include lib/selection

fn is_selected(item: Item, index: u32) -> bool {
    return matches(item);
}

#if STAGE != totals
#include lib/records

@compute @workgroup_size(WORKGROUP)
fn main(invocation: Invocation) {
    let tile = enter_tile(invocation);
    var slot = select_tile(tile);
    #unroll
    for (var row = 0u; row < ROWS; row++) {
        let votes = vote(is_selected_row(row));
        if is_selected_row(row) {
            store_record(slot + count_votes(votes & lanes_below(lane)), items[row], Wide(index_of(tile, row), 0u));
        }
        slot += count_votes(votes);
    }
}
#endif
