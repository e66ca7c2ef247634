//===- MemoryLayout.h - Places buffers in one allocation --------*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_MEMORYLAYOUT_H
#define SHARDC_LIB_RUNTIME_MEMORYLAYOUT_H

#include "Device.h"
#include "Error.h"

#include <map>

namespace shardc::runtime {

class MemoryLayout {
public:
  /// Returns the lowest aligned offset at which `bytes` are free.
  int64_t reserve(int64_t bytes) {
    // An empty buffer takes room too, so that its offset identifies it.
    bytes = (bytes / Device::kAlignment + 1) * Device::kAlignment;
    int64_t offset = 0;
    for (auto [begin, end] : taken) {
      if (begin - offset >= bytes)
        break;
      offset = end;
    }
    if (bytes > INT64_MAX - offset)
      fail(SHARDRT_ERROR_OUT_OF_MEMORY, "the program's memory overflows");
    totalBytes = std::max(totalBytes, taken[offset] = offset + bytes);
    return offset;
  }

  /// Lets later buffers use the place of the one at `offset`.
  void release(int64_t offset) { taken.erase(offset); }

  int64_t getTotalBytes() const { return totalBytes; }

private:
  /// From the start of each buffer to its end.
  std::map<int64_t, int64_t> taken;
  int64_t totalBytes = 0;
};

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_MEMORYLAYOUT_H
