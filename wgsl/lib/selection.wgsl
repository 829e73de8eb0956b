// The first half of a stable compaction. The kernel supplies `is_selected(raw, index)`.
// Each group takes ROWS rows of one item a lane, and ranks each row with one vote.
#include lib/items
#include monoids/count
#include lib/tile_prefix

const TILE = WORKGROUP * ROWS;

var<private> raws: array<Raw, ROWS>;
var<private> selected_rows: u32;

fn index_of(tile: u32, row: u32) -> u32 {
    return tile * TILE + (group * ROWS + row) * lanes + lane;
}

fn is_selected_row(row: u32) -> bool {
    return (selected_rows & (1u << row)) != 0u;
}

fn group_total(tile: u32) -> State {
    var total = 0u;
    for (var row = 0u; row < ROWS; row++) {
        let index = index_of(tile, row);
        total += count_votes(vote(index < item_count() && is_selected(load_item(index), index)));
    }
    return total;
}

#if STAGE == chained|apply|alone
// Loads and judges the tile. Returns the output slot of this group's first selected item.
fn select_tile(tile: u32) -> u32 {
    selected_rows = 0u;
    if (tile + 1u) * TILE <= item_count() {
        #unroll
        for (var row = 0u; row < ROWS; row++) {
            raws[row] = load_item(index_of(tile, row));
        }
        #unroll
        for (var row = 0u; row < ROWS; row++) {
            selected_rows |= u32(is_selected(raws[row], index_of(tile, row))) << row;
        }
    } else {
        #unroll
        for (var row = 0u; row < ROWS; row++) {
            let index = index_of(tile, row);
            if index < item_count() {
                raws[row] = load_item(index);
                selected_rows |= u32(is_selected(raws[row], index)) << row;
            }
        }
    }
    let groups = scan_groups(scan_lanes(countOneBits(selected_rows)).total);
    return tile_prefix(tile, groups.total) + groups.before;
}
#endif
