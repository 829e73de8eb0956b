// Level 0 of a reduction across lines that lie side by side. Each thread folds the same piece of four
// neighbouring lines, so that it loads whole quads. `inner` must be a multiple of four.
// Pieces are cut and stored as in reduce.wgsl, and each is folded in its order. It never calls `begin_line`.
#switch SPAN // Positions in a piece.
#include lib/workgroup
#include shapes/lines
#include reduce/folded

fn quad_at(piece: Piece, position: u32) -> array<Item, 4> {
    return load_quad(piece.base + position * piece.pitch);
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let number = 4u * (workgroup_number(id) * WORKGROUP + thread);
    let piece = piece_at(number, SPAN);
    let step = piece.step;
    var folded: array<State, 4>;
    #unroll
    for (var k = 0u; k < 4u; k++) {
        folded[k] = identity();
    }
    var at = piece.start;
    for (; at + 3u * step < piece.end; at += 4u * step) {
        let a = quad_at(piece, at);
        let b = quad_at(piece, at + step);
        let c = quad_at(piece, at + 2u * step);
        let d = quad_at(piece, at + 3u * step);
        #unroll
        for (var k = 0u; k < 4u; k++) {
            folded[k] = combine(folded[k], combine(
                combine(lift_if(a[k], at, true), lift_if(b[k], at + step, true)),
                combine(lift_if(c[k], at + 2u * step, true), lift_if(d[k], at + 3u * step, true)),
            ));
        }
    }
    for (; at < piece.end; at += step) {
        let quad = quad_at(piece, at);
        #unroll
        for (var k = 0u; k < 4u; k++) {
            folded[k] = combine(folded[k], lift_if(quad[k], at, true));
        }
    }
    if number < args.all_pieces {
        #unroll
        for (var k = 0u; k < 4u; k++) {
            store_folded(number + k, piece.line + k, piece.is_whole_line, folded[k]);
        }
    }
    flush_tally(thread, 0u);
}
