// Scans a flat array by tiles. Each group takes ROWS rows of one quad a lane, so that neighbouring
// lanes touch neighbouring memory.
#include lib/elements
#include lib/tile_prefix

const TILE = WORKGROUP * ROWS * 4u;

fn quad_start(tile: u32, row: u32) -> u32 {
    return tile * TILE + 4u * ((group * ROWS + row) * lanes + lane);
}

fn is_whole(tile: u32) -> bool {
    return (tile + 1u) * TILE <= item_count();
}

fn lifted_quad(at: u32, whole: bool) -> array<State, 4> {
    let present = (at + vec4(0u, 1u, 2u, 3u) < vec4(item_count())) | vec4(whole);
    let quad = load_quad(select(0u, at, present.x));
    return array(
        lift_if(quad[0], 0u, present.x), lift_if(quad[1], 0u, present.y),
        lift_if(quad[2], 0u, present.z), lift_if(quad[3], 0u, present.w),
    );
}

fn group_total(tile: u32) -> State {
    var total = identity();
    for (var row = 0u; row < ROWS; row++) {
        let quad = lifted_quad(quad_start(tile, row), false);
        total = combine(total, combine(combine(quad[0], quad[1]), combine(quad[2], quad[3])));
    }
    return scan_lanes(total).total;
}

#if STAGE == chained|apply|alone
#arg carry: $STATE_TYPE
@group(0) @binding(auto) var<storage, read_write> output: array<vec4<u32>>;

fn store_quad(at: u32, a: State, b: State, c: State, d: State) {
#if OUTPUT_WORDS == 4
    output[at] = finish(a);
    output[at + 1u] = finish(b);
    output[at + 2u] = finish(c);
    output[at + 3u] = finish(d);
#elif OUTPUT_WORDS == 2
    output[at / 2u] = vec4(finish(a), finish(b));
    output[at / 2u + 1u] = vec4(finish(c), finish(d));
#else
    output[at / 4u] = vec4(finish(a), finish(b), finish(c), finish(d));
#endif
}

@compute @workgroup_size(WORKGROUP)
fn main(invocation: Invocation) {
    let tile = enter(invocation);
    var quads: array<array<State, 4>, ROWS>;
    if is_whole(tile) {
        #unroll
        for (var row = 0u; row < ROWS; row++) {
            quads[row] = lifted_quad(quad_start(tile, row), true);
        }
    } else {
        #unroll
        for (var row = 0u; row < ROWS; row++) {
            quads[row] = lifted_quad(quad_start(tile, row), false);
        }
    }

    // Scan within the group.
    var running = identity();
    #unroll
    for (var row = 0u; row < ROWS; row++) {
        let one = quads[row][0];
        let two = combine(one, quads[row][1]);
        let three = combine(two, quads[row][2]);
        let four = combine(three, quads[row][3]);
        let split = scan_lanes(four);
        let before = combine(running, split.before);
#if EXCLUSIVE
        quads[row] = array(before, combine(before, one), combine(before, two), combine(before, three));
#else
        quads[row] = array(combine(before, one), combine(before, two), combine(before, three), combine(before, four));
#endif
        running = combine(running, split.total);
    }

    let groups = scan_groups(running);
    let prefix = combine(args.carry, combine(tile_prefix(tile, groups.total), groups.before));
    #unroll
    for (var row = 0u; row < ROWS; row++) {
        let at = quad_start(tile, row);
        let quad = quads[row];
        if at < item_count() {
            store_quad(at, combine(prefix, quad[0]), combine(prefix, quad[1]), combine(prefix, quad[2]), combine(prefix, quad[3]));
        }
    }
    flush_tally(thread);
}
#endif
