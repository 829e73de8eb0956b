// Decoupled look-back with a fallback (Smith, Levien and Owens, 2025). No GPU promises that an
// earlier tile is running, so after SPINS tries the workgroup reduces the missing tile itself.
// The order of combining varies from run to run: only for operators that are exact and commute.
#switch SPINS
#include scan/tile_status
#include scan/lane_scan
#needs tile_total

// `prefix` covers the tiles from `pending` up to this one.
struct Progress {
    pending: u32,
    prefix: State,
}

var<workgroup> progress: Progress;

// One team reads a window of predecessors at a time, until it meets a prefix or runs out of spins.
fn advance(start: Progress) -> Progress {
    var reached = start;
    var spins = 0u;
    while reached.pending > 0u && spins < SPINS {
        var status = Status(PREFIX, identity());
        let distance = lanes - lane; // The last lane takes the nearest tile.
        if distance <= reached.pending {
            status = status_of(reached.pending - distance, 0u);
        }
        let blocked_end = votes_end(vote(status.flag == NOT_READY));
        let prefix_end = votes_end(vote(status.flag == PREFIX));
        let done = prefix_end > blocked_end;
        spins++;
        if done || blocked_end == 0u || spins == SPINS {
            let first = select(blocked_end, prefix_end - 1u, done);
            let window = scan_lanes(select(identity(), status.value, lane >= first)).total;
            reached = Progress(select(reached.pending - (lanes - first), 0u, done), combine(window, reached.prefix));
            spins = select(spins, 0u, blocked_end == 0u);
        }
    }
    return reached;
}

// The total of the tiles before this one, whose own is `total`. The whole workgroup must call it, once.
fn earlier_tiles(tile: u32, total: State) -> State {
    if thread == 0u {
        publish(tile, 0u, AGGREGATE, total);
    }
    var reached = Progress(tile, identity());
    loop {
        if team == 0u {
            reached = advance(reached);
            if lane == 0u {
                if reached.pending == 0u {
                    publish(tile, 0u, PREFIX, combine(reached.prefix, total));
                }
                progress = reached;
            }
        }
        reached = workgroupUniformLoad(&progress);
        if reached.pending == 0u {
            break;
        }
        reached = Progress(reached.pending - 1u, combine(tile_total(reached.pending - 1u), reached.prefix));
    }
    return reached.prefix;
}
