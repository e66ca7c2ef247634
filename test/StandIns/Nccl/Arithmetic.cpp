//===- Arithmetic.cpp - How NCCL reduces ----------------------------------===//

#include "StandIns/Nccl/Arithmetic.h"

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>

namespace shardc::standin::nccl {

size_t getElementBytes(ncclDataType_t type) {
  static constexpr size_t kBytes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
  return kBytes[type];
}

template <std::integral T>
static T apply(ncclRedOp_t op, T lhs, T rhs) {
  switch (op) {
  case ncclMax:
    return std::max(lhs, rhs);
  case ncclMin:
    return std::min(lhs, rhs);
  case ncclProd:
    return T(uint64_t(lhs) * uint64_t(rhs));
  default:
    return T(uint64_t(lhs) + uint64_t(rhs));
  }
}

template <typename T>
static T apply(ncclRedOp_t op, T lhs, T rhs) {
  using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;
  switch (op) {
  case ncclMax:
    return T(std::fmax(Wide(lhs), Wide(rhs)));
  case ncclMin:
    return T(std::fmin(Wide(lhs), Wide(rhs)));
  case ncclProd:
    return T(Wide(lhs) * Wide(rhs));
  default:
    return T(Wide(lhs) + Wide(rhs));
  }
}

template <typename T>
static void reduceAs(const Signature &signature, size_t rank,
                     std::span<const Payload> parts, std::byte *result) {
  size_t size = parts.size();
  bool isAverage = signature.op == ncclAvg;
  for (size_t i = 0; i < signature.count; ++i) {
    size_t owner = signature.function == Function::ReduceScatter
                       ? rank
                       : i * size / signature.count;
    auto load = [&](size_t hop) {
      const Payload &part = parts[(owner + 1 + hop) % size];
      T value = reinterpret_cast<const T *>(part.data())[i];
      if constexpr (!std::integral<T>)
        if (isAverage)
          return apply(ncclProd, value, T(1.0 / size));
      return value;
    };
    T total = load(0);
    for (size_t hop = 1; hop < size; ++hop)
      total = apply(signature.op, total, load(hop));
    if constexpr (std::integral<T>)
      if (isAverage)
        total /= T(size);
    reinterpret_cast<T *>(result)[i] = total;
  }
}

void reduce(const Signature &signature, int rank,
            std::span<const Payload> parts, std::byte *result) {
  // Indexed by `ncclDataType_t`.
  static constexpr decltype(&reduceAs<float>) kFunctions[] = {
      reduceAs<int8_t>,       reduceAs<uint8_t>, reduceAs<int32_t>,
      reduceAs<uint32_t>,     reduceAs<int64_t>, reduceAs<uint64_t>,
      reduceAs<__half>,       reduceAs<float>,   reduceAs<double>,
      reduceAs<__nv_bfloat16>};
  kFunctions[signature.type](signature, rank, parts, result);
}

} // namespace shardc::standin::nccl
