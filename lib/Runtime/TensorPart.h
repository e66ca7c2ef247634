//===- TensorPart.h - A rank's part of a caller's tensor --------*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_TENSORPART_H
#define SHARDC_LIB_RUNTIME_TENSORPART_H

#include "RankContext.h"
#include "Safetensors.h"

namespace shardc::runtime {

/// Moves an input, an output or a weight between its whole form and one rank.
class TensorPart {
public:
  TensorPart(const format::Tensor &tensor, RankContext &context);

  /// Works out the part. To be called whenever `sizes` have changed.
  void plan(const Sizes &sizes);

  int64_t getBytes() const { return region.getBytes(); }
  bool isPartial() const { return partialGroup; }

  /// The lowest rank that has the same region. It alone writes to the whole.
  int getFirstHolder() const { return firstHolder; }

  /// Returns where in `whole` the part already is, or null.
  std::byte *findIn(std::byte *whole) const;

  /// Fills `part` from the whole tensor. A partial sum or product leaves the
  /// value to the first member of its group.
  void scatter(const std::byte *whole, std::byte *part) const;
  void scatter(const SafetensorsReader &file, const StoredTensor &whole,
               std::byte *part) const;

  /// Copies `part` to its place in `whole`; all ranks must. Partial values are
  /// first combined in `spare`, which may be `part`.
  void gather(const std::byte *part, std::byte *spare, std::byte *whole) const;

private:
  void copyIn(const Region &has, const std::byte *source,
              std::byte *part) const;
  bool holdsIdentity() const;
  void fillWithIdentity(std::byte *part) const;

  const format::Tensor &tensor;
  RankContext &context;
  Communicator *partialGroup;
  Region region;
  int firstHolder = 0;
};

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_TENSORPART_H
