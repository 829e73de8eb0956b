// Counters on the side of a kernel. Threads add to `tallied`, then all call `flush_tally`, once. That adds to
// `tallies`, which must start as zeros. `Tally` in passes/monoid.py says what each counts.
#switch TALLY // Otherwise nobody reads them.
#include lib/workgroup

const KEPT = 0u;
const NANS = 1u;
const NOT_FINITE = 2u;
const TINY = 3u;
const ZEROS = 3u; // No monoid counts both.

var<private> tallied: vec4<u32>;

#if TALLY
@group(0) @binding(auto) var<storage, read_write> tallies: array<atomic<u32>>;
var<workgroup> workgroup_tally: array<atomic<u32>, 4>;

// The whole workgroup adds to the same tally, of the given number.
fn flush_tally(thread: u32, number: u32) {
    // wgpu does not zero workgroup memory.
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
            atomicAdd(&tallies[4u * number + slot], total);
        }
    }
}
#else
fn flush_tally(thread: u32, number: u32) {}
#endif
