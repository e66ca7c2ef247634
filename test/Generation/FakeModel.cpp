//===- FakeModel.cpp - A model whose tokens expose any wrong page ---------===//

#include "FakeModel.h"

#include <algorithm>

#include <gtest/gtest.h>

namespace shardc::generation {

static uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15;
  return (hash ^ (hash >> 29)) + 1;
}

FakeModel::FakeModel(const Limits &limits)
    : limits(limits),
      slots(limits.numReplicas * limits.pagesPerReplica * limits.pageSize) {}

std::vector<int64_t> FakeModel::generateAlone(std::vector<int64_t> tokens,
                                              int64_t count,
                                              int64_t seed) const {
  int64_t length = tokens.size();
  uint64_t slot = weights, sum = 0;
  for (int64_t position = 0; position + 1 < length + count; ++position) {
    slot = mix(slot, tokens[position]);
    sum += slot;
    if (position + 1 >= length)
      tokens.push_back(mix(mix(sum, seed), length) % limits.vocabSize);
  }
  return {tokens.begin() + length, tokens.end()};
}

void FakeModel::loadWeights(uint64_t newWeights) {
  weights = newWeights;
  disturbed = true;
}

uint64_t &FakeModel::getSlot(const Piece &piece, int64_t position) {
  int64_t page = piece.replica * limits.pagesPerReplica +
                 piece.pages.at(position / limits.pageSize);
  return slots.at(page * limits.pageSize + position % limits.pageSize);
}

void FakeModel::checkStep(std::span<const Piece> pieces) {
  EXPECT_LE(results.size(), size_t(limits.runsAhead));
  EXPECT_LE(std::ssize(pieces), limits.maxBatch);
  std::vector<int64_t> numTokens(limits.numReplicas);
  for (const Piece &piece : pieces) {
    numTokens.at(piece.replica) += piece.tokens.size();
    EXPECT_LE(piece.getEnd(), limits.maxLength);
    if (limits.isDense)
      EXPECT_EQ(std::ssize(piece.tokens), piece.start ? 1 : piece.promptLength);
  }
  if (!limits.isDense)
    EXPECT_LE(std::ranges::max(numTokens), limits.maxStepTokens);
}

void FakeModel::start(std::span<const Piece> pieces) {
  checkStep(pieces);
  now += 1;
  std::vector<Sample> samples(pieces.size());
  for (size_t i = 0; i < pieces.size(); ++i) {
    const Piece &piece = pieces[i];
    int64_t position = piece.start;
    uint64_t slot = position ? getSlot(piece, position - 1) : weights;
    for (int64_t token : piece.tokens) {
      if (token < 0) {
        token = previous.at(-1 - token).token;
        ++numForwarded;
      }
      if (token == poison && position < piece.promptLength) {
        std::ranges::fill(slots, 0);
        previous = samples;
        results.emplace_back(makeError(failure, "poisoned"));
        return;
      }
      now += tokenSeconds * (1 + position / contextScale);
      getSlot(piece, position++) = slot = mix(slot, token);
    }
  }
  // All writes come first, so two sequences in one slot spoil a sample.
  for (size_t i = 0; i < pieces.size(); ++i) {
    const Piece &piece = pieces[i];
    uint64_t sum = 0;
    for (int64_t at = 0, end = piece.getEnd(); piece.samples && at < end; ++at)
      sum += getSlot(piece, at);
    samples[i].token = mix(mix(sum, piece.sampling.seed), piece.promptLength) %
                       limits.vocabSize;
  }
  results.emplace_back(previous = std::move(samples));
}

std::vector<Sample> FakeModel::finish(std::span<const Piece> pieces) {
  auto result = std::move(results.front());
  results.pop_front();
  if (const auto *error = std::get_if<Error>(&result))
    throw Error(*error);
  return std::get<0>(result);
}

void FakeModel::reset() {
  results.clear();
  disturbed = false;
}

} // namespace shardc::generation
