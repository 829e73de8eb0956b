// Tests each item, and writes the verdicts in FORM: a byte, a word or a bit each.
#include lib/workgroup
#include lib/where
#include lib/tally

#if FORM == u32
@group(0) @binding(auto) var<storage, read_write> output: array<vec4<u32>>;
#else
@group(0) @binding(auto) var<storage, read_write> output: array<u32>;
#endif

fn verdicts(at: u32) -> vec4<u32> {
    let present = at + vec4(0u, 1u, 2u, 3u) < vec4(item_count());
    let quad = load_quad(select(0u, at, present.x));
    let flags = vec4<u32>(present & vec4(matches(quad[0]), matches(quad[1]), matches(quad[2]), matches(quad[3])));
    tallied[KEPT] += flags.x + flags.y + flags.z + flags.w;
    return flags;
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
#if FORM == bits
    let at = 32u * (workgroup_number(id) * WORKGROUP + thread);
    var word = 0u;
    for (var quad = 0u; quad < 8u; quad++) {
        word |= dot(verdicts(at + 4u * quad), vec4(1u, 2u, 4u, 8u)) << (4u * quad);
    }
    if at < item_count() {
        output[at / 32u] = word;
    }
#else
    let first = workgroup_number(id) * ROWS * WORKGROUP + thread;
    var rows: array<vec4<u32>, ROWS>;
    #unroll
    for (var row = 0u; row < ROWS; row++) {
        rows[row] = verdicts(4u * (first + row * WORKGROUP));
    }
    #unroll
    for (var row = 0u; row < ROWS; row++) {
        let quad = first + row * WORKGROUP;
        if 4u * quad < item_count() {
#if FORM == u32
            output[quad] = rows[row];
#else
            output[quad] = dot(rows[row], vec4(1u, 0x100u, 0x10000u, 0x1000000u));
#endif
        }
    }
#endif
    flush_tally(thread);
}
