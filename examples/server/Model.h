//===- Model.h - A language model with its scheduler ------------*- C++ -*-===//

#ifndef SHARDC_EXAMPLES_SERVER_MODEL_H
#define SHARDC_EXAMPLES_SERVER_MODEL_H

#include "shardrt/shardgen.h"
#include "shardrt/shardrt.hpp"

#include <string>
#include <vector>

namespace example {

struct Model {
  /// `program` is from `shardc.compile_language_model`.
  Model(const std::string &program, const std::string &weights,
        const shardrt_instance_options &launch, size_t maxWaiting);

  const shardgen_info &getInfo() const {
    return *shardgen_get_info(scheduler.get());
  }

  /// It has a thread of its own.
  std::unique_ptr<shardgen_scheduler, void (*)(shardgen_scheduler *)> scheduler;
  std::vector<int64_t> endTokens;
};

} // namespace example

#endif // SHARDC_EXAMPLES_SERVER_MODEL_H
