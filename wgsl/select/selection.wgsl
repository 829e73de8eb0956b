// The first half of a stable compaction. Each team takes ROWS rows of one item a lane, and ranks each row with one
// vote. `is_selected` may be asked about an item several times, and past the end, so it must have no effects.
#switch ROWS // At most 32.
#include load/items
#include monoids/count
#include scan/tile_prefix
#needs is_selected // (item, index) -> bool

const TILE = WORKGROUP * ROWS;

var<private> items: array<Item, ROWS>;
var<private> selected_rows: u32;

fn index_of(tile: u32, row: u32) -> u32 {
    return tile * TILE + (team * ROWS + row) * lanes + lane;
}

fn is_selected_row(row: u32) -> bool {
    return (selected_rows & (1u << row)) != 0u;
}

fn team_total(tile: u32) -> State {
    var total = 0u;
    for (var row = 0u; row < ROWS; row++) {
        let index = index_of(tile, row);
        total += count_votes(vote(index < item_count() && is_selected(load_item(index), index)));
    }
    return total;
}

#if STAGE != totals
// Of counts up to 32, by a vote on each of their bits. Unlike shuffles, these do not wait for one another.
fn team_sum(count: u32) -> u32 {
    var sum = 0u;
    #unroll
    for (var bit = 0u; bit < 6u; bit++) {
        sum += count_votes(vote((count & (1u << bit)) != 0u)) << bit;
    }
    return sum;
}

// Loads and judges the tile, into `items` and `selected_rows`. Returns the output slot of this team's first selected
// item. The whole workgroup must call it, once.
fn select_tile(tile: u32) -> u32 {
    // Loads past the end are harmless in WebGPU. Dropping their verdicts at once is cheaper than a test for each row.
    #unroll
    for (var row = 0u; row < ROWS; row++) {
        items[row] = load_item(index_of(tile, row));
    }
    selected_rows = 0u;
    #unroll
    for (var row = 0u; row < ROWS; row++) {
        selected_rows |= u32(is_selected(items[row], index_of(tile, row))) << row;
    }
    let present_rows = (item_count() - min(item_count(), index_of(tile, 0u)) + lanes - 1u) / lanes;
    selected_rows &= select((1u << (present_rows & 31u)) - 1u, 0xffffffffu, present_rows >= 32u);
    let teams = scan_teams(team_sum(countOneBits(selected_rows)));
    return tile_prefix(tile, teams.total) + teams.before;
}
#endif
