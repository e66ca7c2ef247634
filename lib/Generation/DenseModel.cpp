//===- DenseModel.cpp - Steps on the program of an older file -------------===//

#include "ProgramModel.h"

#include <algorithm>

namespace shardc::generation {

namespace {
/// A page is a row of the cache. A piece is a whole prompt, or one token.
class DenseModel final : public ProgramModel {
public:
  using ProgramModel::ProgramModel;

  void start(std::span<const Piece> pieces) override {}
  std::vector<Sample> finish(std::span<const Piece> pieces) override;

private:
  std::vector<int64_t> decode(std::span<const Piece> pieces);
  int64_t prefill(const Piece &piece);
  std::vector<int64_t> run(Call call, int64_t batch);
};
} // namespace

std::vector<Sample> DenseModel::finish(std::span<const Piece> pieces) {
  // Decoding goes first, since it also resets the rows that it only passes.
  std::vector<int64_t> next = decode(pieces);
  std::vector<Sample> samples;
  for (const Piece &piece : pieces)
    samples.emplace_back().token =
        piece.start == 0 ? prefill(piece) : next[piece.pages[0]];
  return samples;
}

/// Returns the token after each row, up to the last one that decodes.
std::vector<int64_t> DenseModel::decode(std::span<const Piece> pieces) {
  int64_t batch = 0, filled = 0;
  for (const Piece &piece : pieces) {
    if (piece.start > 0) {
      batch = std::max(batch, piece.pages[0] + 1);
      filled = std::max(filled, piece.getEnd());
    }
  }
  if (batch == 0)
    return {};

  Call call(ranks.getProgram(), "decode");
  auto tokens = call.addInput<int64_t>({batch}, 0);
  auto positions = call.addInput<int64_t>({batch}, 0);
  call.addInput({}, roundToBucket(filled, limits.maxLength, kShortestContext));
  auto temperatures = call.addInput<float>({batch}, 0);
  auto seeds = call.addInput<int64_t>({batch}, 0);
  for (const Piece &piece : pieces) {
    if (piece.start == 0)
      continue;
    int64_t row = piece.pages[0];
    tokens[row] = piece.tokens[0];
    positions[row] = piece.start;
    temperatures[row] = piece.sampling.temperature;
    seeds[row] = piece.sampling.seed;
  }
  return run(std::move(call), batch);
}

int64_t DenseModel::prefill(const Piece &piece) {
  Call call(ranks.getProgram(), "prefill");
  std::ranges::copy(piece.tokens,
                    call.addInput<int64_t>({1, piece.getEnd()}, 0).begin());
  call.addInput({1}, piece.getEnd());
  call.addInput({1}, piece.pages[0]);
  call.addInput({1}, piece.sampling.temperature);
  call.addInput({1}, piece.sampling.seed);
  return run(std::move(call), /*batch=*/1)[0];
}

std::vector<int64_t> DenseModel::run(Call call, int64_t batch) {
  call.addOutput({batch});
  // The logits, if it was compiled with them.
  if (call.countMissingOutputs() > 0)
    call.addOutput({batch, limits.vocabSize});
  ranks.start(std::move(call));
  Call finished = ranks.finish();
  std::span<int64_t> next = finished.getOutput<int64_t>(0);
  return {next.begin(), next.end()};
}

std::unique_ptr<Model> createDenseModel(Ranks &ranks, const Limits &limits) {
  return std::make_unique<DenseModel>(ranks, limits);
}

} // namespace shardc::generation
