//===- Request.h - A checked request, and its progress ----------*- C++ -*-===//

#ifndef SHARDC_LIB_GENERATION_REQUEST_H
#define SHARDC_LIB_GENERATION_REQUEST_H

#include "Model.h"
#include "shardrt/shardgen.h"

#include <string>

namespace shardc::generation {

using RequestId = uint64_t;

struct Request {
  std::vector<int64_t> prompt;
  int64_t maxNewTokens = 0;
  /// Sorted.
  std::vector<int64_t> stopTokens;
  Sampling sampling;
};

/// Refuses whatever could fail a step or never fit, since a step is shared.
Request checkRequest(const shardgen_request &request, const Limits &limits);

/// See `shardgen_update`.
struct Update {
  RequestId id = 0;
  std::vector<int64_t> tokens, topTokens;
  std::vector<float> logprobs, topLogprobs;
  int64_t reusedTokens = 0;
  shardgen_finish_reason finishReason = SHARDGEN_UNFINISHED;
  std::string error;
};

} // namespace shardc::generation

#endif // SHARDC_LIB_GENERATION_REQUEST_H
