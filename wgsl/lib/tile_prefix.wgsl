// Gives each tile the combination of all earlier tiles. The kernel supplies `group_total(tile)`.
//
// STAGE totals:  only write each tile's total; the host then has those scanned.
// STAGE apply:   read the prefix from that scan. With `totals`, this is the portable path.
// STAGE alone:   there is one tile.
// STAGE chained: one pass, in which tiles look back at what their predecessors have published.
#include lib/workgroup_scan

fn tile_total(tile: u32) -> State {
    return scan_groups(group_total(tile)).total;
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
#arg tiles: u32
@group(0) @binding(auto) var<storage, read_write> grand_total: State;

fn tile_prefix(tile: u32, total: State) -> State {
#if STAGE == chained
    let prefix = look_back(tile, total);
#elif STAGE == apply
    let prefix = tile_prefixes[tile];
#else
    let prefix = identity();
#endif
    if thread == 0u && tile == args.tiles - 1u {
        grand_total = combine(prefix, total);
    }
    return prefix;
}
#endif

#if STAGE == apply
@group(0) @binding(auto) var<storage, read> tile_prefixes: array<State>;
#elif STAGE == chained
#include lib/look_back
#endif
