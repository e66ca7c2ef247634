//===- IntegerTiles.cpp - The innermost loops for quantized weights -------===//

#include "Devices/CPU/Tiles/IntegerKernels.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace shardc::runtime {

using Dots = PanelLanes::Integers;

namespace {
/// NEON, or SSE2.
struct BaselineIntegers {
  static constexpr int kRows = 2, kUnroll = 1;
  template <auto Function, typename... Arguments>
  static void call(Arguments... arguments) {
    Function(arguments...);
  }
  static void addProducts(Dots &dots, const Dots &weights, int32_t pair) {
#if defined(__x86_64__)
    auto parts = std::bit_cast<std::array<__m128i, 4>>(weights);
    for (__m128i &part : parts)
      part = _mm_madd_epi16(part, _mm_set1_epi32(pair));
    dots += std::bit_cast<Dots>(parts);
#else
    dots += (Dots(PanelLanes::Bits(weights) << 16) >> 16) * int16_t(pair) +
            (weights >> 16) * (pair >> 16);
#endif
  }
};

#if defined(__x86_64__)
struct Avx2Integers {
  static constexpr int kRows = 4, kUnroll = 16;
  template <auto Function, typename... Arguments>
  [[gnu::target("avx2,fma,f16c")]] static void call(Arguments... arguments) {
    Function(arguments...);
  }
  // Unoptimized, std::bit_cast is a call, which returns half of an AVX vector.
  [[gnu::target("avx2")]] static void
  addProducts(Dots &dots, const Dots &weights, int32_t pair) {
    auto parts = std::bit_cast<std::array<__m256i, 2>>(weights);
    for (__m256i &part : parts)
      part = _mm256_madd_epi16(part, _mm256_set1_epi32(pair));
    dots += __builtin_bit_cast(Dots, parts);
  }
};

struct Avx512Integers {
  static constexpr int kRows = 8, kUnroll = 16;
  template <auto Function, typename... Arguments>
  [[gnu::target("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]] static void
  call(Arguments... arguments) {
    Function(arguments...);
  }
  [[gnu::target("avx512f,avx512vnni")]] static void
  addProducts(Dots &dots, const Dots &weights, int32_t pair) {
    dots = Dots(_mm512_dpwssd_epi32(__m512i(dots), __m512i(weights),
                                    _mm512_set1_epi32(pair)));
  }
};
#endif
} // namespace

std::span<const IntegerKernels *const> getIntegerKernels() {
  static constexpr IntegerKernels baseline =
      IntegerKernelsFor<BaselineIntegers>::get("baseline");
#if defined(__x86_64__)
  static constexpr IntegerKernels avx2 =
      IntegerKernelsFor<Avx2Integers>::get("avx2");
  static constexpr IntegerKernels avx512 =
      IntegerKernelsFor<Avx512Integers>::get("avx512vnni");
  static constexpr const IntegerKernels *all[] = {&avx512, &avx2, &baseline};
  size_t count = getTileKernels().size();
  if (count == std::size(all) && !__builtin_cpu_supports("avx512vnni"))
    --count;
  return std::span(all).last(count);
#else
  static constexpr const IntegerKernels *all[] = {&baseline};
  return all;
#endif
}

} // namespace shardc::runtime
