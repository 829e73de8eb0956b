// c = a @ b, for a of (m, k) and b of (k, n). docs/wgsl.md has a recipe that checks it and sweeps TILE.
// Give --threads n,m: x runs along a row of c, so that neighbouring threads read neighbouring items.
override TILE: u32 = 16u;

struct Sizes { m: u32, n: u32, k: u32 }

@group(0) @binding(0) var<storage, read> a: array<f32>;
@group(0) @binding(1) var<storage, read> b: array<f32>;
@group(0) @binding(2) var<storage, read_write> c: array<f32>;
@group(0) @binding(3) var<uniform> sizes: Sizes;

var<workgroup> a_tile: array<f32, TILE * TILE>;
var<workgroup> b_tile: array<f32, TILE * TILE>;

@compute @workgroup_size(TILE, TILE)
fn main(@builtin(global_invocation_id) global: vec3<u32>, @builtin(local_invocation_id) local: vec3<u32>) {
    let row = global.y;
    let column = global.x;
    var sum = 0.0;
    for (var start = 0u; start < sizes.k; start += TILE) {
        // Workgroup memory starts as garbage, so threads beyond an edge must store their zeros too.
        var from_a = 0.0;
        var from_b = 0.0;
        if row < sizes.m && start + local.x < sizes.k {
            from_a = a[row * sizes.k + start + local.x];
        }
        if start + local.y < sizes.k && column < sizes.n {
            from_b = b[(start + local.y) * sizes.n + column];
        }
        a_tile[local.y * TILE + local.x] = from_a;
        b_tile[local.y * TILE + local.x] = from_b;
        workgroupBarrier();

        for (var i = 0u; i < TILE; i++) {
            sum += a_tile[local.y * TILE + i] * b_tile[i * TILE + local.x];
        }
        workgroupBarrier();
    }
    if row < sizes.m && column < sizes.n {
        c[row * sizes.n + column] = sum;
    }
}
