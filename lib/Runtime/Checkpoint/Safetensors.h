//===- Safetensors.h - Reading and writing safetensors ----------*- C++ -*-===//
//
// A safetensors file is the size of its header in eight bytes, a JSON header
// that gives each tensor's dtype, shape and byte range, and then the data.
//
//===----------------------------------------------------------------------===//

#ifndef SHARDC_LIB_RUNTIME_CHECKPOINT_SAFETENSORS_H
#define SHARDC_LIB_RUNTIME_CHECKPOINT_SAFETENSORS_H

#include "Base/Error.h"
#include "Base/File.h"
#include "shardrt/shardrt.h"

#include <map>
#include <optional>
#include <string_view>
#include <vector>

namespace shardc::runtime {

/// A header or an index needs three levels.
constexpr size_t kMaxJsonNesting = 16;

class SafetensorsReader;

struct StoredTensor {
  struct Source {
    const SafetensorsReader *file;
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
};

/// Reads rather than maps, so that the file adds nothing to the resident size,
/// and truncating it meanwhile is an error rather than a signal.
class SafetensorsReader {
public:
  /// Fails unless the header is well-formed and accounts for every byte.
  explicit SafetensorsReader(const std::string &path);

  const std::string &getPath() const { return file.getPath(); }
  const auto &getTensors() const { return tensors; }
  const File &getFile() const { return file; }
  /// Where the header ends.
  uint64_t getDataOffset() const { return dataOffset; }

  /// Empty if the header's metadata lacks `key`.
  std::string_view getMetadata(std::string_view key) const;

  /// That of the program which `save` wrote with this file, or empty.
  const std::string &getProgramId() const { return programId; }

  /// Equal on all hosts that see this very file, until it changes.
  uint64_t getIdentity() const { return identity; }

  /// Whether release 0.1 saved this file. It stored u8 tensors as I8.
  bool isSignless() const { return signless; }

  /// Returns null if there is no such tensor.
  const StoredTensor *find(std::string_view name) const;

  /// Fails unless the file has `expected`, with its dtype and its static
  /// sizes. `what` is its role, for the message.
  const StoredTensor &get(std::string_view what,
                          const shardrt_tensor_info &expected) const;

  /// Fills `bytes` from `offset` within `tensor`. Threads may do so at once.
  void read(const StoredTensor &tensor, uint64_t offset,
            std::span<std::byte> bytes) const;

private:
  File file;
  uint64_t dataOffset = 0;
  uint64_t identity;
  std::string programId;
  bool signless = false;
  std::map<std::string, std::string, std::less<>> metadata;
  std::map<std::string, StoredTensor, std::less<>> tensors;
};

/// The first few keys of a map of tensors, for a message.
template <typename Map>
std::string summarizeNames(const Map &tensors) {
  constexpr size_t kShown = 4;
  std::string text;
  size_t shown = 0;
  for (const auto &[name, tensor] : tensors) {
    if (shown == kShown)
      return concat(text, " and ", tensors.size() - kShown, " more");
    text += concat(shown++ ? ", '" : "'", name, "'");
  }
  return tensors.empty() ? "no tensors" : text;
}

struct NamedTensor {
  std::string name;
  shardrt_tensor value;
};

/// What comes before the data of `tensors`, which is not read. A `key` becomes
/// the file's metadata.
std::string formatSafetensorsHeader(std::span<const NamedTensor> tensors,
                                    const std::string &key = {},
                                    const std::string &value = {});

/// The CRC-32 of zlib, which starts at 0.
uint32_t updateCrc32(uint32_t crc, std::span<const std::byte> bytes);

/// Replaces the file at `path` as a whole, or leaves it alone.
void writeSafetensors(const std::string &path,
                      std::span<const NamedTensor> tensors);

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_CHECKPOINT_SAFETENSORS_H
