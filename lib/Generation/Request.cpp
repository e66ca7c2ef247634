//===- Request.cpp - Checks a request -------------------------------------===//

#include "Request.h"

#include "Error.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

namespace shardc::generation {

static std::vector<int64_t> checkPrompt(const shardgen_request &request,
                                        const Limits &limits) {
  if (request.num_tokens == 0)
    failArgument("the prompt must have at least one token");
  if (request.num_tokens > size_t(limits.maxPrompt))
    failArgument("the prompt has ", request.num_tokens,
                 " tokens, but the limit is ", limits.maxPrompt);
  if (!request.tokens)
    failArgument("'tokens' is null");
  for (size_t i = 0; i < request.num_tokens; ++i)
    if (request.tokens[i] < 0 || request.tokens[i] >= limits.vocabSize)
      failArgument("a token is outside [0, ", limits.vocabSize,
                   "): the prompt has ", request.tokens[i], " at position ", i);
  return {request.tokens, request.tokens + request.num_tokens};
}

static float checkRange(const char *name, double value, double min, double max,
                        const char *range) {
  if (std::isnan(value) || value < min || value > max)
    failArgument(name, " must be ", range, ", not ", value);
  return value;
}

static Sampling checkSampling(const shardgen_request &request,
                              const Limits &limits) {
  Sampling sampling;
  sampling.temperature = checkRange("temperature", request.temperature, 0,
                                    FLT_MAX, "finite and at least 0");
  sampling.seed = request.seed;
  if (request.top_k < 0)
    failArgument("top_k must be at least 0, not ", request.top_k);
  sampling.topK = request.top_k < limits.vocabSize ? request.top_k : 0;
  if (request.top_p != 0)
    sampling.topP = checkRange("top_p", request.top_p, 0, 1, "from 0 to 1");
  sampling.minP = checkRange("min_p", request.min_p, 0, 1, "from 0 to 1");
  sampling.repetitionPenalty =
      request.repetition_penalty == 0
          ? limits.repetitionPenalty
          : checkRange("repetition_penalty", request.repetition_penalty,
                       FLT_MIN, FLT_MAX, "finite and above 0");
  sampling.presencePenalty =
      checkRange("presence_penalty", request.presence_penalty, -FLT_MAX,
                 FLT_MAX, "finite");
  sampling.frequencyPenalty =
      checkRange("frequency_penalty", request.frequency_penalty, -FLT_MAX,
                 FLT_MAX, "finite");
  sampling.wantsLogprobs = request.wants_logprobs;
  sampling.topLogprobs = request.wants_logprobs ? request.top_logprobs : 0;

  if (limits.isDense && (sampling.hasFilters() || sampling.hasPenalties() ||
                         sampling.wantsLogprobs))
    failArgument("this program is from an earlier release, and has no top_k, "
                 "top_p, min_p, penalties or log-probabilities; compile the "
                 "model again to use them");
  if (sampling.topLogprobs < 0 || sampling.topLogprobs > limits.maxTopLogprobs)
    failArgument("top_logprobs must be from 0 to ", limits.maxTopLogprobs,
                 ", not ", sampling.topLogprobs);
  return sampling;
}

Request checkRequest(const shardgen_request &request, const Limits &limits) {
  Request checked;
  checked.prompt = checkPrompt(request, limits);
  int64_t room = limits.maxLength + 1 - int64_t(request.num_tokens);
  if (request.max_new_tokens < 1 || request.max_new_tokens > room)
    failArgument("with a prompt of ", request.num_tokens,
                 " tokens and max_length=", limits.maxLength,
                 ", max_new_tokens must be from 1 to ", room, ", not ",
                 request.max_new_tokens);
  checked.maxNewTokens = request.max_new_tokens;
  if (request.num_stop_tokens > 0 && !request.stop_tokens)
    failArgument("'stop_tokens' is null");
  checked.stopTokens.assign(request.stop_tokens,
                            request.stop_tokens + request.num_stop_tokens);
  std::ranges::sort(checked.stopTokens);
  checked.sampling = checkSampling(request, limits);
  return checked;
}

} // namespace shardc::generation
