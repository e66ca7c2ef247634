//===- PagedAttention.h - Attention over a paged KV cache -------*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_DEVICES_CPU_PAGEDATTENTION_H
#define SHARDC_LIB_RUNTIME_DEVICES_CPU_PAGEDATTENTION_H

#include "Base/ThreadPool.h"
#include "Devices/CPU/TiledProduct.h"
#include "HAL/PagedAttentionCall.h"

namespace shardc::runtime {

/// `workspaces` has one for each thread of `pool`.
void attendToPagesInTiles(const PagedAttentionCall &call,
                          const TileKernels &kernels, ThreadPool &pool,
                          ProductWorkspace *workspaces);

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_DEVICES_CPU_PAGEDATTENTION_H
