//===- Sorter.h - Sorting on a GPU ------------------------------*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_DEVICES_CUDA_SORTER_H
#define SHARDC_LIB_RUNTIME_DEVICES_CUDA_SORTER_H

#include "Devices/CUDA/Module.h"

namespace shardc::runtime {

/// Works on the compute stream of its GPU. Kernels/Sort.cu has the algorithm.
class Sorter {
public:
  explicit Sorter(Gpu &gpu);

  /// Enough for any number of lines up to this length.
  static std::optional<int64_t> countWorkspaceBytes(shardrt_dtype dtype,
                                                    int64_t columns);

  void sort(const RoutineCall &call) const;

private:
  struct Kernels {
    Kernel sortTiles, mergeRuns;
  };

  const Gpu &gpu;
  Module module;
  /// For elements of up to 4 bytes, and of 8.
  Kernels narrow, wide;
  Kernel countingSort;
};

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_DEVICES_CUDA_SORTER_H
