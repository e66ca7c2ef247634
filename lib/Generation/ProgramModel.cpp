//===- ProgramModel.cpp - The model in a compiled program -----------------===//

#include "ProgramModel.h"

#include <bit>

#include <nlohmann/json.hpp>

namespace shardc::generation {

static Limits readLimits(const nlohmann::json &metadata) {
  int64_t version = metadata.at("shardc.language_model");
  if (version != 1 && version != 2)
    throw makeError(SHARDRT_ERROR_UNSUPPORTED,
                    "the language model is from a later release");
  auto readCount = [&](const char *name) {
    int64_t count = metadata.at(name);
    if (count < 1 || count > INT32_MAX)
      throw makeError(SHARDRT_ERROR_INVALID_FILE, "the program's metadata has ",
                      name, "=", count);
    return count;
  };
  Limits limits;
  limits.vocabSize = readCount("vocab_size");
  limits.maxBatch = readCount("max_batch");
  limits.maxLength = readCount("max_length");
  limits.maxPrompt = readCount("max_prompt");
  metadata.at("eos_token_ids").get_to(limits.eosTokens);
  if (version == 1) {
    limits.isDense = true;
    limits.pageSize = limits.maxLength;
    limits.pagesPerReplica = limits.maxBatch;
    return limits;
  }
  limits.numReplicas = readCount("replicas");
  limits.pageSize = readCount("page_size");
  limits.pagesPerReplica = readCount("pages");
  limits.maxStepTokens = readCount("max_step_tokens");
  limits.maxTopLogprobs = metadata.at("max_top_logprobs");
  limits.repetitionPenalty = metadata.at("repetition_penalty");
  // Each running sequence needs a token of each step, and the oldest its pages.
  limits.maxBatch = std::min(limits.maxBatch, limits.maxStepTokens);
  limits.maxLength =
      std::min(limits.maxLength, limits.pagesPerReplica * limits.pageSize);
  return limits;
}

Limits readLimits(const shardrt_program_info &program) {
  try {
    return readLimits(nlohmann::json::parse(program.metadata));
  } catch (const nlohmann::json::exception &) {
    failArgument("the program is not from shardc.compile_language_model");
  }
}

int64_t ProgramModel::roundToBucket(int64_t size, int64_t max,
                                    int64_t min) const {
  if (!ranks.isOnGpus() || size == 0)
    return size;
  return std::min<int64_t>(std::bit_ceil<uint64_t>(std::max(size, min)), max);
}

} // namespace shardc::generation
