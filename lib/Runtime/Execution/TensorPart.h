//===- TensorPart.h - A rank's part of a caller's tensor --------*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_EXECUTION_TENSORPART_H
#define SHARDC_LIB_RUNTIME_EXECUTION_TENSORPART_H

#include "Checkpoint/StoredWeight.h"
#include "Execution/RankContext.h"

namespace shardc::runtime {

/// Moves an input, an output or a weight between its whole form and one rank.
class TensorPart {
public:
  TensorPart(const format::Tensor &tensor, RankContext &context);

  /// Works out the part. To be called whenever `sizes` have changed.
  void plan(const Sizes &sizes);

  const Region &getRegion() const { return region; }
  int64_t getBytes() const { return region.getBytes(); }
  int64_t getWholeBytes() const { return region.getWholeBytes(); }
  bool isPartial() const { return partialGroup; }

  /// Whether the part of an input is not the caller's value, but 0 or 1.
  bool holdsIdentity() const;

  /// Whether other processes have parts of the whole that this rank lacks.
  bool needsOtherProcesses() const;

  /// The lowest rank that has the same region.
  int getFirstHolder() const { return firstHolder; }

  /// Of the ranks in a process that have the same region, one does.
  bool writesToWhole() const {
    return context.isMultiProcess || firstHolder == context.rank;
  }

  /// The memory that `gather` needs for the parts of other processes.
  int64_t getRelayBytes() const {
    return context.isMultiProcess ? tensor.max_local_bytes() : 0;
  }

  /// Returns where in `whole` the part already is, or null.
  std::byte *findIn(std::byte *whole) const;

  /// In elements, the gaps between the part's runs in the whole tensor, if the
  /// schedule can skip them. Otherwise 0.
  int64_t getGap() const { return gap; }

  /// Where such a part starts in `whole`.
  std::byte *findRunsIn(std::byte *whole) const;

  /// Returns the caller's `shard` if it can be the part, or null.
  std::byte *findInShard(std::byte *shard) const {
    return getBytes() > 0 && context.device.canWorkOn(shard) ? shard : nullptr;
  }

  /// Fills `part` from the whole tensor. A partial sum or product leaves the
  /// value to the first member of its group.
  void scatter(const std::byte *whole, std::byte *part) const;
  void scatter(const StoredWeight &whole, std::byte *part) const;
  void scatter(std::span<const StoredPart> whole, std::byte *part) const;
  /// The same for one `chunk` of the whole, which is in the device's memory.
  void scatter(const Region &chunk, const std::byte *source,
               std::byte *part) const;

  /// Copies `part` to its place in `whole`; all ranks must. Partial values are
  /// first combined in `spare`, which may be `part`.
  void gather(const std::byte *part, std::byte *spare, std::byte *relay,
              std::byte *whole);

  /// The two halves of `gather`. The first does nothing unless `isPartial`.
  void combine(const std::byte *part, std::byte *combined);
  void copyToWhole(const std::byte *part, std::byte *relay, std::byte *whole);

private:
  void gatherFromProcesses(const std::byte *part, std::byte *relay,
                           std::byte *whole);
  void copyOut(const Region &has, const std::byte *source,
               std::byte *whole) const;
  void copyIn(const Region &has, const std::byte *source,
              std::byte *part) const;
  void fillWithIdentity(std::byte *part) const;

  const format::Tensor &tensor;
  RankContext &context;
  Communicator *partialGroup;
  Region region;
  int firstHolder = 0;
  int64_t gap = 0;

  /// These serve a rank that is alone. The lists have an element for each rank.
  Communicator *world = nullptr;
  std::vector<Region> regions;
  std::vector<int64_t> counts;
};

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_EXECUTION_TENSORPART_H
