//===- Reductions.cpp - The arithmetic of reductions on a GPU -------------===//

#include "Devices/CUDA/Reductions.h"

#include "Base/Error.h"
#include "Base/TensorType.h"
#include "Devices/CUDA/Kernels/Parameters.h"

namespace shardc::runtime {

static constexpr char kReductionsPtx[] =
#include "Reductions.ptx.inc"
    ;

Reductions::Reductions(Gpu &gpu) : module(gpu, kReductionsPtx) {
  for (const format::ElementTypeInfo &type : format::kElementTypes)
    if (type.computeType == type.dtype && type.dtype != SHARDRT_BOOL)
      combiners[type.dtype] =
          module.getKernel(concat("combine_", type.name).c_str());
}

void Reductions::combine(CUstream stream, shardrt_dtype dtype,
                         shardrt_combiner combiner, const std::byte *parts,
                         int64_t numParts, int64_t strideBytes,
                         std::byte *destination, int64_t bytes) const {
  if (dtype == SHARDRT_BOOL) {
    dtype = SHARDRT_I8;
    combiner = combiner == SHARDRT_PROD || combiner == SHARDRT_MIN
                   ? SHARDRT_MIN
                   : SHARDRT_MAX;
  }
  bool isAligned =
      (toDevicePointer(parts) | toDevicePointer(destination) | strideBytes) %
          kVectorBytes ==
      0;
  int64_t numVectors = isAligned ? bytes / kVectorBytes : 0;
  int64_t numSingles =
      (bytes - numVectors * kVectorBytes) / getElementBytes(dtype);
  combiners[dtype].launchOver(stream, std::max(numVectors, numSingles),
                              CombineParameters{.parts = parts,
                                                .destination = destination,
                                                .strideBytes = strideBytes,
                                                .numVectors = numVectors,
                                                .numSingles = numSingles,
                                                .numParts = int32_t(numParts),
                                                .combiner = combiner});
}

} // namespace shardc::runtime
