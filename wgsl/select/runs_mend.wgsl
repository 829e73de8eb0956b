// Shortens each run that runs.wgsl counted from 0, by the end of the run before it. It changes `output` in place. A
// thread takes one seam. No two seams that have an end name the same run, so it needs no atomics.
#switch WORDS // In a run's record.
#include lib/workgroup

#arg seam_count: u32
@group(0) @binding(auto) var<uniform> run_count: u32;
@group(0) @binding(auto) var<storage, read> seams: array<vec2<u32>>;
@group(0) @binding(auto) var<storage, read_write> output: array<u32>;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_number(id) * WORKGROUP + thread;
    if index >= args.seam_count {
        return;
    }
    let seam = seams[index];
    if seam.y != 0u && seam.x < run_count {
        output[seam.x * WORDS + WORDS - 1u] -= seam.y;
    }
}
