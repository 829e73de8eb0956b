// Scans one State for each team of a workgroup, in the teams' order. The whole workgroup must call `scan_teams`.
#include scan/lane_scan

struct TeamScan {
    before: State, // Of the earlier teams.
    total: State, // Of them all.
}

var<workgroup> team_totals: array<State, WORKGROUP / MIN_LANES>;

// All of a team's lanes give the same value. A barrier must separate two calls.
#if SUBGROUPS
fn scan_teams(value: State) -> TeamScan {
    if lane == 0u {
        team_totals[team] = value;
    }
    workgroupBarrier();
    // Every team scans all the totals for itself, which saves a second barrier.
    let teams = WORKGROUP / lanes;
    var split = TeamScan(identity(), identity());
    for (var first = 0u; first < teams; first += lanes) {
        let row = scan_lanes(select(identity(), team_totals[min(first + lane, teams - 1u)], first + lane < teams));
        let before = combine(split.total, subgroupShuffle(row.before, team % lanes));
        split = TeamScan(select(split.before, before, first <= team), combine(split.total, row.total));
    }
    return split;
}
#else
fn scan_teams(value: State) -> TeamScan {
    var through = value;
    team_totals[team] = through;
    for (var distance = 1u; distance < WORKGROUP; distance *= 2u) {
        workgroupBarrier();
        if team >= distance {
            through = combine(team_totals[team - distance], through);
        }
        workgroupBarrier();
        team_totals[team] = through;
    }
    workgroupBarrier();
    let before = select(team_totals[max(team, 1u) - 1u], identity(), team == 0u);
    return TeamScan(before, team_totals[WORKGROUP - 1u]);
}
#endif
