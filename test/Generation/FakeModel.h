//===- FakeModel.h - A model whose tokens expose any wrong page -*- C++ -*-===//

#ifndef SHARDC_TEST_GENERATION_FAKEMODEL_H
#define SHARDC_TEST_GENERATION_FAKEMODEL_H

#include "Error.h"
#include "Model.h"

#include <atomic>
#include <deque>
#include <optional>
#include <variant>

namespace shardc::generation {

/// A slot of its cache holds a hash of the weights and of all tokens up to that
/// position, and a sample depends on every slot of its sequence. As on a GPU, a
/// step takes effect when it is started.
class FakeModel : public Model {
public:
  explicit FakeModel(const Limits &limits);

  void start(std::span<const Piece> pieces) override;
  std::vector<Sample> finish(std::span<const Piece> pieces) override;
  bool isDisturbed() const override { return disturbed; }
  void reset() override;

  /// What a request gets by itself, without a cache.
  std::vector<int64_t> generateAlone(std::vector<int64_t> prompt, int64_t count,
                                     int64_t seed) const;
  /// As if by another caller of the instance.
  void loadWeights(uint64_t newWeights);

  /// A step with this token in a prompt fails with `failure`, and ruins the
  /// cache.
  std::optional<int64_t> poison;
  shardrt_error_code failure = SHARDRT_ERROR_KERNEL;

  /// A step takes 1, and this much more for each token at position 0.
  double tokenSeconds = 0.1;
  /// The position at which a token takes twice as long.
  double contextScale = 1000;
  double now = 0;

  /// The tokens that a step took from the one before it.
  int64_t numForwarded = 0;

private:
  uint64_t &getSlot(const Piece &piece, int64_t position);
  void checkStep(std::span<const Piece> pieces);

  Limits limits;
  uint64_t weights = 1;
  std::atomic<bool> disturbed = false;
  std::vector<uint64_t> slots;
  std::vector<Sample> previous;
  std::deque<std::variant<std::vector<Sample>, Error>> results;
};

} // namespace shardc::generation

#endif // SHARDC_TEST_GENERATION_FAKEMODEL_H
