// The word that a tile publishes in a chained pass: a flag over 30 bits of payload.
// The words are cleared before each run.
const NOT_READY = 0u;
const AGGREGATE = 0x40000000u; // The payload is this tile's own total.
const PREFIX = 0x80000000u; // The payload includes every earlier tile.
const FLAGS = 0xc0000000u;
const PAYLOAD = 0x3fffffffu;
