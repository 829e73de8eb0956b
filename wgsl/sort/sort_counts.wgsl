// The portable sort's first step: a workgroup counts one digit over its tile, and writes all of that tile's `counts`.
// They are laid out (digit, tile), so that their exclusive scan is where each tile's items of each digit go.
#include lib/workgroup
#include sort/tile_digits

#arg tiles: u32
@group(0) @binding(auto) var<storage, read_write> counts: array<u32>;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let tile = workgroup_number(id);
    count_tile_digits(tile, thread);
    for (var digit = thread; digit < RADIX; digit += WORKGROUP) {
        counts[digit * args.tiles + tile] = atomicLoad(&tile_digits[digit]);
    }
}
