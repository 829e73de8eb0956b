// Times CUB's segmented sum of f32 items.
// Usage: cub_segments ITEMS COUNT OFFSETS SEGMENTS. Both files are .npy with headers of 128 bytes; offsets are i32.
// Prints the median in milliseconds, and the sum of the last segment.
#include "cub_timing.cuh"

int main(int, char **arguments) {
  int count = atoi(arguments[2]), segments = atoi(arguments[4]);
  float *in = upload<float>(arguments[1], 128, count), *sums = allocate<float>(segments);
  int *offsets = upload<int>(arguments[3], 128, segments + 1);
  measure("segments", sums + segments - 1, 1000, [&](void *t, size_t &s) {
    return cub::DeviceSegmentedReduce::Sum(t, s, in, sums, segments, offsets, offsets + 1);
  });
}
