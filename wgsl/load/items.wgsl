// Reads items from the files' bytes as they lie. LOAD is written by expr/wgsl_load.py for the columns and
// types in hand, and declares:
//
//   Item                        what has been loaded of one position
//   load_item(index)            unless QUADS
//   load_quad(index)            if QUADS: the four items from a multiple of four. Those past the count are garbage.
//   matches(item)               whether it passes the conditions
//   value_0(item), value_1 ...  the bits of each value
//   payload_word(item, word)    if it has a payload, of PAYLOAD_WORDS words
//
// It builds on a file of load/ for each column C. That declares Raw_C, which is what an Item holds of the column,
// and load_raw_C(index) or load_raws_C(index), to serve load_item or load_quad.
#switch LOAD
#switch QUADS
#include load/item_count
#include lib/wide
#insert LOAD
