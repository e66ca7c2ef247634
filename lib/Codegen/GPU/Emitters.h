//===- Emitters.h - The kinds of kernel on a GPU ----------------*- C++ -*-===//

#ifndef SHARDC_LIB_CODEGEN_GPU_EMITTERS_H
#define SHARDC_LIB_CODEGEN_GPU_EMITTERS_H

#include "GridBuilder.h"

namespace shardc::codegen {

// Each of these sets the size of a block, and emits all phases of a kernel.

/// For a kernel with passes. An elementwise one has a single row.
void emitRows(GridBuilder &builder, const Kernel &kernel);

/// For an elementwise kernel that reads a tensor across its rows. Does nothing,
/// and returns false, for any other.
bool emitTransposition(GridBuilder &builder, const Kernel &kernel);

// These are for lone stages.
void emitReduction(GridBuilder &builder, nn::ReduceOp op);
void emitScan(GridBuilder &builder, nn::ScanOp op);
/// The kernel may have several scatters, one for each result.
void emitScatters(GridBuilder &builder, const Kernel &kernel);

/// For a kernel that `--gpu-fuse-attention` may have made.
LogicalResult verifyAttention(const Kernel &kernel);
void emitAttention(GridBuilder &builder, const Kernel &kernel);

/// For a kernel that `--gpu-fuse-grouped-matmuls` may have made.
FailureOr<KernelNeeds> emitGroupedMatmul(const Kernel &kernel);

} // namespace shardc::codegen

#endif // SHARDC_LIB_CODEGEN_GPU_EMITTERS_H
