// The groups among elements that are sorted by key. Only for `group_of` may any be empty.
@group(0) @binding(auto) var<storage, read> lasts: array<u32>; // The index of each group's last element.

fn group_start(group: u32) -> u32 {
    return select(lasts[max(group, 1u) - 1u] + 1u, 0u, group == 0u);
}

fn group_of(index: u32, group_count: u32) -> u32 {
    var low = 0u;
    var high = group_count - 1u;
    while low < high {
        let middle = (low + high) / 2u;
        let has_ended = lasts[middle] + 1u <= index; // Empty groups at the start have -1.
        low = select(low, middle + 1u, has_ended);
        high = select(middle, high, has_ended);
    }
    return low;
}
