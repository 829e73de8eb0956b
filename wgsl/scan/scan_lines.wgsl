// One level of a scan along any axis, or within segments. Each team walks one piece in order, so the monoid need not commute, and floats
// repeat.
//
// A piece starts from its line's carry, and then from its entry in `prefixes`, which the level above wrote. Those are
// not read where each line is one piece. `output` has the input's shape, but for any appended total.
#switch SPAN // Positions in a piece.
#switch ROWS // Loads in flight. A row has an element for each lane.
#switch EXCLUSIVE
#switch SHAPE: lines|segments
#switch APPENDS // Each output line has one more item: its total.
#include shapes/$SHAPE
#include monoids/elements
#include monoids/carry
#include scan/lane_scan

@group(0) @binding(auto) var<storage, read> prefixes: array<State>;
@group(0) @binding(auto) var<storage, read_write> output: array<Output>;

var<private> held: array<State, ROWS>;

#if SUBGROUPS
// Memory wants neighbouring lanes to touch neighbours, but a scan is cheapest when a lane has neighbours to itself.
// So elements change hands here. A gap after every 32 keeps both patterns free of bank conflicts.
var<workgroup> board: array<State, WORKGROUP * ROWS * 33u / 32u + 1u>;

fn slot_of(place: u32) -> u32 {
    let slot = team * lanes * ROWS + place;
    return slot + slot / 32u;
}

// With `to_runs`, from rows to a run of neighbours for each lane. Otherwise back again.
fn exchange(to_runs: bool) {
    #unroll
    for (var k = 0u; k < ROWS; k++) {
        board[slot_of(select(lane * ROWS + k, k * lanes + lane, to_runs))] = held[k];
    }
    subgroupBarrier();
    #unroll
    for (var k = 0u; k < ROWS; k++) {
        held[k] = board[slot_of(select(k * lanes + lane, lane * ROWS + k, to_runs))];
    }
}
#else
fn exchange(to_runs: bool) {}
#endif

fn scan_piece(number: u32) {
    let piece = piece_at(number, SPAN);
    var prefix = identity();
    if !piece.is_whole_line {
        prefix = prefixes[number];
    }
    prefix = after_carry(piece.line, prefix);
#if APPENDS
    let base = piece.base + appended_before(piece, number);
#else
    let base = piece.base;
#endif
    // Larger totals join last, so that float sums do not lose small items to them.
    var earlier_rows = identity();
    for (var first = piece.start + lane; first - lane < piece.end; first += ROWS * lanes) {
        #unroll
        for (var row = 0u; row < ROWS; row++) {
            let at = first + row * lanes;
            held[row] = element(piece.base + min(at, piece.end - 1u) * piece.pitch, at, at < piece.end);
        }
        exchange(true);
        var running = identity();
        #unroll
        for (var k = 0u; k < ROWS; k++) {
            let through = combine(running, held[k]);
#if EXCLUSIVE
            held[k] = running;
#else
            held[k] = through;
#endif
            running = through;
        }
        let split = scan_lanes(running);
        let before = combine(earlier_rows, split.before);
        #unroll
        for (var k = 0u; k < ROWS; k++) {
            held[k] = combine(prefix, combine(before, held[k]));
        }
        exchange(false);
        #unroll
        for (var row = 0u; row < ROWS; row++) {
            let at = first + row * lanes;
            if at < piece.end {
                output[base + at * piece.pitch] = finish(held[row]);
            }
        }
        earlier_rows = combine(earlier_rows, split.total);
    }
#if APPENDS
    if ends_line(piece, number) && lane == 0u {
        output[base + piece.end * piece.pitch] = finish(combine(prefix, earlier_rows));
    }
#endif
}

@compute @workgroup_size(WORKGROUP)
fn main(invocation: Invocation) {
    // There is a piece for each of the smallest teams. Larger ones take several.
    const PIECES = WORKGROUP / MIN_LANES;
    let first = enter(invocation) * PIECES;
    for (var number = first + team; number < min(first + PIECES, args.all_pieces); number += WORKGROUP / lanes) {
        scan_piece(number);
    }
    flush_tally(thread, 0u);
}
