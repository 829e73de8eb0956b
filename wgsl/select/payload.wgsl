// For loops over the words of a payload: the bytes of an item that a kernel copies without judging them.
#include load/items

#arg payload_words: u32

// PAYLOAD_WORDS, but hidden from the compiler where it is large. Unrolling loops over it would take seconds.
fn payload_length() -> u32 {
    return select(PAYLOAD_WORDS, args.payload_words, PAYLOAD_WORDS > 2u);
}
