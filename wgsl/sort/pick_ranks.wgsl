// For each sorted group or line: copies its record, which holds a State of monoids/summary, and appends the two finite
// values between which each percentile lies, as 8 bytes each. If no value is finite, those mean nothing.
//
// The order must be rising, with NaN last. Then the State's count of -inf tells where the finite values start.
#switch OF: groups|lines|segments
#include lib/workgroup
#include load/items
#include load/value

#arg records_count: u32
#arg record_words: u32
#arg state_word: u32 // Where the State starts in a record.
#arg fraction_count: u32
@group(0) @binding(auto) var<storage, read> records: array<u32>;
@group(0) @binding(auto) var<storage, read> fractions: array<Wide>; // Each percentile over 100, times 2^63, rounded up.
@group(0) @binding(auto) var<storage, read_write> output: array<u32>;

#if OF == groups
#include group/group_bounds
#arg first_group: u32

fn ranked_index(record: u32, rank: u32) -> u32 {
    return group_start(args.first_group + record) + rank;
}
#else
@group(0) @binding(auto) var<storage, read> ranked: array<u32>; // For each line in turn, its items' indices in order.

#if OF == lines
#arg length: u32

fn ranked_index(record: u32, rank: u32) -> u32 {
    return ranked[record * args.length + rank];
}
#else
@group(0) @binding(auto) var<storage, read> bounds: array<u32>; // Where each line starts.

fn ranked_index(record: u32, rank: u32) -> u32 {
    return ranked[min(bounds[record] + rank, args.capacity - 1u)]; // An empty line may start at the end.
}
#endif
#endif

// floor(last * fraction / 2^63)
fn rank_at(last: u32, fraction: Wide) -> u32 {
    let upper = wide_add(whole_product(last, fraction.y), Wide(high_product(last, fraction.x), 0u));
    return wide_right(upper, 31u).x;
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let record = workgroup_number(id) * WORKGROUP + thread;
    if record >= args.records_count {
        return;
    }
    let source = record * args.record_words;
    var at = record * (args.record_words + 4u * args.fraction_count);
    for (var word = 0u; word < args.record_words; word++) {
        output[at] = records[source + word];
        at++;
    }
    let finite = records[source + args.state_word];
    let below = select(records[source + args.state_word + 2u], 0u, finite == 0u);
    let last = max(finite, 1u) - 1u;
    for (var number = 0u; number < 2u * args.fraction_count; number++) {
        let rank = min(rank_at(last, fractions[number / 2u]) + number % 2u, last);
        let bits = to_wide_$VALUE(value_0(load_item(ranked_index(record, below + rank))));
        output[at] = bits.x;
        output[at + 1u] = bits.y;
        at += 2u;
    }
}
