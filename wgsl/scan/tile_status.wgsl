// States that tiles publish for later ones to read. A tile has STATUS_WORDS words, and may use several slots of them.
#switch STATUS_PARTS // Words in a slot.
#switch STATUS_WORDS
#include scan/status
#needs widen narrow

struct Status {
    flag: u32,
    value: State,
}

// A State is split over words that each carry the flag, as atomics are only 32 bits wide.
fn publish(tile: u32, slot: u32, flag: u32, value: State) {
    #unroll
    for (var part = 0u; part < STATUS_PARTS; part++) {
        let word = flag | (wide_right(widen(value), 30u * part).x & STATE_MASK);
        atomicStore(&statuses[tile * STATUS_WORDS + slot * STATUS_PARTS + part], word);
    }
}

fn status_of(tile: u32, slot: u32) -> Status {
    var bits = Wide(0u);
    var flag = FLAG_MASK;
    #unroll
    for (var part = 0u; part < STATUS_PARTS; part++) {
        let word = atomicLoad(&statuses[tile * STATUS_WORDS + slot * STATUS_PARTS + part]);
        flag &= word; // Parts caught in mid-update disagree, and read as NOT_READY.
        bits |= wide_left(Wide(word & STATE_MASK, 0u), 30u * part);
    }
    return Status(flag, narrow(bits));
}
