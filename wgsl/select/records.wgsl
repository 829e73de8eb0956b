// Output records, which begin with an item's payload. Up to two words after that come from a `suffix`.
#switch WORDS // In a record.
#include select/payload

#if WORDS == 2
@group(0) @binding(auto) var<storage, read_write> output: array<vec2<u32>>;

fn store_record(slot: u32, item: Item, suffix: Wide) {
    var words = suffix;
    if PAYLOAD_WORDS == 1u {
        words = vec2(payload_word(item, 0u), suffix.x);
    } else if PAYLOAD_WORDS == 2u {
        words = vec2(payload_word(item, 0u), payload_word(item, 1u));
    }
    output[slot] = words;
}
#elif WORDS == 1
@group(0) @binding(auto) var<storage, read_write> output: array<u32>;

fn store_record(slot: u32, item: Item, suffix: Wide) {
    output[slot] = select(payload_word(item, 0u), suffix.x, PAYLOAD_WORDS == 0u);
}
#else
@group(0) @binding(auto) var<storage, read_write> output: array<u32>;

fn store_record(slot: u32, item: Item, suffix: Wide) {
    for (var word = 0u; word < payload_length(); word++) {
        output[slot * WORDS + word] = payload_word(item, word);
    }
    for (var word = PAYLOAD_WORDS; word < WORDS; word++) {
        output[slot * WORDS + word] = suffix[word - PAYLOAD_WORDS];
    }
}
#endif
