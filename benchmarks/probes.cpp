// The machine's limits.

#include <cstdint>

// The fastest way known here to read a working set again and again: four streams of whole vectors,
// and blocks in alternating order, so that each pass starts with what the cache still holds.
static float read_passes(const float* data, int64_t floats, int64_t passes) {
  using Vector = float __attribute__((vector_size(__BIGGEST_ALIGNMENT__), aligned(4)));
  constexpr int64_t kStreams = 4;
  constexpr int64_t kStreamVectors = 16384 / sizeof(Vector);
  const int64_t blocks = floats * sizeof(float) / (kStreams * kStreamVectors * sizeof(Vector));
  thread_local bool descending = false;
  Vector sums[2 * kStreams] = {};
  for (int64_t visit = 0; visit < passes * blocks; ++visit) {
    if (visit % blocks == 0) descending = !descending;
    const int64_t block = descending ? blocks - 1 - visit % blocks : visit % blocks;
    const Vector* first = reinterpret_cast<const Vector*>(data) + block * kStreams * kStreamVectors;
    for (int64_t i = 0; i < kStreamVectors; i += 2) {
#pragma GCC unroll 8
      for (int k = 0; k < 2 * kStreams; ++k) sums[k] += first[k / 2 * kStreamVectors + i + k % 2];
    }
  }
  for (int k = 1; k < 2 * kStreams; ++k) sums[0] += sums[k];
  return sums[0][0];
}

// Each thread reads a share of its own.
extern "C" float read_shares(const float* data, int64_t floats, int64_t passes, int threads) {
  const int64_t share = floats / threads / 16 * 16;  // Whole cache lines.
  float total = 0;
#pragma omp parallel for num_threads(threads) reduction(+ : total)
  for (int index = 0; index < threads; ++index) {
    total += read_passes(data + index * share, share, passes);
  }
  return total;
}

// Twelve independent chains of whole vectors, which keep two pipelines of latency 6 full.
extern "C" int multiply_add(int64_t count, int threads) {
  using Vector = float __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));
  constexpr int kChains = 12;
  const int64_t steps = count / threads / kChains / (sizeof(Vector) / sizeof(float));
  float total = 0;
#pragma omp parallel num_threads(threads) reduction(+ : total)
  {
    Vector sums[kChains];
    for (int k = 0; k < kChains; ++k) sums[k] = Vector{} + static_cast<float>(k + threads);
    for (int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 12
      for (int k = 0; k < kChains; ++k) sums[k] = sums[k] * 0.999F + 0.001F;
    }
    for (int k = 0; k < kChains; ++k) total += sums[k][0];
  }
  return static_cast<int>(total);
}
