// A look-back that combines in a fixed order, so that float sums repeat. The tiles are the leaves of a tree, in
// which a node has a child for each lane. The last tile under a node publishes its total, in the slot of its level.
// A tile's prefix is made of the earlier siblings of its ancestors.
//
// A tile waits for these without bound. So this is only for GPUs that start workgroups in order and keep them running.
#switch TREE_LEVELS // So many that lanes^TREE_LEVELS is at least the number of tiles.
#include scan/tile_status
#include scan/lane_scan

var<workgroup> level_prefixes: array<State, TREE_LEVELS>;

// The total of the earlier siblings of the tile's ancestor at this level, where a node has `width` tiles.
fn earlier_siblings(tile: u32, level: u32, width: u32) -> State {
    let node = tile / width;
    let sibling = node - node % lanes + lane;
    var status = Status(select(AGGREGATE, NOT_READY, sibling < node), identity());
    while subgroupAny(status.flag == NOT_READY) {
        if status.flag == NOT_READY {
            status = status_of((sibling + 1u) * width - 1u, level);
        }
    }
    return scan_lanes(status.value).total;
}

// Each total waits only for levels below it. Waiting for a whole prefix would put the tiles in single file.
fn publish_totals(tile: u32, own: State) {
    var total = own;
    var width = 1u;
    for (var level = 0u; level < TREE_LEVELS; level++) {
        if lane == 0u {
            publish(tile, level, AGGREGATE, total);
        }
        if tile / width % lanes != lanes - 1u {
            break;
        }
        total = combine(earlier_siblings(tile, level, width), total);
        width *= lanes;
    }
}

// The total of the tiles before this one, whose own is `total`. The whole workgroup must call it, once.
fn earlier_tiles(tile: u32, total: State) -> State {
    if team == 0u {
        publish_totals(tile, total);
    }
    var width = 1u;
    for (var level = 0u; level < TREE_LEVELS; level++) {
        if level % (WORKGROUP / lanes) == team { // The levels are awaited side by side.
            let prefix = earlier_siblings(tile, level, width);
            if lane == 0u {
                level_prefixes[level] = prefix;
            }
        }
        width = min(width * lanes, tile + 1u);
    }
    workgroupBarrier();
    var prefix = level_prefixes[0];
    for (var level = 1u; level < TREE_LEVELS; level++) {
        prefix = combine(level_prefixes[level], prefix);
    }
    return prefix;
}
