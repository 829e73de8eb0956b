// Times CUB on the benchmark's own data.
// Compile with -DGPUCLI_ITEM=TYPE, and with -DGPUCLI_TOTAL=TYPE for sums, as gpucli widens them.
// Usage: cub_peer FILE OFFSET COUNT MIDDLE LOW HIGH, for COUNT items at OFFSET. Compaction keeps those below MIDDLE,
// and the histogram has 256 bins from LOW to HIGH.
// Prints a line for each way to do a primitive: its name, the median in milliseconds, and a value to check.
#include "cub_timing.cuh"
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <thrust/iterator/transform_iterator.h>

using Item = GPUCLI_ITEM;
using Total = GPUCLI_TOTAL;

struct Below {
  Item limit;
  __device__ bool operator()(Item item) const { return item < limit; }
};

struct Widen {
  __host__ __device__ Total operator()(Item item) const { return Total(item); }
};

// A plain pointer where it can be one, since CUB then loads whole vectors.
template <class T> auto widened(T *items) {
  if constexpr (std::is_same_v<T, Total>) return items;
  else return thrust::make_transform_iterator(items, Widen());
}

// Integer levels are exact, but CUB divides for each item. Float levels are quicker, and misplace a few at the edges.
template <class T> void measure_histograms(T *in, int n, double low, double high) {
  unsigned *counts = allocate<unsigned>(256);
  auto with = [&](auto items, auto first, auto last) {
    measure("histogram", counts + 128, 50, [&](void *t, size_t &s) {
      return cub::DeviceHistogram::HistogramEven(t, s, items, counts, 257, first, last, n);
    });
  };
  if constexpr (std::is_integral_v<T>) {
    with(in, float(low), float(high));
    if constexpr (sizeof(T) < 4) with(in, int(low), int(high));
  } else {
    with(widened(in), Total(low), Total(high));
  }
}

int main(int, char **arguments) {
  int n = atoi(arguments[3]);
  Item *in = upload<Item>(arguments[1], atol(arguments[2]), n), *out = allocate<Item>(n);
  Total *sums = allocate<Total>(n);
  int *count = allocate<int>(1), *lengths = allocate<int>(n);
  long long *index = allocate<long long>(1);
  Below below{Item(atof(arguments[4]))};

  using namespace cub;
  measure("argmin", index, 1000, [&](void *t, size_t &s) { return DeviceReduce::ArgMin(t, s, in, out, index, n); });
  measure("sum", sums, 50, [&](void *t, size_t &s) {
    return DeviceReduce::TransformReduce(t, s, in, sums, n, cuda::std::plus<Total>(), Widen(), Total(0));
  });
  measure("scan", sums + n - 1, 50, [&](void *t, size_t &s) { return DeviceScan::InclusiveSum(t, s, widened(in), sums, n); });
  measure("compact", count, 50, [&](void *t, size_t &s) { return DeviceSelect::If(t, s, in, out, count, n, below); });
  measure_histograms(in, n, atof(arguments[5]), atof(arguments[6]));
  measure("rle", count, 50, [&](void *t, size_t &s) { return DeviceRunLengthEncode::Encode(t, s, in, out, lengths, count, n); });
  measure("sort", out + n / 3, 50, [&](void *t, size_t &s) { return DeviceRadixSort::SortKeys(t, s, in, out, n); });
}
