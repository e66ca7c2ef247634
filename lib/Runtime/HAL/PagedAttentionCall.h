//===- PagedAttentionCall.h - Attention over a paged KV cache ---*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_HAL_PAGEDATTENTIONCALL_H
#define SHARDC_LIB_RUNTIME_HAL_PAGEDATTENTIONCALL_H

#include "shardrt/shardrt.h"

#include <cstddef>
#include <cstdint>

namespace shardc::runtime {

/// The longest vector of a head.
inline constexpr int64_t kMaxPagedDepth = 512;

/// One replica's part of a `PagedAttention` of Program.fbs.
struct PagedAttentionCall {
  shardrt_dtype dtype;
  int64_t tokens, heads, keyHeads, depth, width;
  int64_t sequences, tableEntries, numPages, pageSize;
  float scale, softCap;
  int64_t window;
  const std::byte *query, *key, *value;
  const int64_t *counts, *lengths, *blockTable;
  /// May be null.
  const float *sinks;
  std::byte *result;
};

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_HAL_PAGEDATTENTIONCALL_H
