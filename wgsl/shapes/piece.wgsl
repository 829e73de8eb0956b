// The part of a line that one team takes: the positions from `start` up to `end`, `step` apart. There may be none. A
// position counts along the line, and an index through the buffer. The most positions that a piece has is its span.
struct Piece {
    line: u32,
    base: u32, // The index of the line's first element.
    pitch: u32, // From the index of one position to that of the next.
    start: u32,
    end: u32,
    step: u32,
    is_whole_line: bool,
}
