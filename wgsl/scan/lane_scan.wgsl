// Scans one State for each lane of a team, in the lanes' order. Every lane of the team must call `scan_lanes`. With
// SUBGROUPS, a State must be a u32 or a vector of them.
#include lib/teams
#needs State identity combine

struct LaneScan {
    before: State, // Of the earlier lanes.
    total: State, // Of them all.
}

#if !SUBGROUPS
fn scan_lanes(value: State) -> LaneScan {
    return LaneScan(identity(), value);
}
#else
// By shuffles alone. NVIDIA's compiler was seen to make subgroupAdd cover only half of the lanes, and it is no faster.
fn scan_lanes(value: State) -> LaneScan {
    var through = value;
    for (var distance = 1u; distance < lanes; distance *= 2u) {
        let earlier = subgroupShuffleUp(through, distance);
        through = select(through, combine(earlier, through), lane >= distance);
    }
    let before = select(subgroupShuffleUp(through, 1u), identity(), lane == 0u);
    return LaneScan(before, subgroupShuffle(through, lanes - 1u));
}
#endif
