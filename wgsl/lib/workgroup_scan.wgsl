// Scans of one State for each lane, and of one for each group, in a fixed order.
#include lib/lanes

struct Split {
    before: State,
    total: State,
}

#if SUBGROUPS
var<workgroup> group_totals: array<State, WORKGROUP / MIN_LANES>;

fn scan_lanes(value: State) -> Split {
#if PLAIN_SUM
    return Split(subgroupExclusiveAdd(value), subgroupAdd(value));
#else
    var through = value;
    for (var distance = 1u; distance < lanes; distance *= 2u) {
        let earlier = subgroupShuffleUp(through, distance);
        through = select(through, combine(earlier, through), lane >= distance);
    }
    let before = select(subgroupShuffleUp(through, 1u), identity(), lane == 0u);
    return Split(before, subgroupShuffle(through, lanes - 1u));
#endif
}

// All of a group's lanes give the same value. A barrier must separate two calls.
fn scan_groups(value: State) -> Split {
    if lane == 0u {
        group_totals[group] = value;
    }
    workgroupBarrier();
    // Every group scans all the totals for itself, which saves a second barrier.
    let groups = WORKGROUP / lanes;
    var split = Split(identity(), identity());
    for (var first = 0u; first < groups; first += lanes) {
        let row = scan_lanes(select(identity(), group_totals[min(first + lane, groups - 1u)], first + lane < groups));
        let before = combine(split.total, subgroupShuffle(row.before, group % lanes));
        split = Split(select(split.before, before, first <= group), combine(split.total, row.total));
    }
    return split;
}
#else
var<workgroup> group_totals: array<State, WORKGROUP>;

fn scan_lanes(value: State) -> Split {
    return Split(identity(), value);
}

fn scan_groups(value: State) -> Split {
    var through = value;
    group_totals[group] = through;
    for (var distance = 1u; distance < WORKGROUP; distance *= 2u) {
        workgroupBarrier();
        if group >= distance {
            through = combine(group_totals[group - distance], through);
        }
        workgroupBarrier();
        group_totals[group] = through;
    }
    workgroupBarrier();
    let before = select(group_totals[max(group, 1u) - 1u], identity(), group == 0u);
    return Split(before, group_totals[WORKGROUP - 1u]);
}
#endif
