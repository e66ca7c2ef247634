//===- Parameters.h - What the runtime's own kernels take -------*- C++ -*-===//
//
// Each kernel takes one of these structs. Host and device share this header.
//
//===----------------------------------------------------------------------===//

#ifndef SHARDC_LIB_RUNTIME_DEVICES_CUDA_KERNELS_PARAMETERS_H
#define SHARDC_LIB_RUNTIME_DEVICES_CUDA_KERNELS_PARAMETERS_H

#include "shardrt/shardrt.h"

namespace shardc::runtime {

/// The widest access of a thread.
inline constexpr int kVectorBytes = 16;

//===----------------------------------------------------------------------===//
// Reductions.cu
//===----------------------------------------------------------------------===//

/// Each part is `numVectors` aligned vectors, and then `numSingles` elements.
struct CombineParameters {
  static constexpr int kThreads = 256;

  const void *parts;
  void *destination;
  int64_t strideBytes, numVectors, numSingles;
  int32_t numParts;
  shardrt_combiner combiner;
};

//===----------------------------------------------------------------------===//
// Copies.cu
//===----------------------------------------------------------------------===//

/// A `Box` whose runs are `runUnits` accesses of `unitBytes` each.
struct CopyParameters {
  static constexpr int kThreads = 256;
  static constexpr int kMaxLoops = 3;

  const void *source;
  void *destination;
  /// Innermost first. Strides are in bytes.
  struct {
    int64_t sourceStride, destinationStride;
    uint32_t count;
  } loops[kMaxLoops];
  uint32_t numLoops, runUnits, numUnits, unitBytes;
};

/// Repeats `pattern` from `destination` on, which is aligned to it.
struct FillParameters {
  static constexpr int kThreads = 256;

  void *destination;
  int64_t bytes;
  uint64_t pattern;
};

//===----------------------------------------------------------------------===//
// Epilogue.cu
//===----------------------------------------------------------------------===//

/// Finishes a matmul's result in place. Strides are in elements.
struct EpilogueParameters {
  static constexpr int kThreads = 256;

  void *result;
  /// May be null.
  const void *bias;
  int64_t batch, m, n, batchStride, leadingStride;
  shardrt_dtype dtype;
  /// If not, the product is zeros, and `result` is not read.
  bool hasProduct;
  bool appliesRelu, appliesGelu;
};

//===----------------------------------------------------------------------===//
// Sort.cu
//===----------------------------------------------------------------------===//

struct CountingSortParameters {
  static constexpr int kThreads = 512;

  const int64_t *keys;
  int64_t *order, *places, *offsets;
  /// The keys from 0 to just before `numKeys` are sorted.
  uint32_t length, numKeys;
};

struct SortParameters {
  static constexpr int kThreads = 512;
  /// The entries that a block sorts in shared memory.
  static constexpr uint32_t kTile = 2048;

  const void *input;
  void *values;
  int64_t *indices;
  /// The sorted runs that a pass reads and writes, `lineEntries` for each line.
  /// The last pass has no `newRuns`, and writes `values` and `indices`.
  const void *runs;
  void *newRuns;
  /// The pattern of a float's infinity, or 0 for integers.
  int64_t infinity;
  uint32_t numLines, columns, count, lineEntries;
  /// The columns that a run stands for: those that `sortTiles` writes, or that
  /// `mergeRuns` reads. A power of two.
  uint32_t span;
  uint32_t elementBytes;
  bool isDescending;
};

/// The entries that the runs of `span` have in one line. Each keeps only its
/// first `count`.
constexpr uint32_t countRunEntries(uint32_t columns, uint32_t count,
                                   uint32_t span) {
  uint32_t rest = columns % span;
  return columns / span * (count < span ? count : span) +
         (count < rest ? count : rest);
}

//===----------------------------------------------------------------------===//
// Factorize.cu
//===----------------------------------------------------------------------===//

/// A matrix of f64 in the workspace. Strides are in elements.
struct MatrixView {
  double *data;
  int64_t rowStride, columnStride;
  uint32_t rows, columns;
};

/// Fills `matrix` from a dense one. What is not finite becomes 0, and sets
/// `*status` to `failure`.
struct LoadParameters {
  static constexpr int kThreads = 256;

  const void *input;
  MatrixView matrix;
  int32_t *status;
  int32_t failure;
  shardrt_dtype dtype;
  /// The rest becomes 0.
  bool readsOnlyLower;
};

/// Makes a dense result of `matrix`, or of the identity if that has no data.
struct StoreParameters {
  static constexpr int kThreads = 256;

  MatrixView matrix;
  void *result;
  shardrt_dtype dtype;
  /// The rest becomes 0.
  bool readsOnlyUpper;
};

/// Block i negates row i of `vh` and column i of `u`, if the first element of
/// the largest magnitude in that row is negative.
struct SignParameters {
  static constexpr int kThreads = 128;

  MatrixView u, vh;
};

/// Sets `*status` to `failure` unless `*info` is 0.
struct InfoParameters {
  static constexpr int kThreads = 1;

  const int *info;
  int32_t *status;
  int32_t failure;
};

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_DEVICES_CUDA_KERNELS_PARAMETERS_H
