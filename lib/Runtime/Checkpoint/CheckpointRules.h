//===- CheckpointRules.h - What a program asks of a checkpoint --*- C++ -*-===//
//
// The member "shardc.checkpoint" of a program's metadata, which
// docs/checkpoints.md describes. It lets C refuse what Python would.
//
//===----------------------------------------------------------------------===//

#ifndef SHARDC_LIB_RUNTIME_CHECKPOINT_CHECKPOINTRULES_H
#define SHARDC_LIB_RUNTIME_CHECKPOINT_CHECKPOINTRULES_H

#include "Program/Schema.h"

#include <map>
#include <string>
#include <vector>

namespace shardc::runtime {

struct CheckpointRules {
  /// A setting of config.json or generation_config.json that was compiled in.
  struct Setting {
    /// JSON pointers. The first that the file has gives the setting's value.
    std::vector<std::string> paths;
    /// A JSON array of the values that mean the same as the compiled one,
    /// which comes first.
    std::string values;
    bool mayBeAbsent;
  };

  /// How a weight is made of other tensors of a checkpoint. Its elements are
  /// theirs, one tensor after another, from the element `start` on.
  struct Assembly {
    /// `sources` for each number below `count`, which takes the place of a "*".
    std::vector<std::string> listSources() const;

    std::vector<std::string> sources;
    /// That of each source.
    std::vector<int64_t> shape;
    int64_t count, start;
  };

  explicit CheckpointRules(const format::Program &program);

  /// Fails if the folder's settings are not the compiled ones.
  void checkSettings(const std::string &folder) const;

  /// Whether the model is known to ignore a tensor of this name.
  bool ignores(const std::string &name) const;

  bool isConstant(const std::string &name) const;

  /// Whether the program is a whole model. If so, a weight's names are tied,
  /// and a tensor of its layers that no weight takes shows another model.
  bool isModel = false;
  /// What `save` writes into the weights. Compiling the program again keeps it.
  std::string programId;
  /// Whether the metadata gives that, which in release 0.1 it never did.
  bool statesId = false;
  /// The weights that a checkpoint may leave out, each with the bytes that it
  /// then starts with, or none.
  std::map<std::string, std::vector<std::byte>, std::less<>> optionalWeights;
  /// The buffers that follow from the model's code, and that no call updates.
  /// A resumed run keeps its own, as it would in PyTorch.
  std::vector<std::string> constants;
  /// The weights that a wrapper or an adapter adds to a model of transformers,
  /// whose folder therefore lacks them.
  std::vector<std::string> addedWeights;
  /// By the name of a weight, for a checkpoint that has no tensor of that name.
  std::map<std::string, Assembly, std::less<>> assemblies;
  /// POSIX extended regular expressions.
  std::vector<std::string> ignoredPatterns;
  std::vector<Setting> config, generationConfig;
};

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_CHECKPOINT_CHECKPOINTRULES_H
