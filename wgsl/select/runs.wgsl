// Run-length encoding: writes the payload of each run's last item to `output`, and then the run's length as a u32.
// Payloads are compared by their bits. The number of runs goes to `grand_total`, and is 0 for no items.
//
// A team cannot see where its first run began, and counts it from 0. So runs_mend.wgsl must follow, to correct that.
#switch PADDED // The payload has bytes that belong to no field.
#include select/selection
#include select/payload

#if PADDED
// Which bits of each word belong to a field.
@group(0) @binding(auto) var<storage, read> significant: array<u32>;
#endif

fn is_selected(item: Item, index: u32) -> bool {
    let next = load_item(min(index + 1u, max(item_count(), 1u) - 1u));
    var differences = 0u;
    for (var word = 0u; word < payload_length(); word++) {
        var changed = payload_word(item, word) ^ payload_word(next, word);
#if PADDED
        changed &= significant[word];
#endif
        differences |= changed;
    }
    return (differences != 0u) | (index + 1u == item_count());
}

#if STAGE != totals
#include select/records

// For each team: the slot after its last run, and where that run ends (0 if it has none).
@group(0) @binding(auto) var<storage, read_write> seams: array<vec2<u32>>;

@compute @workgroup_size(WORKGROUP)
fn main(invocation: Invocation) {
    let tile = enter_tile(invocation);
    var slot = select_tile(tile);
    var last_end = 0u;
    #unroll
    for (var row = 0u; row < ROWS; row++) {
        let votes = vote(is_selected_row(row));
        let row_start = index_of(tile, row) - lane;
        if is_selected_row(row) {
            let earlier = votes & lanes_below(lane);
            let start = select(row_start + votes_end(earlier), last_end, votes_end(earlier) == 0u);
            store_record(slot + count_votes(earlier), items[row], Wide(row_start + lane + 1u - start, 0u));
        }
        slot += count_votes(votes);
        last_end = select(row_start + votes_end(votes), last_end, votes_end(votes) == 0u);
    }
    // There is room for the smallest subgroups; larger ones leave some seams empty.
    if lane % MIN_LANES == 0u {
        seams[(tile * WORKGROUP + thread) / MIN_LANES] = vec2(slot, select(0u, last_end, lane == 0u));
    }
}
#endif
