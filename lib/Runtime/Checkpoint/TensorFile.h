//===- TensorFile.h - A file of named tensors -------------------*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_CHECKPOINT_TENSORFILE_H
#define SHARDC_LIB_RUNTIME_CHECKPOINT_TENSORFILE_H

#include "Base/Error.h"
#include "Base/File.h"
#include "shardrt/shardrt.h"

#include <map>
#include <optional>
#include <string_view>
#include <vector>

namespace shardc::runtime {

struct GgufBlockType;
class TensorFile;

struct StoredTensor {
  struct Source {
    const TensorFile *file;
    const StoredTensor *tensor;
  };

  std::string name;
  /// Empty if the runtime lacks the type, which only matters to who needs it.
  std::optional<shardrt_dtype> dtype;
  /// The runtime's name for the type, or else the file's.
  std::string dtypeName;
  std::vector<int64_t> shape;
  /// Relative to the end of the header.
  uint64_t offset = 0;
  uint64_t bytes = 0;
  /// If there are any, the tensor is assembled: its bytes are those of these
  /// equally large tensors, one after another, from `offset` on.
  std::vector<Source> sources;
  /// If not null, it is quantized, and has no `dtype`.
  const GgufBlockType *blocks = nullptr;
  /// If not 0, each head has so many rows, and the file has those of its two
  /// halves in turns.
  int64_t pairedHeadRows = 0;
};

/// Reads rather than maps, so that the file adds nothing to the resident size,
/// and truncating it meanwhile is an error rather than a signal.
class TensorFile {
public:
  const std::string &getPath() const { return file.getPath(); }
  const auto &getTensors() const { return tensors; }
  const File &getFile() const { return file; }
  /// Where the header ends.
  uint64_t getDataOffset() const { return dataOffset; }

  /// Equal on all hosts that see this very file, until it changes.
  uint64_t getIdentity() const { return identity; }

  /// Whether release 0.1 saved this file. It stored u8 tensors as I8.
  bool isSignless() const { return signless; }

  /// Returns null if there is no such tensor.
  const StoredTensor *find(std::string_view name) const;

  /// Fills `bytes` from `offset` within `tensor`. Threads may do so at once.
  void read(const StoredTensor &tensor, uint64_t offset,
            std::span<std::byte> bytes) const;

protected:
  explicit TensorFile(const std::string &path);

  File file;
  uint64_t dataOffset = 0;
  uint64_t identity;
  bool signless = false;
  std::map<std::string, StoredTensor, std::less<>> tensors;
};

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_CHECKPOINT_TENSORFILE_H
