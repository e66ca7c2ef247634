//===- Model.cpp - A language model with its scheduler --------------------===//

#include "Model.h"

#include <filesystem>
#include <fstream>

#include <nlohmann/json.hpp>

namespace example {

/// A checkpoint's folder says where to stop, as it does to transformers.
static void readEndTokens(const std::filesystem::path &folder,
                          std::vector<int64_t> &tokens) {
  for (const char *name : {"generation_config.json", "config.json"}) {
    std::ifstream file(folder / name);
    if (!file)
      continue;
    auto settings = nlohmann::json::parse(file, /*cb=*/nullptr,
                                          /*allow_exceptions=*/false);
    // Iterating gives the elements of a list, a number itself, or for null
    // none.
    if (settings.is_object())
      tokens.assign(settings["eos_token_id"].begin(),
                    settings["eos_token_id"].end());
    return;
  }
}

Model::Model(const std::string &program, const std::string &weights,
             const shardrt_instance_options &launch, size_t maxWaiting)
    : scheduler(nullptr, shardgen_scheduler_destroy) {
  shardrt::Instance instance =
      shardrt::createInstance(shardrt::loadProgram(program.c_str()), launch);
  shardrt::check(
      shardrt_instance_load_weights(instance.get(), weights.c_str()));

  shardgen_options options = {};
  options.struct_size = sizeof(options);
  options.max_waiting = maxWaiting;
  options.has_thread = true;
  shardgen_scheduler *created;
  shardrt::check(shardgen_scheduler_create(instance.get(), &options, &created));
  scheduler.reset(created);

  const shardgen_info &info = getInfo();
  endTokens.assign(info.eos_tokens, info.eos_tokens + info.num_eos_tokens);
  readEndTokens(weights, endTokens);
}

} // namespace example
