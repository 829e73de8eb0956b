// Scans of one State for each lane, and of one for each group, in a fixed order.
#include lib/lanes

struct Split {
    before: State,
    total: State,
}

#if SUBGROUPS
var<workgroup> group_totals: array<State, WORKGROUP / MIN_LANES>;

fn scan_lanes(value: State) -> Split {
    var through = value;
    for (var distance = 1u; distance < lanes; distance *= 2u) {
        let earlier = subgroupShuffleUp(through, distance);
        through = select(through, combine(earlier, through), lane >= distance);
    }
    let before = select(subgroupShuffleUp(through, 1u), identity(), lane == 0u);
    return Split(before, subgroupShuffle(through, lanes - 1u));
}

// All of a group's lanes give the same value. A barrier must separate two calls.
fn scan_groups(value: State) -> Split {
    if lane == 0u {
        group_totals[group] = value;
    }
    workgroupBarrier();
    var split = Split(identity(), identity());
    for (var first = 0u; first < WORKGROUP / lanes; first += 8u) {
        // Runs of eight keep float sums accurate when there are many groups.
        var run = identity();
        for (var other = first; other < min(first + 8u, WORKGROUP / lanes); other++) {
            split.before = select(split.before, combine(split.total, run), other == group);
            run = combine(run, group_totals[other]);
        }
        split.total = combine(split.total, run);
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
