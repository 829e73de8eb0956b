// Sees a buffer as (outer, length, inner), and cuts each line along the middle axis into pieces.
// Pieces are numbered (outer, piece, inner), so one level's results have the form of the next level's input.
// If an earlier pass decided the `item_count`, there must be just one line, and it ends there.
#switch INTERLEAVED // A line's pieces take turns, so that neighbouring threads read neighbours however small `inner` is.
#include load/item_count
#include shapes/piece

#arg length: u32
#arg inner: u32
#arg pieces: u32 // In each line.
#arg all_pieces: u32
#arg is_last: u32 // Of the levels: each piece is a whole line.

// A piece holds at most `span` positions. Those numbered past the last are empty.
fn piece_at(number: u32, span: u32) -> Piece {
    let column = number % args.inner;
    let outer = number / args.inner / args.pieces;
    let place = number / args.inner % args.pieces;
    let length = select(0u, min(args.length, item_count()), number < args.all_pieces);
    let line = outer * args.inner + column;
    let base = outer * args.length * args.inner + column;
#if INTERLEAVED
    return Piece(line, base, args.inner, place, length, args.pieces, args.is_last != 0u);
#else
    return Piece(line, base, args.inner, place * span, min((place + 1u) * span, length), 1u, args.is_last != 0u);
#endif
}

// For a scan that gives each line one more item: how far those move the piece's line.
fn appended_before(piece: Piece, number: u32) -> u32 {
    return piece.line / args.inner * args.inner;
}

fn ends_line(piece: Piece, number: u32) -> bool {
    return piece.end == args.length;
}
