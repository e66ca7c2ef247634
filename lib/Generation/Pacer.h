//===- Pacer.h - Sizes the pieces of chunked prefill ------------*- C++ -*-===//

#ifndef SHARDC_LIB_GENERATION_PACER_H
#define SHARDC_LIB_GENERATION_PACER_H

#include <array>
#include <cstdint>

namespace shardc::generation {

/// What a step's time depends on.
struct StepLoad {
  int64_t numDecoding = 0;
  /// The most tokens of prompts that one replica has, and may have.
  int64_t promptTokens = 0, budget = 0;
  /// The mean position of those tokens.
  int64_t position = 0;
};

/// Keeps a step with pieces of prompts to about three times a usual step, in
/// which the same requests only decode. What a prompt's token costs beside such
/// a step differs a hundredfold between machines and models, so both are
/// measured.
class Pacer {
public:
  /// The tokens of prompts, at positions near `position` or before it, that the
  /// next step may have. 0 if the usual step has to be measured first.
  int64_t getBudget(int64_t numDecoding, int64_t position) const;

  void record(const StepLoad &load, double seconds);

private:
  struct UsualStep {
    int64_t numDecoding = 0;
    double seconds = 0;
  };

  /// 0 if it is not known for this many requests.
  double getUsualSeconds(int64_t numDecoding) const;

  /// The latest two. The faster one counts, since any step may be held up.
  std::array<UsualStep, 2> usualSteps;
  int64_t stepsSinceUsual = 0;
  /// The tokens of prompts that each added second buys at `ratePosition`, or 0.
  double rate = 0;
  int64_t ratePosition = 0;
};

} // namespace shardc::generation

#endif // SHARDC_LIB_GENERATION_PACER_H
