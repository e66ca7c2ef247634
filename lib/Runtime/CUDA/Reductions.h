//===- Reductions.h - The arithmetic of reductions on a GPU -----*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_CUDA_REDUCTIONS_H
#define SHARDC_LIB_RUNTIME_CUDA_REDUCTIONS_H

#include "CUDA/Module.h"

namespace shardc::runtime {

/// Element-wise kernels for a transport. Only the constructor allocates or
/// loads. Pointers need only be aligned to an element, and counts may be 0.
class Reductions {
public:
  explicit Reductions(Gpu &gpu);

  /// Gives the bits of Combine.h's `combine`, but for the payload of a NaN.
  /// Part i starts at `parts + i * strideBytes`. `destination` may be a part.
  void combine(CUstream stream, shardrt_dtype dtype, shardrt_combiner combiner,
               const std::byte *parts, int64_t numParts, int64_t strideBytes,
               std::byte *destination, int64_t bytes) const;

  /// Turns `count` elements of f16 or bf16 into f32, or of i16 into i32. The
  /// buffers are disjoint.
  void widen(CUstream stream, shardrt_dtype dtype, const std::byte *source,
             std::byte *destination, int64_t count) const;

  /// The reverse of `widen`: floats round to nearest even, and integers wrap.
  void narrow(CUstream stream, shardrt_dtype dtype, const std::byte *source,
              std::byte *destination, int64_t count) const;

private:
  Module module;
  /// Indexed by `shardrt_dtype`.
  std::array<Kernel, SHARDRT_F64 + 1> combiners;
  Kernel widener, narrower;
};

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_CUDA_REDUCTIONS_H
