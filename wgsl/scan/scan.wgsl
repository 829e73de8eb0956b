// Scans a flat array by tiles, after any carry. Each team takes ROWS rows of one quad a lane, so that neighbouring
// lanes touch neighbouring memory.
//
// It writes whole quads, so `output` may get up to three results past the count. `grand_total` leaves out the carry,
// and is the identity for no elements. A State must be a u32 or a vector of them. Elements combine in their order,
// except in the `totals` and `chained` stages, so the monoid must commute.
#switch ROWS
#include monoids/elements
#include scan/tile_prefix

const TILE = WORKGROUP * ROWS * 4u;

fn quad_start(tile: u32, row: u32) -> u32 {
    return tile * TILE + 4u * ((team * ROWS + row) * lanes + lane);
}

// The running totals of the four elements from `at`. In a whole tile, none needs a test.
fn scanned_quad(at: u32, is_whole: bool) -> array<State, 4> {
    let present = (at + vec4(0u, 1u, 2u, 3u) < vec4(item_count())) | vec4(is_whole);
    let first = select(0u, at, present.x);
    var through: array<State, 4>;
#if FROM_STATES
    #unroll
    for (var k = 0u; k < 4u; k++) {
        through[k] = element(first + k, 0u, present[k]);
    }
#else
    let quad = load_quad(first);
    #unroll
    for (var k = 0u; k < 4u; k++) {
        through[k] = lift_if(quad[k], 0u, present[k]);
    }
#endif
    through[1] = combine(through[0], through[1]);
    through[2] = combine(through[1], through[2]);
    through[3] = combine(through[2], through[3]);
    return through;
}

fn team_total(tile: u32) -> State {
    var total = identity();
    for (var row = 0u; row < ROWS; row++) {
        total = combine(total, scanned_quad(quad_start(tile, row), false)[3]);
    }
    return scan_lanes(total).total;
}

#if STAGE != totals
#switch EXCLUSIVE
#switch OUTPUT_WORDS: 1|2|4
#include monoids/carry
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
    let tile = enter_tile(invocation);
    var quads: array<array<State, 4>, ROWS>;
    if (tile + 1u) * TILE <= item_count() {
        #unroll
        for (var row = 0u; row < ROWS; row++) {
            quads[row] = scanned_quad(quad_start(tile, row), true);
        }
    } else {
        #unroll
        for (var row = 0u; row < ROWS; row++) {
            quads[row] = scanned_quad(quad_start(tile, row), false);
        }
    }

    // Scan within the team.
    var running = identity();
    #unroll
    for (var row = 0u; row < ROWS; row++) {
        let quad = quads[row];
        let split = scan_lanes(quad[3]);
        let before = combine(running, split.before);
#if EXCLUSIVE
        quads[row][0] = before;
        #unroll
        for (var k = 1u; k < 4u; k++) {
            quads[row][k] = combine(before, quad[k - 1u]);
        }
#else
        #unroll
        for (var k = 0u; k < 4u; k++) {
            quads[row][k] = combine(before, quad[k]);
        }
#endif
        running = combine(running, split.total);
    }

    let teams = scan_teams(running);
    let prefix = after_carry(0u, combine(tile_prefix(tile, teams.total), teams.before));
    #unroll
    for (var row = 0u; row < ROWS; row++) {
        let at = quad_start(tile, row);
        let quad = quads[row];
        if at < item_count() {
            store_quad(at, combine(prefix, quad[0]), combine(prefix, quad[1]), combine(prefix, quad[2]), combine(prefix, quad[3]));
        }
    }
    flush_tally(thread, 0u);
}
#endif
