//===- MemoryLayout.h - Places buffers in one allocation --------*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_MEMORYLAYOUT_H
#define SHARDC_LIB_RUNTIME_MEMORYLAYOUT_H

#include "Device.h"
#include "Error.h"

#include <utility>

namespace shardc::runtime {

class MemoryLayout {
public:
  /// Returns the aligned offset of another buffer.
  int64_t reserve(int64_t bytes) {
    // An empty buffer takes room too, so that its address is a valid one.
    bytes = (bytes / Device::kAlignment + 1) * Device::kAlignment;
    if (bytes > INT64_MAX - totalBytes)
      fail(SHARDRT_ERROR_OUT_OF_MEMORY, "the program's memory overflows");
    return std::exchange(totalBytes, totalBytes + bytes);
  }

  int64_t getTotalBytes() const { return totalBytes; }

private:
  int64_t totalBytes = 0;
};

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_MEMORYLAYOUT_H
