//===- Pacer.cpp - Sizes the pieces of chunked prefill --------------------===//

#include "Pacer.h"

#include <algorithm>

namespace shardc::generation {

/// The usual steps that prompts may add to one. The promise is four, which
/// leaves room for noise and for sizes that are rounded up.
static constexpr double kSlack = 2;
/// After this many steps with prompts, the usual step is measured again.
static constexpr int64_t kUsualLifetime = 24;
/// Up to about this position, attention is a small part of a token's cost.
static constexpr double kShortContext = 256;

double Pacer::getUsualSeconds(int64_t numDecoding) const {
  for (const UsualStep &step : usualSteps)
    if (3 * numDecoding < 2 * step.numDecoding ||
        numDecoding > 2 * step.numDecoding)
      return 0;
  return std::min(usualSteps[0].seconds, usualSteps[1].seconds);
}

int64_t Pacer::getBudget(int64_t numDecoding, int64_t position) const {
  double usual = getUsualSeconds(numDecoding);
  if (usual == 0 || stepsSinceUsual >= kUsualLifetime)
    return 0;
  if (rate == 0)
    return 1;
  // A token's cost grows at most in proportion to the context that it reads.
  double growth = std::max(1.0, (position + kShortContext) /
                                    (ratePosition + kShortContext));
  return std::clamp(kSlack * usual * rate / growth + 0.5, 1.0, 1e9);
}

void Pacer::record(const StepLoad &load, double seconds) {
  if (load.numDecoding == 0)
    return;
  if (load.promptTokens == 0) {
    usualSteps = {usualSteps[1], {load.numDecoding, std::max(seconds, 1e-9)}};
    stepsSinceUsual = 0;
    return;
  }
  ++stepsSinceUsual;
  double usual = getUsualSeconds(load.numDecoding), added = seconds - usual;
  // The short end of a prompt shows mostly noise, unless it took too long.
  if (usual == 0 ||
      (2 * load.promptTokens < load.budget && added < kSlack * usual))
    return;
  // However fast this step was, the next piece is at most twice as large.
  rate = load.promptTokens / std::max(added, kSlack * usual / 2);
  ratePosition = load.position;
}

} // namespace shardc::generation
