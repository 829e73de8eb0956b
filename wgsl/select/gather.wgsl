// Copies the payloads of items into records of whole words: in order, by a list of indices, or as np.take does. A
// record with room to spare ends with the item's 64-bit position in the file, which is `first_position` plus its index.
//
// Here `item_count` is the number of slots to fill, and not of items to pick from. A slot whose index is NO_POSITION is
// left as it was. Any other index must be that of an item.
#switch ORDER: same|listed|taken
#switch THREADS_PER_RECORD // One, or for a long record WORDS.
#include lib/workgroup
#include lib/position
#include select/records

#arg first_position: vec2<u32>

#if ORDER == taken
#include select/taken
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
