// The groups among elements that are sorted by key. None is empty.
@group(0) @binding(auto) var<storage, read> lasts: array<u32>; // The index of each group's last element.

fn group_start(group: u32) -> u32 {
    return select(lasts[max(group, 1u) - 1u] + 1u, 0u, group == 0u);
}
