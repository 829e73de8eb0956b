// Sees a buffer as (outer, length, inner), and cuts each line along the middle axis into segments.
// A flat array is one line. Segments are numbered (outer, segment, inner), so one level's results
// have the form of the next level's input.
#include lib/items

#arg length: u32
#arg inner: u32
#arg segments: u32 // In each line.
#arg all_segments: u32

struct Segment {
    line: u32,
    base: u32, // The index of the line's first element.
    start: u32,
    end: u32,
}

fn segment_at(number: u32, span: u32) -> Segment {
    let column = number % args.inner;
    let outer = number / args.inner / args.segments;
    let start = number / args.inner % args.segments * span;
    let end = select(0u, min(start + span, min(args.length, item_count())), number < args.all_segments);
    return Segment(outer * args.inner + column, outer * args.length * args.inner + column, start, end);
}
