// One level of a scan along any axis. Each team walks one piece in order, from a prefix that the level
// above supplies, so the operator need not commute.
#switch SPAN // Positions in a piece.
#switch ROWS // Loads in flight. A row has an element for each lane.
#switch EXCLUSIVE
#include lib/lines
#include lib/elements
#include lib/carry
#include lib/lane_scan

#arg appended: u32 // 1 gives each output line one more item: its total.
@group(0) @binding(auto) var<storage, read> prefixes: array<State>;
@group(0) @binding(auto) var<storage, read_write> output: array<Output>;

fn scan_piece(number: u32) {
    let piece = piece_at(number, SPAN);
    var prefix = identity();
    if !piece.is_whole_line {
        prefix = prefixes[number];
    }
    prefix = after_carry(piece.line, prefix);
    let base = piece.base + piece.line / args.inner * args.appended * args.inner;
    // Larger totals join last, so that float sums do not lose small items to them.
    var earlier_rows = identity();
    for (var first = piece.start + lane; first - lane < piece.end; first += ROWS * lanes) {
        var rows: array<State, ROWS>;
        #unroll
        for (var row = 0u; row < ROWS; row++) {
            let at = first + row * lanes;
            rows[row] = element(piece.base + min(at, piece.end - 1u) * piece.pitch, at, at < piece.end);
        }
        var running = identity();
        #unroll
        for (var row = 0u; row < ROWS; row++) {
            let at = first + row * lanes;
            let split = scan_lanes(rows[row]);
#if EXCLUSIVE
            let own = combine(running, split.before);
#else
            let own = combine(running, split.through);
#endif
            if at < piece.end {
                output[base + at * piece.pitch] = finish(combine(prefix, combine(earlier_rows, own)));
            }
            running = combine(running, split.total);
        }
        earlier_rows = combine(earlier_rows, running);
    }
    if args.appended != 0u && piece.end == args.length && lane == 0u {
        output[base + args.length * piece.pitch] = finish(combine(prefix, earlier_rows));
    }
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
