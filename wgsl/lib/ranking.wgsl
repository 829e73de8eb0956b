// Stable ranks by digit. A squad of threads takes a row of items at a time, and keeps a count of
// each digit. A squad is a subgroup, or 32 threads that meet at barriers where there are none.
#include lib/lanes
#include lib/digits

var<workgroup> squad_counts: array<atomic<u32>, MAX_SQUADS * RADIX>;

#if SUBGROUPS
fn squad_size() -> u32 {
    return lanes;
}

// How many earlier items of this squad have the digit.
fn rank_in_squad(digit: u32) -> u32 {
    var peers = vote(true);
    #unroll
    for (var bit = 0u; bit < 8u; bit++) {
        let is_set = (digit & (1u << bit)) != 0u;
        peers &= vote(is_set) ^ Votes(select(0xffffffffu, 0u, is_set));
    }
    let leader = votes_end(peers) - 1u;
    let earlier = count_votes(peers & lanes_below(lane));
    var before = 0u;
    if lane == leader {
        before = atomicAdd(&squad_counts[group * RADIX + digit], earlier + 1u);
    }
    return subgroupShuffle(before, leader) + earlier;
}
#else
var<workgroup> squad_peers: array<atomic<u32>, MAX_SQUADS * RADIX>;

fn squad_size() -> u32 {
    return 32u;
}

fn rank_in_squad(digit: u32) -> u32 {
    let slot = thread / 32u * RADIX + digit;
    let own = 1u << (thread % 32u);
    atomicOr(&squad_peers[slot], own);
    workgroupBarrier();
    let peers = atomicLoad(&squad_peers[slot]);
    let before = atomicLoad(&squad_counts[slot]);
    workgroupBarrier();
    let earlier = countOneBits(peers & (own - 1u));
    if earlier == 0u {
        atomicStore(&squad_counts[slot], before + countOneBits(peers));
        atomicStore(&squad_peers[slot], 0u);
    }
    workgroupBarrier();
    return before + earlier;
}
#endif

fn clear_ranking() {
    for (var row = 0u; row < MAX_SQUADS * RADIX / WORKGROUP; row++) {
        atomicStore(&squad_counts[row * WORKGROUP + thread], 0u);
#if !SUBGROUPS
        atomicStore(&squad_peers[row * WORKGROUP + thread], 0u);
#endif
    }
    workgroupBarrier();
}
