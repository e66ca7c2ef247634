//===- ProgramModel.h - The model in a compiled program ---------*- C++ -*-===//

#ifndef SHARDC_LIB_GENERATION_PROGRAMMODEL_H
#define SHARDC_LIB_GENERATION_PROGRAMMODEL_H

#include "Model.h"
#include "Ranks.h"

namespace shardc::generation {

/// Reads what `compile_language_model` has put in the program's metadata.
Limits readLimits(const shardrt_program_info &program);

/// What the adapters to both kinds of program share.
class ProgramModel : public Model {
public:
  ProgramModel(Ranks &ranks, const Limits &limits)
      : ranks(ranks), limits(limits) {}

  bool isDisturbed() const override { return ranks.isDisturbed(); }
  void reset() override { ranks.reset(); }
  void idle() override { ranks.sendHeartbeat(); }

protected:
  /// On GPUs each size has a CUDA graph of its own, so this rounds `size` up to
  /// a power of two from `min`, or to `max`.
  int64_t roundToBucket(int64_t size, int64_t max, int64_t min = 1) const;

  /// The least bucket for the positions that attention reads.
  static constexpr int64_t kShortestContext = 256;

  Ranks &ranks;
  const Limits &limits;
};

/// Calls the entry point `step`.
std::unique_ptr<Model> createPagedModel(Ranks &ranks, const Limits &limits);

/// Calls `prefill` and `decode`, for a file that has no `step`.
std::unique_ptr<Model> createDenseModel(Ranks &ranks, const Limits &limits);

} // namespace shardc::generation

#endif // SHARDC_LIB_GENERATION_PROGRAMMODEL_H
