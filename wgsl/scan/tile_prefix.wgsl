// Gives each tile the combination of all earlier tiles. The stages are:
//
//   totals   only write each tile's total; the host then has those scanned.
//   apply    read the prefix from that scan, if there is more than one tile. With `totals`, this is the portable path.
//   chained  one pass, in which tiles look back at what their predecessors have published.
//   tree     the same, in a fixed order.
//
// This file has the `main` of the first stage. For the others, the kernel's own must get its tile from `enter_tile`,
// and call `tile_prefix`. There is always a tile, even for no items.
#switch STAGE: totals|apply|chained|tree
#include scan/team_scan
#needs team_total // (tile) -> State, over the calling team's share of the tile.

fn tile_total(tile: u32) -> State {
    return scan_teams(team_total(tile)).total;
}

#if STAGE == totals
@group(0) @binding(auto) var<storage, read_write> tile_totals: array<State>;

@compute @workgroup_size(WORKGROUP)
fn main(invocation: Invocation) {
    let tile = enter(invocation);
    let total = tile_total(tile);
    if thread == 0u {
        tile_totals[tile] = total;
    }
}
#else
#if STAGE == chained
#include scan/look_back
#elif STAGE == tree
#include scan/tree_look_back
#else
@group(0) @binding(auto) var<storage, read> tile_prefixes: array<State>;

fn enter_tile(invocation: Invocation) -> u32 {
    return enter(invocation);
}

fn earlier_tiles(tile: u32, total: State) -> State {
    return select(tile_prefixes[tile], identity(), tile == 0u);
}
#endif

#arg tiles: u32
@group(0) @binding(auto) var<storage, read_write> grand_total: State;

// The total of the tiles before this one, whose own is `total`. The whole workgroup must call it, once. The last tile
// also writes `grand_total`.
fn tile_prefix(tile: u32, total: State) -> State {
    let prefix = earlier_tiles(tile, total);
    if thread == 0u && tile == args.tiles - 1u {
        grand_total = combine(prefix, total);
    }
    return prefix;
}
#endif
