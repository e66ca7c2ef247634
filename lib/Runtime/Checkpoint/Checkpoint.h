//===- Checkpoint.h - The files that hold a model's weights -----*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_CHECKPOINT_CHECKPOINT_H
#define SHARDC_LIB_RUNTIME_CHECKPOINT_CHECKPOINT_H

#include "Checkpoint/CheckpointRules.h"
#include "Checkpoint/Gguf.h"
#include "Checkpoint/StoredWeight.h"

#include <list>

namespace shardc::runtime {

/// One safetensors file, or several with an index, as Hugging Face lays them
/// out, or the files of a GGUF model.
class Checkpoint {
public:
  /// `path` is a safetensors file, an index that ends in ".json", a folder that
  /// transformers would find one of them in, or a GGUF file.
  explicit Checkpoint(const std::string &path);

  /// That of the one file, or of the index.
  const std::string &getPath() const { return path; }

  /// For each tensor's name, the path of its file.
  const auto &getLocations() const { return locations; }

  /// Null if the checkpoint has an index, or is GGUF.
  const SafetensorsReader *getOnlyFile() const;

  /// The tensor `name`, if there is one, as the weight `expected`. The result
  /// lives as long as the checkpoint.
  std::optional<StoredWeight> find(std::string_view name,
                                   const shardrt_tensor_info &expected);

  /// The same for a weight that `rule` makes of other tensors, if the first of
  /// those is there.
  std::optional<StoredWeight> assemble(const CheckpointRules::Assembly &rule,
                                       const shardrt_tensor_info &expected);

private:
  std::optional<StoredTensor::Source> locate(std::string_view name);
  void readIndex();
  void addTensorsOf(const std::string &file);
  const TensorFile &open(const std::string &file);

  std::string path;
  std::map<std::string, std::string, std::less<>> locations;
  /// By path.
  std::map<std::string, SafetensorsReader> files;
  std::deque<GgufReader> ggufFiles;
  std::list<StoredTensor> assembled;
};

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_CHECKPOINT_CHECKPOINT_H
