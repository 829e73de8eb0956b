// Counters on the side of a kernel. Threads add to `tallied`, then all call `flush_tally`.
const KEPT = 0u;
const NANS = 1u;
const INFINITIES = 2u;
const TINY = 3u;

var<private> tallied: vec4<u32>;

#if TALLY
@group(0) @binding(auto) var<storage, read_write> tally: array<atomic<u32>, 4>;
var<workgroup> workgroup_tally: array<atomic<u32>, 4>;

fn flush_tally(thread: u32) {
    // Not every adapter zeroes workgroup memory.
    for (var slot = thread; slot < 4u; slot += WORKGROUP) {
        atomicStore(&workgroup_tally[slot], 0u);
    }
    workgroupBarrier();
    #unroll
    for (var slot = 0u; slot < 4u; slot++) {
        if tallied[slot] != 0u {
            atomicAdd(&workgroup_tally[slot], tallied[slot]);
        }
    }
    workgroupBarrier();
    for (var slot = thread; slot < 4u; slot += WORKGROUP) {
        let total = atomicLoad(&workgroup_tally[slot]);
        if total != 0u {
            atomicAdd(&tally[slot], total);
        }
    }
}
#else
fn flush_tally(thread: u32) {}
#endif
