//===- Access.h - A warp's access to memory ---------------------*- C++ -*-===//

#ifndef SHARDC_TEST_STANDINS_PTX_ACCESS_H
#define SHARDC_TEST_STANDINS_PTX_ACCESS_H

#include "Kernel.h"

#include <bit>

namespace shardc::ptx {

/// Generic addresses within these windows are of the other spaces. The rest
/// are global.
inline constexpr int windowShift = 56;
constexpr uint64_t getWindow(Space space) {
  return space > Space::Global ? (0xF0 + uint64_t(space)) << windowShift : 0;
}

/// Each of `lanes` accesses `bytes` at its address. Data that goes with it has
/// those bytes for lane 0, then for lane 1 and so on.
struct Access {
  Lanes<uint64_t> addresses;
  LaneMask lanes;
  uint32_t bytes;
  /// The number in its block of the thread in lane 0.
  uint32_t firstThread;
  bool isStrong;
};

inline constexpr size_t maxAccessBytes = 16;

template <typename Body>
void forEachLane(LaneMask lanes, Body body) {
  for (; lanes; lanes &= lanes - 1)
    body(std::countr_zero(lanes));
}

/// Is quicker than `memcpy` for the sizes that a lane accesses.
inline void copyBytes(std::byte *to, const std::byte *from, size_t bytes) {
  switch (bytes) {
  case 2:
    return void(__builtin_memcpy(to, from, 2));
  case 4:
    return void(__builtin_memcpy(to, from, 4));
  case 8:
    return void(__builtin_memcpy(to, from, 8));
  case 16:
    return void(__builtin_memcpy(to, from, 16));
  default:
    __builtin_memcpy(to, from, bytes);
  }
}

} // namespace shardc::ptx

#endif // SHARDC_TEST_STANDINS_PTX_ACCESS_H
