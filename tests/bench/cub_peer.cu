// Times CUB on the benchmark's own data. Usage: cub_peer FILE OFFSET COUNT, for COUNT u32 at OFFSET.
// Prints a line for each primitive: its name, the median in milliseconds, and a value to check.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cub/cub.cuh>
#include <vector>

#define CHECK(call)                                                         \
  if (cudaError_t error = (call)) {                                         \
    fprintf(stderr, "line %d: %s\n", __LINE__, cudaGetErrorString(error));  \
    exit(1);                                                                \
  }

struct LowerHalf {
  __device__ bool operator()(unsigned item) const { return item < 0x80000000u; }
};

template <class T> T *allocate(size_t count) {
  T *memory;
  CHECK(cudaMalloc(&memory, count * sizeof(T)));
  return memory;
}

template <class Call> void measure(const char *name, const unsigned *answer, Call call) {
  size_t size = 0;
  CHECK(call(nullptr, size));
  char *scratch = allocate<char>(size);
  // Warm up by time: an idle GPU is slow to reach its full clock.
  static int warmup_ms = 1000;
  auto until = std::chrono::steady_clock::now() + std::chrono::milliseconds(warmup_ms);
  warmup_ms = 200;
  while (std::chrono::steady_clock::now() < until) {
    CHECK(call(scratch, size));
    CHECK(cudaDeviceSynchronize());
  }
  cudaEvent_t begin, end;
  CHECK(cudaEventCreate(&begin));
  CHECK(cudaEventCreate(&end));
  std::vector<float> times(31);
  for (float &time : times) {
    CHECK(cudaEventRecord(begin));
    CHECK(call(scratch, size));
    CHECK(cudaEventRecord(end));
    CHECK(cudaEventSynchronize(end));
    CHECK(cudaEventElapsedTime(&time, begin, end));
  }
  std::sort(times.begin(), times.end());
  unsigned value;
  CHECK(cudaMemcpy(&value, answer, sizeof value, cudaMemcpyDeviceToHost));
  printf("%s %.4f %u\n", name, times[times.size() / 2], value);
  CHECK(cudaFree(scratch));
}

int main(int, char **arguments) {
  int n = atoi(arguments[3]);
  std::vector<unsigned> host(n);
  FILE *file = fopen(arguments[1], "rb");
  if (!file || fseek(file, atol(arguments[2]), SEEK_SET) || fread(host.data(), 4, n, file) != size_t(n)) return 2;
  unsigned *in = allocate<unsigned>(n), *out = allocate<unsigned>(n), *small = allocate<unsigned>(256);
  unsigned *values = allocate<unsigned>(n), *moved = allocate<unsigned>(n);
  long long *index = allocate<long long>(1);
  CHECK(cudaMemcpy(in, host.data(), 4ull * n, cudaMemcpyHostToDevice));
  for (int i = 0; i < n; i++) host[i] = i;
  CHECK(cudaMemcpy(values, host.data(), 4ull * n, cudaMemcpyHostToDevice));

  using namespace cub;
  measure("argmin", (unsigned *)index, [&](void *t, size_t &s) { return DeviceReduce::ArgMin(t, s, in, small, index, n); });
  measure("sum", small, [&](void *t, size_t &s) { return DeviceReduce::Sum(t, s, in, small, n); });
  measure("scan", out + n - 1, [&](void *t, size_t &s) { return DeviceScan::InclusiveSum(t, s, in, out, n); });
  measure("compact", small, [&](void *t, size_t &s) { return DeviceSelect::If(t, s, in, out, small, n, LowerHalf()); });
  measure("histogram", small, [&](void *t, size_t &s) {
    return DeviceHistogram::HistogramEven(t, s, in, small, 257, 0ll, 1ll << 32, n);
  });
  measure("rle", small, [&](void *t, size_t &s) { return DeviceRunLengthEncode::Encode(t, s, in, out, moved, small, n); });
  measure("sort", out + n / 2, [&](void *t, size_t &s) { return DeviceRadixSort::SortKeys(t, s, in, out, n); });
  measure("pairs", moved + n / 2, [&](void *t, size_t &s) {
    return DeviceRadixSort::SortPairs(t, s, in, out, values, moved, n);
  });
}
