// Writes the payloads of some items to `output`, in order. With no payload it writes their indices. How many there are
// goes to `grand_total`, and the slots from there on are left alone.
#switch KEEPS: matches|lasts // Those that match, or the last of each run of values with the same order keys.
#include select/selection

#if KEEPS == matches
fn is_selected(item: Item, index: u32) -> bool {
    return matches(item);
}
#else
#switch SAME // Whether `item` and `next` have the same keys.

fn is_selected(item: Item, index: u32) -> bool {
    let next = load_item(min(index + 1u, item_count() - 1u));
    return !($SAME) | (index + 1u == item_count());
}
#endif

#if STAGE != totals
#include select/records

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
