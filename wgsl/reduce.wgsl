// One level of a reduction. A team of TEAM threads folds each segment into one State.
// The order of combining is fixed. It is also the order of the items when TEAM is 1.
#include lib/workgroup
#include lib/lines
#include lib/elements

@group(0) @binding(auto) var<storage, read_write> results: array<State>;

const STEP = 4u * TEAM;

#if QUADS
fn fold_quad(quad: array<Raw, 4>, at: u32, present: vec4<bool>) -> State {
    return combine(
        combine(lift_if(quad[0], at, present.x), lift_if(quad[1], at + 1u, present.y)),
        combine(lift_if(quad[2], at + 2u, present.z), lift_if(quad[3], at + 3u, present.w)),
    );
}

fn fold_share(segment: Segment, member: u32) -> State {
    var state = identity();
    var at = segment.start + 4u * member;
#if BATCH
    // Neighbours read neighbours, with several loads in flight.
    for (; at + (BATCH - 1u) * STEP + 4u <= segment.end; at += BATCH * STEP) {
        var quads: array<array<Raw, 4>, BATCH>;
        #unroll
        for (var k = 0u; k < BATCH; k++) {
            quads[k] = load_quad(segment.base + at + k * STEP);
        }
        var batch = fold_quad(quads[0], at, vec4(true));
        #unroll
        for (var k = 1u; k < BATCH; k++) {
            batch = combine(batch, fold_quad(quads[k], at + k * STEP, vec4(true)));
        }
        state = combine(state, batch);
    }
#endif
    for (; at < segment.end; at += STEP) {
        let present = at + vec4(0u, 1u, 2u, 3u) < vec4(segment.end);
        state = combine(state, fold_quad(load_quad(segment.base + at), at, present));
    }
    return state;
}
#else
// The load does not wait on a branch, so that four can be in flight.
fn element_at(segment: Segment, at: u32) -> State {
    return element(segment.base + min(at, segment.end - 1u) * args.inner, at, at < segment.end);
}

fn fold_share(segment: Segment, member: u32) -> State {
    var state = identity();
    for (var first = segment.start + member; first < segment.end; first += STEP) {
        state = combine(state, combine(
            combine(element_at(segment, first), element_at(segment, first + TEAM)),
            combine(element_at(segment, first + 2u * TEAM), element_at(segment, first + 3u * TEAM)),
        ));
    }
    return state;
}
#endif

#if TEAM == 1
fn fold_team(state: State, thread: u32) -> State {
    return state;
}
#else
var<workgroup> shares: array<State, WORKGROUP>;

// Only the team's first member gets the whole result.
fn fold_team(own: State, thread: u32) -> State {
    var state = own;
    for (var distance = TEAM / 2u; distance > 0u; distance /= 2u) {
        if thread % TEAM / distance == 1u {
            shares[thread] = state;
        }
        workgroupBarrier();
        if thread % TEAM < distance {
            state = combine(state, shares[thread + distance]);
        }
    }
    return state;
}
#endif

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let number = workgroup_number(id) * (WORKGROUP / TEAM) + thread / TEAM;
    let segment = segment_at(number, STEPS * STEP);
    let state = fold_team(fold_share(segment, thread % TEAM), thread);
    if thread % TEAM == 0u && number < args.all_segments {
        results[number] = after_carry(segment.line, state);
    }
    flush_tally(thread);
}
