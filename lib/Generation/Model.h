//===- Model.h - What the scheduler knows of a model ------------*- C++ -*-===//

#ifndef SHARDC_LIB_GENERATION_MODEL_H
#define SHARDC_LIB_GENERATION_MODEL_H

#include <cstdint>
#include <span>
#include <vector>

namespace shardc::generation {

struct Limits {
  int64_t vocabSize = 0, maxBatch = 0, maxLength = 0, maxPrompt = 0;
  /// Each replica has a cache of its own, and its own share of a step.
  int64_t numReplicas = 1;
  int64_t pageSize = 0, pagesPerReplica = 0, maxStepTokens = 0;
  /// The fewest tokens with which a step's matmuls are near their full rate.
  int64_t efficientStepTokens = 128;
  int64_t maxTopLogprobs = 0;
  /// That of the generation config.
  float repetitionPenalty = 1;
  std::vector<int64_t> eosTokens;
  /// The model of an older file has a dense cache. Its "pages" are whole rows,
  /// which cannot be shared. It takes a prompt only in one piece, and samples
  /// only with a temperature.
  bool isDense = false;
  /// Whether to start a step before the one before has finished.
  bool runsAhead = false;
};

struct Sampling {
  float temperature = 0;
  int64_t seed = 0, topK = 0;
  float topP = 1, minP = 0;
  float repetitionPenalty = 1, presencePenalty = 0, frequencyPenalty = 0;
  bool wantsLogprobs = false;
  int64_t topLogprobs = 0;

  bool hasFilters() const {
    return temperature > 0 && (topK > 0 || topP < 1 || minP > 0);
  }
  bool hasPenalties() const {
    return repetitionPenalty != 1 || presencePenalty != 0 ||
           frequencyPenalty != 0;
  }
};

/// The part of one sequence in a step.
struct Piece {
  int64_t replica = 0;
  /// The position of the first token.
  int64_t start = 0;
  /// A token `-1 - i` is the one that piece `i` of the previous step samples.
  std::vector<int64_t> tokens;
  /// The pages of all positions up to the piece's end.
  std::vector<int64_t> pages;
  /// Whether the piece ends its sequence, which so gets a token.
  bool samples = false;
  int64_t promptLength = 0;
  Sampling sampling;

  int64_t getEnd() const { return start + int64_t(tokens.size()); }
};

struct Sample {
  int64_t token = 0;
  float logprob = 0;
  std::vector<int64_t> topTokens;
  std::vector<float> topLogprobs;
};

/// One thread at a time calls these methods. They throw `Error`.
class Model {
public:
  virtual ~Model() = default;

  virtual void start(std::span<const Piece> pieces) = 0;

  /// Waits for the oldest unfinished step, which has these `pieces`. Returns an
  /// element for each, which means something only if that piece samples.
  virtual std::vector<Sample> finish(std::span<const Piece> pieces) = 0;

  /// Whether something else may have changed the cache or the weights since the
  /// last `reset`.
  virtual bool isDisturbed() const = 0;

  /// Waits for the unfinished steps, and drops their results.
  virtual void reset() = 0;

  /// Called in the place of a step when there is no work.
  virtual void idle() {}
};

inline int64_t divideCeil(int64_t x, int64_t y) { return (x + y - 1) / y; }

} // namespace shardc::generation

#endif // SHARDC_LIB_GENERATION_MODEL_H
