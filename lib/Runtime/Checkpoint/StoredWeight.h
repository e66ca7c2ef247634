//===- StoredWeight.h - Reads parts of a weight from a file -----*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_CHECKPOINT_STOREDWEIGHT_H
#define SHARDC_LIB_RUNTIME_CHECKPOINT_STOREDWEIGHT_H

#include "Base/Region.h"
#include "Checkpoint/Safetensors.h"

namespace shardc::runtime {

/// A tensor in a file, seen in the dtype or the quantized format that the
/// program has for it.
class StoredWeight {
public:
  /// Fails unless `tensor` has the shape of `expected`, and its dtype or one
  /// that converts to it. If either is quantized, `expected` must last.
  StoredWeight(const TensorFile &file, const StoredTensor &tensor,
               const shardrt_tensor_info &expected);

  /// Reads `part` in pieces that fit the cache. Each box copies from `source`
  /// to the part's dense form. Threads may read at the same time.
  void read(const Region &part,
            FunctionRef<void(const Box &, const std::byte *source)> copy) const;

  /// The same, if the tensor is the dense form of the region `has` of a weight.
  void
  readOverlap(const Region &has, const Region &part,
              FunctionRef<void(const Box &, const std::byte *)> copy) const;

  /// Fills `bytes` from `offset` on. Sizes are in the program's dtype.
  void read(int64_t offset, std::span<std::byte> bytes) const;
  int64_t getBytes() const;

  /// Fails if a finite value in this range would become infinite.
  void checkNoOverflow(int64_t offset, int64_t bytes) const;

  const TensorFile &getFile() const { return *file; }
  const StoredTensor &getTensor() const { return *tensor; }

private:
  std::byte *readRuns(std::span<const Box::Loop> loops, int64_t offset,
                      int64_t runBytes, std::byte *destination) const;
  void
  readConverted(const Region &has, const Region &part,
                FunctionRef<void(const Box &, const std::byte *)> copy) const;
  /// An offset or a size in the program's dtype, as one in the file's.
  int64_t toStored(int64_t bytes) const;

  const TensorFile *file;
  const StoredTensor *tensor;
  shardrt_dtype dtype;
  /// The weight, if it takes a `RowConverter`.
  const shardrt_tensor_info *converted = nullptr;
};

/// What one rank has saved of a weight.
struct StoredPart {
  Region region;
  StoredWeight stored;
};

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_CHECKPOINT_STOREDWEIGHT_H
