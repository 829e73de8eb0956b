// One level of a scan along any axis. Each thread walks one segment in order, from a prefix that
// the level above supplies, so the operator need not commute.
#include lib/workgroup
#include lib/lines
#include lib/elements

#arg appended: u32 // 1 gives each output line one more item: its total.
@group(0) @binding(auto) var<storage, read_write> output: array<Output>;
#if PREFIXES
@group(0) @binding(auto) var<storage, read> prefixes: array<State>;
#endif

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let number = workgroup_number(id) * WORKGROUP + thread;
    if number >= args.all_segments {
        return;
    }
    let segment = segment_at(number, SPAN);
#if PREFIXES
    let prefix = after_carry(segment.line, prefixes[number]);
#else
    let prefix = after_carry(segment.line, identity());
#endif
    let base = segment.base + segment.line / args.inner * args.appended * args.inner;
    // The prefix joins last, so that float sums do not lose small items to a large prefix.
    var before = identity();
    for (var at = segment.start; at < segment.end; at++) {
        let through = combine(before, element(segment.base + at * args.inner, at, true));
#if EXCLUSIVE
        output[base + at * args.inner] = finish(combine(prefix, before));
#else
        output[base + at * args.inner] = finish(combine(prefix, through));
#endif
        before = through;
    }
    if args.appended != 0u && segment.end == args.length {
        output[base + args.length * args.inner] = finish(combine(prefix, before));
    }
}
