// What the programs that time CUB share.
#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cub/cub.cuh>
#include <type_traits>
#include <vector>

#define CHECK(call)                                                         \
  if (cudaError_t error = (call)) {                                         \
    fprintf(stderr, "line %d: %s\n", __LINE__, cudaGetErrorString(error));  \
    exit(1);                                                                \
  }

template <class T> T *allocate(size_t count) {
  T *memory;
  CHECK(cudaMalloc(&memory, count * sizeof(T)));
  return memory;
}

template <class T> T *upload(const char *path, long offset, size_t count) {
  std::vector<T> host(count);
  FILE *file = fopen(path, "rb");
  if (!file || fseek(file, offset, SEEK_SET) || fread(host.data(), sizeof(T), count, file) != count) exit(2);
  T *memory = allocate<T>(count);
  CHECK(cudaMemcpy(memory, host.data(), sizeof(T) * count, cudaMemcpyHostToDevice));
  return memory;
}

// Prints the name, the median in milliseconds, and the answer.
template <class Answer, class Call> void measure(const char *name, const Answer *answer, int warmup_ms, Call call) {
  size_t size = 0;
  CHECK(call(nullptr, size));
  char *scratch = allocate<char>(size);
  // Warm up by time: an idle GPU is slow to reach its full clock.
  auto until = std::chrono::steady_clock::now() + std::chrono::milliseconds(warmup_ms);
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
