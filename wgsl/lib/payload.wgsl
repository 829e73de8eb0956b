// Output records of WORDS words, which begin with PAYLOAD_SIZE bytes of an item.
#include lib/items

const PAYLOAD_WORDS = (PAYLOAD_SIZE + 3u) / 4u;

fn payload_word(raw: Raw, word: u32) -> u32 {
    return item_word(raw, PAYLOAD_OFFSET, PAYLOAD_SIZE, word);
}

#if WORDS == 2
@group(0) @binding(auto) var<storage, read_write> output: array<vec2<u32>>;

fn store_record(slot: u32, raw: Raw, suffix: Wide) {
    var words = suffix;
    if PAYLOAD_WORDS == 1u {
        words = vec2(payload_word(raw, 0u), suffix.x);
    } else if PAYLOAD_WORDS == 2u {
        words = vec2(payload_word(raw, 0u), payload_word(raw, 1u));
    }
    output[slot] = words;
}
#else
@group(0) @binding(auto) var<storage, read_write> output: array<u32>;

// The words after the payload, if any, come from `suffix`.
fn store_record(slot: u32, raw: Raw, suffix: Wide) {
    for (var word = 0u; word < PAYLOAD_WORDS; word++) {
        output[slot * WORDS + word] = payload_word(raw, word);
    }
    for (var word = PAYLOAD_WORDS; word < WORDS; word++) {
        output[slot * WORDS + word] = suffix[word - PAYLOAD_WORDS];
    }
}
#endif
