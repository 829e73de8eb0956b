// Copies items, or one field of each, into records of whole words: in order, by a list of positions, or as np.take does.
// A record with room to spare ends with the item's 64-bit position in the file. A long record gets a thread for each word.
#switch ORDER: same|listed|taken
#switch THREADS_PER_RECORD
#include lib/workgroup
#include lib/position
#include lib/records

#arg first_position: vec2<u32>

#if ORDER == taken
#include lib/taken
#elif ORDER == listed
@group(0) @binding(auto) var<storage, read> positions: array<u32>;

fn index_for(slot: u32) -> u32 {
    return positions[slot];
}
#else
fn index_for(slot: u32) -> u32 {
    return slot;
}
#endif

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let number = workgroup_number(id) * WORKGROUP + thread;
    let slot = number / THREADS_PER_RECORD;
    if slot >= item_count() {
        return;
    }
    let index = index_for(slot);
    if index == NO_POSITION {
        return;
    }
    let position = wide_add(args.first_position, Wide(index, 0u));
#if THREADS_PER_RECORD == 1
    store_record(slot, load_item(index), position);
#else
    let word = number % WORDS;
    if word < PAYLOAD_WORDS {
        output[number] = payload_word(load_item(index), word);
    } else {
        output[number] = position[word - PAYLOAD_WORDS];
    }
#endif
}
