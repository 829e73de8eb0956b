// Times CUB on the benchmark's own data.
// Compile with -DGPUCLI_ITEM=TYPE, and with -DGPUCLI_TOTAL=TYPE for sums, as gpucli widens them.
// Usage: cub_peer FILE OFFSET COUNT MIDDLE LOW HIGH, for COUNT items at OFFSET. Compaction keeps those below MIDDLE,
// and the histogram has 256 bins from LOW to HIGH.
// Prints a line for each way to do a primitive: its name, the median in milliseconds, and a value to check.
#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cub/cub.cuh>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <string>
#include <thrust/iterator/transform_iterator.h>
#include <type_traits>
#include <vector>

using Item = GPUCLI_ITEM;
using Total = GPUCLI_TOTAL;

#define CHECK(call)                                                         \
  if (cudaError_t error = (call)) {                                         \
    fprintf(stderr, "line %d: %s\n", __LINE__, cudaGetErrorString(error));  \
    exit(1);                                                                \
  }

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

template <class T> T *allocate(size_t count) {
  T *memory;
  CHECK(cudaMalloc(&memory, count * sizeof(T)));
  return memory;
}

template <class Answer, class Call> void measure(const char *name, const Answer *answer, Call call) {
  size_t size = 0;
  CHECK(call(nullptr, size));
  char *scratch = allocate<char>(size);
  // Warm up by time: an idle GPU is slow to reach its full clock.
  auto until = std::chrono::steady_clock::now() + std::chrono::milliseconds(std::string(name) == "argmin" ? 1000 : 50);
  while (std::chrono::steady_clock::now() < until) {
    CHECK(call(scratch, size));
    CHECK(cudaDeviceSynchronize());
  }
  cudaEvent_t begin, end;
  CHECK(cudaEventCreate(&begin));
  CHECK(cudaEventCreate(&end));
  std::vector<float> times(11);
  for (float &time : times) {
    CHECK(cudaEventRecord(begin));
    CHECK(call(scratch, size));
    CHECK(cudaEventRecord(end));
    CHECK(cudaEventSynchronize(end));
    CHECK(cudaEventElapsedTime(&time, begin, end));
  }
  std::sort(times.begin(), times.end());
  Answer value;
  CHECK(cudaMemcpy(&value, answer, sizeof value, cudaMemcpyDeviceToHost));
  printf("%s %.4f ", name, times[times.size() / 2]);
  if constexpr (std::is_unsigned_v<Answer>) printf("%llu\n", (unsigned long long)value);
  else if constexpr (std::is_integral_v<Answer>) printf("%lld\n", (long long)value);
  else printf("%#.17g\n", double(value));
  CHECK(cudaFree(scratch));
}

// Integer levels are exact, but CUB divides for each item. Float levels are quicker, and misplace a few at the edges.
template <class T> void measure_histograms(T *in, int n, double low, double high) {
  unsigned *counts = allocate<unsigned>(256);
  auto with = [&](auto items, auto first, auto last) {
    measure("histogram", counts + 128, [&](void *t, size_t &s) {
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
  std::vector<Item> host(n);
  FILE *file = fopen(arguments[1], "rb");
  if (!file || fseek(file, atol(arguments[2]), SEEK_SET)) return 2;
  if (fread(host.data(), sizeof(Item), n, file) != size_t(n)) return 2;
  Item *in = allocate<Item>(n), *out = allocate<Item>(n);
  Total *sums = allocate<Total>(n);
  int *count = allocate<int>(1), *lengths = allocate<int>(n);
  long long *index = allocate<long long>(1);
  Below below{Item(atof(arguments[4]))};
  CHECK(cudaMemcpy(in, host.data(), sizeof(Item) * n, cudaMemcpyHostToDevice));

  using namespace cub;
  measure("argmin", index, [&](void *t, size_t &s) { return DeviceReduce::ArgMin(t, s, in, out, index, n); });
  measure("sum", sums, [&](void *t, size_t &s) {
    return DeviceReduce::TransformReduce(t, s, in, sums, n, cuda::std::plus<Total>(), Widen(), Total(0));
  });
  measure("scan", sums + n - 1, [&](void *t, size_t &s) { return DeviceScan::InclusiveSum(t, s, widened(in), sums, n); });
  measure("compact", count, [&](void *t, size_t &s) { return DeviceSelect::If(t, s, in, out, count, n, below); });
  measure_histograms(in, n, atof(arguments[5]), atof(arguments[6]));
  measure("rle", count, [&](void *t, size_t &s) { return DeviceRunLengthEncode::Encode(t, s, in, out, lengths, count, n); });
  measure("sort", out + n / 3, [&](void *t, size_t &s) { return DeviceRadixSort::SortKeys(t, s, in, out, n); });
}
