//===- PagedModel.cpp - Packs pieces into the inputs of step --------------===//

#include "ProgramModel.h"

#include <algorithm>
#include <functional>

namespace shardc::generation {

namespace {
/// Where the pieces of a step lie in its tensors.
struct StepLayout {
  /// The sizes of each replica's part. Of its rows, the first `numSampled` get
  /// a token.
  int64_t numTokens = 0, numRows = 0, numPages = 0, numSampled = 0, numTop = 0;
  /// For each piece, its row and the offset of its tokens.
  std::vector<int64_t> rows, offsets;
};

/// docs/serving.md has the table of the inputs and outputs.
class PagedModel final : public ProgramModel {
public:
  using ProgramModel::ProgramModel;

  void start(std::span<const Piece> pieces) override;
  std::vector<Sample> finish(std::span<const Piece> pieces) override;

private:
  StepLayout layOut(std::span<const Piece> pieces) const;
  void addSequences(Call &call, std::span<const Piece> pieces,
                    const StepLayout &layout) const;
  void addSampling(Call &call, std::span<const Piece> pieces,
                   const StepLayout &layout) const;

  /// Those of the step that was started last.
  std::vector<int64_t> lastRows;
};
} // namespace

StepLayout PagedModel::layOut(std::span<const Piece> pieces) const {
  StepLayout layout;
  layout.rows.resize(pieces.size());
  layout.offsets.resize(pieces.size());
  std::vector<int64_t> numRows(limits.numReplicas), numTokens = numRows;
  for (bool samples : {true, false}) {
    for (size_t i = 0; i < pieces.size(); ++i) {
      const Piece &piece = pieces[i];
      if (piece.samples != samples)
        continue;
      layout.rows[i] = numRows[piece.replica]++;
      layout.offsets[i] = numTokens[piece.replica];
      numTokens[piece.replica] += piece.tokens.size();
      layout.numPages = std::max<int64_t>(layout.numPages, piece.pages.size());
      if (samples)
        layout.numTop = std::max(layout.numTop, piece.sampling.topLogprobs);
    }
    (samples ? layout.numSampled : layout.numRows) =
        roundToBucket(std::ranges::max(numRows), limits.maxBatch);
  }
  layout.numTokens =
      roundToBucket(std::ranges::max(numTokens), limits.maxStepTokens);
  layout.numPages = roundToBucket(layout.numPages,
                                  divideCeil(limits.maxLength, limits.pageSize),
                                  kShortestContext / limits.pageSize);
  layout.numTop = roundToBucket(layout.numTop, limits.maxTopLogprobs,
                                limits.maxTopLogprobs);
  return layout;
}

void PagedModel::addSequences(Call &call, std::span<const Piece> pieces,
                              const StepLayout &layout) const {
  int64_t replicas = limits.numReplicas;
  auto tokens = call.addInput<int64_t>({replicas, layout.numTokens}, 0);
  auto counts = call.addInput<int64_t>({replicas, layout.numRows}, 0);
  auto lengths = call.addInput<int64_t>({replicas, layout.numRows}, 0);
  auto blockTable =
      call.addInput<int64_t>({replicas, layout.numRows, layout.numPages}, 0);
  for (size_t i = 0; i < pieces.size(); ++i) {
    const Piece &piece = pieces[i];
    std::ranges::transform(
        piece.tokens,
        &tokens[piece.replica * layout.numTokens + layout.offsets[i]],
        [&](int64_t token) {
          return token < 0 ? -1 - lastRows[-1 - token] : token;
        });
    int64_t row = piece.replica * layout.numRows + layout.rows[i];
    counts[row] = piece.tokens.size();
    lengths[row] = piece.getEnd();
    std::ranges::copy(piece.pages, &blockTable[row * layout.numPages]);
  }
}

void PagedModel::addSampling(Call &call, std::span<const Piece> pieces,
                             const StepLayout &layout) const {
  auto addColumn = [&]<typename T>(T padding, auto read) {
    std::span<T> column =
        call.addInput({limits.numReplicas, layout.numSampled}, padding);
    for (size_t i = 0; i < pieces.size(); ++i)
      if (pieces[i].samples)
        column[pieces[i].replica * layout.numSampled + layout.rows[i]] =
            read(pieces[i]);
  };
  auto addSetting = [&](auto member) {
    addColumn(Sampling().*member,
              [&](const Piece &piece) { return piece.sampling.*member; });
  };
  addColumn(int64_t(0), [](const Piece &piece) { return piece.promptLength; });
  addSetting(&Sampling::seed);
  addSetting(&Sampling::temperature);
  addSetting(&Sampling::topK);
  addSetting(&Sampling::topP);
  addSetting(&Sampling::minP);
  addSetting(&Sampling::repetitionPenalty);
  addSetting(&Sampling::presencePenalty);
  addSetting(&Sampling::frequencyPenalty);

  // These let the model skip what no request of the step needs.
  auto addSwitch = [&](auto isNeeded) {
    call.addInput<int64_t>(
        {}, std::ranges::any_of(pieces, [&](const Piece &piece) {
          return piece.samples && std::invoke(isNeeded, piece.sampling) != 0;
        }));
  };
  addSwitch(&Sampling::hasPenalties);
  addSwitch(&Sampling::hasFilters);
  addSwitch(&Sampling::temperature);
  addSwitch(&Sampling::wantsLogprobs);
  call.addInput<int64_t>({}, layout.numTop);
}

void PagedModel::start(std::span<const Piece> pieces) {
  StepLayout layout = layOut(pieces);
  Call call(ranks.getProgram(), "step");
  addSequences(call, pieces, layout);
  addSampling(call, pieces, layout);
  call.addOutput({limits.numReplicas, layout.numSampled});
  call.addOutput({limits.numReplicas, layout.numSampled});
  call.addOutput({limits.numReplicas, layout.numSampled, layout.numTop});
  call.addOutput({limits.numReplicas, layout.numSampled, layout.numTop});
  lastRows = std::move(layout.rows);
  ranks.start(std::move(call));
}

std::vector<Sample> PagedModel::finish(std::span<const Piece> pieces) {
  Call call = ranks.finish();
  StepLayout layout = layOut(pieces);
  std::vector<Sample> samples(pieces.size());
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (!pieces[i].samples)
      continue;
    int64_t row = pieces[i].replica * layout.numSampled + layout.rows[i];
    auto tokens = call.getOutput<int64_t>(2).begin() + row * layout.numTop;
    auto logprobs = call.getOutput<float>(3).begin() + row * layout.numTop;
    int64_t count = pieces[i].sampling.topLogprobs;
    samples[i] = {call.getOutput<int64_t>(0)[row],
                  call.getOutput<float>(1)[row],
                  {tokens, tokens + count},
                  {logprobs, logprobs + count}};
  }
  return samples;
}

std::unique_ptr<Model> createPagedModel(Ranks &ranks, const Limits &limits) {
  return std::make_unique<PagedModel>(ranks, limits);
}

} // namespace shardc::generation
