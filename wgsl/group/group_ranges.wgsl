// Folds any range of elements that are sorted by key, in their order and in a time that grows with its logarithm.
// So a group of any size is one thread's work.
//
// Level 0 is the elements: items, or the entries of earlier groups. A node of the level above is the total of 16
// neighbours, whatever their keys. A range is covered by the largest nodes that lie wholly within it, so nothing is
// ever subtracted, and a group's rounding errors come from its own items alone.
#switch KEY_MEMBERS // An order key for each of the keys.
#switch STATE_ALIGNMENT
#include lib/wide
#include monoids/monoid

struct Key { $KEY_MEMBERS }

// It must be laid out as `entry_dtype` in passes/groups.py says.
struct Entry {
    count: Wide,
    key: Key, // Nodes have none.
    @align(STATE_ALIGNMENT) state: State,
}

#arg elements: u32
@group(0) @binding(auto) var<storage, read_write> nodes: array<Entry>;

#if FROM_STATES
@group(0) @binding(auto) var<storage, read> entries: array<Entry>;
@group(0) @binding(auto) var<storage, read> order: array<u32>; // The indices of the entries, sorted by key.

fn element(index: u32) -> Entry {
    return entries[order[index]];
}
#else
#switch KEY_PARTS // Of `item`. Among its values, the monoid's own come first.
#include load/items

fn element(index: u32) -> Entry {
    let item = load_item(index);
    return Entry(Wide(1u, 0u), Key($KEY_PARTS), lift(item, index));
}
#endif

fn no_entry() -> Entry {
    var entry: Entry;
    entry.state = identity();
    return entry;
}

fn combined_entries(a: Entry, b: Entry) -> Entry {
    return Entry(wide_add(a.count, b.count), a.key, combine(a.state, b.state));
}

// Where a level from 1 up starts in `nodes`. This is a geometric series, rounded so that no levels overlap.
fn first_node(level: u32) -> u32 {
    return (args.elements - (args.elements >> (4u * (level - 1u)))) / 15u;
}

fn fold_neighbours(level: u32, start: u32, end: u32) -> Entry {
    var total = no_entry();
    for (var at = start; at < end; at++) {
        var next: Entry;
        if level == 0u {
            next = element(at);
        } else {
            next = nodes[first_node(level) + at];
        }
        total = combined_entries(total, next);
    }
    return total;
}

// The elements from `start` up to `end`, which may be none. The result has no key.
fn fold_range(start: u32, end: u32) -> Entry {
    var total = no_entry();
    var at = start;
    while at < end {
        let level = min(countTrailingZeros(at), firstLeadingBit(end - at)) / 4u;
        let first = at >> (4u * level);
        let stop = min(end >> (4u * level), (first | 15u) + 1u);
        total = combined_entries(total, fold_neighbours(level, first, stop));
        at = stop << (4u * level);
    }
    return total;
}
