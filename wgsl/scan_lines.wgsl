// One level of a scan along any axis. Each thread walks one segment in order, from a prefix that
// the level above supplies, so the operator need not commute.
#include lib/workgroup
#include lib/lines
#include lib/elements

@group(0) @binding(auto) var<storage, read_write> output: array<State>;
#if PREFIXES
@group(0) @binding(auto) var<storage, read> prefixes: array<State>;
#endif
#if CARRY
@group(0) @binding(auto) var<storage, read> carry: array<State>;
#endif

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let number = workgroup_number(id) * WORKGROUP + thread;
    if number >= args.all_segments {
        return;
    }
    let segment = segment_at(number, SPAN);
    var prefix = identity();
#if PREFIXES
    prefix = prefixes[number];
#endif
#if CARRY
    prefix = combine(carry[segment.line], prefix);
#endif
    // The prefix joins last, so that float sums do not lose small items to a large prefix.
    var before = identity();
    for (var at = segment.start; at < segment.end; at++) {
        let index = segment.base + at * args.inner;
        let through = combine(before, element(index, at));
#if EXCLUSIVE
        output[index] = combine(prefix, before);
#else
        output[index] = combine(prefix, through);
#endif
        before = through;
    }
}
