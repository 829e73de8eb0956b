// Stable ranks by digit. A squad of threads takes a row of items at a time, and keeps a count of
// each digit. A squad is a subgroup, or 32 threads that meet at barriers where there are none.
#include lib/lanes
#include lib/digits

// The counts are the start of `board`, which the kernel reuses once the ranks are known.
var<workgroup> board: array<atomic<u32>, BOARD_WORDS>;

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
    // A load and a store are cheaper than an atomic add and a shuffle.
    let rank = atomicLoad(&board[group * RADIX + digit]) + count_votes(peers & lanes_below(lane));
    subgroupBarrier();
    if votes_end(peers) == lane + 1u {
        atomicStore(&board[group * RADIX + digit], rank + 1u);
    }
    subgroupBarrier();
    return rank;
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
    let before = atomicLoad(&board[slot]);
    workgroupBarrier();
    let earlier = countOneBits(peers & (own - 1u));
    if earlier == 0u {
        atomicStore(&board[slot], before + countOneBits(peers));
        atomicStore(&squad_peers[slot], 0u);
    }
    workgroupBarrier();
    return before + earlier;
}
#endif

fn clear_ranking() {
    for (var row = 0u; row < MAX_SQUADS * RADIX / WORKGROUP; row++) {
        atomicStore(&board[row * WORKGROUP + thread], 0u);
#if !SUBGROUPS
        atomicStore(&squad_peers[row * WORKGROUP + thread], 0u);
#endif
    }
    workgroupBarrier();
}
