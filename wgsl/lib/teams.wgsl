// A workgroup is a row of teams, and a team is a row of lanes that exchange values directly.
// With SUBGROUPS a team is a subgroup. Without, it is one thread, and the same kernels still work.
// Subgroups must be full and all of one size: gpu/vendors.py says where they are.
#switch SUBGROUPS
#switch MIN_LANES // The fewest that a team may have.
#switch FIXED_LANES // The subgroup size where it never varies, or zero.
#switch NARROW_VOTES // No team has more than 32 lanes.
#include lib/workgroup

struct Invocation {
    @builtin(workgroup_id) workgroup: vec3<u32>,
#if SUBGROUPS
    @builtin(subgroup_id) team: u32,
    @builtin(subgroup_invocation_id) lane: u32,
    @builtin(subgroup_size) lanes: u32,
#else
    @builtin(local_invocation_index) team: u32,
#endif
}

var<private> lane: u32;
var<private> team: u32;
var<private> thread: u32;
#if !SUBGROUPS
const lanes = 1u;
#elif FIXED_LANES
const lanes = FIXED_LANES;
#else
var<private> lanes: u32;
#endif

// Every kernel that includes this file starts here. Returns the workgroup's number.
fn enter(invocation: Invocation) -> u32 {
#if SUBGROUPS
    lane = invocation.lane;
#if !FIXED_LANES
    lanes = min(invocation.lanes, WORKGROUP);
#endif
#else
    lane = 0u;
#endif
    team = invocation.team;
    thread = team * lanes + lane;
    return workgroup_number(invocation.workgroup);
}

// Votes hold a bit for each lane. Every lane of the team must call `vote`.
#if NARROW_VOTES
alias Votes = u32;

fn vote(yes: bool) -> Votes {
#if SUBGROUPS
    return subgroupBallot(yes).x;
#else
    return u32(yes);
#endif
}

fn lanes_below(limit: u32) -> Votes {
    return (1u << limit) - 1u;
}

fn count_votes(votes: Votes) -> u32 {
    return countOneBits(votes);
}

// One past the highest lane that voted, or 0.
fn votes_end(votes: Votes) -> u32 {
    return 32u - countLeadingZeros(votes);
}
#else
alias Votes = vec4<u32>;
const WORD_STARTS = vec4(0u, 32u, 64u, 96u);

fn vote(yes: bool) -> Votes {
    return subgroupBallot(yes);
}

fn lanes_below(limit: u32) -> Votes {
    let bits = max(Votes(limit), WORD_STARTS) - WORD_STARTS;
    return select((Votes(1u) << (bits & Votes(31u))) - 1u, Votes(0xffffffffu), bits >= Votes(32u));
}

fn count_votes(votes: Votes) -> u32 {
    return dot(countOneBits(votes), Votes(1u));
}

fn votes_end(votes: Votes) -> u32 {
    let ends = select(WORD_STARTS + 32u - countLeadingZeros(votes), Votes(0u), votes == Votes(0u));
    return max(max(ends.x, ends.y), max(ends.z, ends.w));
}
#endif
