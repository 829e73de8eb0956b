// Scans one State for each lane of a team, in a fixed order.
#include lib/teams
#needs State identity combine

struct LaneScan {
    before: State,
    total: State,
}

#if !SUBGROUPS
fn scan_lanes(value: State) -> LaneScan {
    return LaneScan(identity(), value);
}
#else
#switch PLAIN_SUM // A State is a u32 that adds, which subgroups can do by themselves.

fn scan_lanes(value: State) -> LaneScan {
#if PLAIN_SUM
    return LaneScan(subgroupExclusiveAdd(value), subgroupAdd(value));
#else
    var through = value;
    for (var distance = 1u; distance < lanes; distance *= 2u) {
        let earlier = subgroupShuffleUp(through, distance);
        through = select(through, combine(earlier, through), lane >= distance);
    }
    let before = select(subgroupShuffleUp(through, 1u), identity(), lane == 0u);
    return LaneScan(before, subgroupShuffle(through, lanes - 1u));
#endif
}
#endif
