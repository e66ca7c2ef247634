//===- limits.cpp - What one core can compute, and read -------------------===//
//
// limits.py compiles this for the processor at hand.
//
//===----------------------------------------------------------------------===//

#include <cstdint>

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
using Vector [[gnu::vector_size(kLanes * sizeof(float))]] = float;

template <int Count>
static float addUp(const Vector (&vectors)[Count]) {
  float total = 0;
  for (Vector vector : vectors)
    for (int lane = 0; lane < kLanes; ++lane)
      total += vector[lane];
  return total;
}

/// Does `flops` in multiply-adds, with enough chains to hide their latency.
extern "C" float multiplyAndAdd(int64_t flops, float factor) {
  constexpr int kChains = kLanes == 8 ? 12 : 24;
  Vector chains[kChains];
  for (int chain = 0; chain < kChains; ++chain)
    chains[chain] = Vector{} + factor * float(chain);
  for (int64_t step = flops / kChains / kLanes / 2; step > 0; --step)
#pragma GCC unroll 24
    for (Vector &chain : chains)
      chain = chain * factor + factor;
  return addUp(chains);
}

/// Reads four streams, which a core does faster than one.
extern "C" float readAll(const Vector *data, int64_t bytes) {
  constexpr int kStreams = 4;
  int64_t length = bytes / int64_t(sizeof(Vector)) / kStreams;
  Vector sums[kStreams] = {};
  for (int64_t index = 0; index < length; ++index)
#pragma GCC unroll 4
    for (int stream = 0; stream < kStreams; ++stream)
      sums[stream] += data[stream * length + index];
  return addUp(sums);
}
