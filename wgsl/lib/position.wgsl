// Stands for no item. No chunk is that long.
const NO_POSITION = 0xffffffffu;
