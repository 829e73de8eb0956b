// Tests each item of each array, and writes the verdicts where the items lie: a byte, a word or a bit each, the first
// bit in the lowest place. The rest of an array's last quad, or word of bits, is zeros.
//
// Each array's tally gets the number that passed, as KEPT. Arrays must start on multiples of 32.
#switch FORM: bool|u32|bits
#switch ROWS // Quads for each thread. For bits it must be 8, which fill a word.
#include lib/workgroup
#include load/items
#include shapes/arrays
#include monoids/tally

#if FORM == u32
@group(0) @binding(auto) var<storage, read_write> output: array<vec4<u32>>;
#else
@group(0) @binding(auto) var<storage, read_write> output: array<u32>;
#endif

fn verdicts(at: u32, end: u32) -> vec4<u32> {
    let present = at + vec4(0u, 1u, 2u, 3u) < vec4(end);
    let quad = load_quad(select(0u, at, present.x));
    let flags = vec4<u32>(present & vec4(matches(quad[0]), matches(quad[1]), matches(quad[2]), matches(quad[3])));
    tallied[KEPT] += flags.x + flags.y + flags.z + flags.w;
    return flags;
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let piece = piece_at(workgroup_number(id), 4u * ROWS * WORKGROUP);
    let end = piece.base + piece.end;
#if FORM == bits
    let at = piece.base + piece.start + 32u * thread;
    var word = 0u;
    for (var quad = 0u; quad < 8u; quad++) {
        word |= dot(verdicts(at + 4u * quad, end), vec4(1u, 2u, 4u, 8u)) << (4u * quad);
    }
    if at < end {
        output[at / 32u] = word;
    }
#else
    let first = (piece.base + piece.start) / 4u + thread;
    var rows: array<vec4<u32>, ROWS>;
    #unroll
    for (var row = 0u; row < ROWS; row++) {
        rows[row] = verdicts(4u * (first + row * WORKGROUP), end);
    }
    #unroll
    for (var row = 0u; row < ROWS; row++) {
        let quad = first + row * WORKGROUP;
        if 4u * quad < end {
#if FORM == u32
            output[quad] = rows[row];
#else
            output[quad] = dot(rows[row], vec4(1u, 0x100u, 0x10000u, 0x1000000u));
#endif
        }
    }
#endif
    flush_tally(thread, piece.line);
}
