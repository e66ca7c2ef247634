//===- Gguf.h - Reading GGUF files ------------------------------*- C++ -*-===//
//
// A GGUF file has a list of typed settings, each tensor's name, shape, type and
// offset, and then the data. A large model may be split into numbered files.
//
//===----------------------------------------------------------------------===//

#ifndef SHARDC_LIB_RUNTIME_CHECKPOINT_GGUF_H
#define SHARDC_LIB_RUNTIME_CHECKPOINT_GGUF_H

#include "Checkpoint/TensorFile.h"

#include <deque>
#include <variant>

namespace shardc::runtime {

/// One file. Its tensors have the names that transformers gives them.
class GgufReader : public TensorFile {
public:
  using Setting = std::variant<int64_t, double, std::string>;

  /// A later file of a split model needs the settings of the `first`.
  explicit GgufReader(const std::string &path,
                      const GgufReader *first = nullptr);

  /// All but lists. A bool is 0 or 1.
  const auto &getSettings() const { return settings; }

  int64_t getInteger(const std::string &key, int64_t otherwise) const;

private:
  class Parser;
  void addTensor(StoredTensor tensor, const GgufReader &first);

  std::map<std::string, Setting> settings;
};

/// Whether the file begins as GGUF does, or has its extension.
bool isGguf(const std::string &path);

/// Opens the file at `path`, and any others that its model is split into.
std::deque<GgufReader> openGgufFiles(const std::string &path);

/// The JSON that `shardrt_gguf_describe` gives.
std::string describeGguf(const std::string &path);

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_CHECKPOINT_GGUF_H
