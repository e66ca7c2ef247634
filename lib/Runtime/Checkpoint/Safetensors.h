//===- Safetensors.h - Reading and writing safetensors ----------*- C++ -*-===//
//
// A safetensors file is the size of its header in eight bytes, a JSON header
// that gives each tensor's dtype, shape and byte range, and then the data.
//
//===----------------------------------------------------------------------===//

#ifndef SHARDC_LIB_RUNTIME_CHECKPOINT_SAFETENSORS_H
#define SHARDC_LIB_RUNTIME_CHECKPOINT_SAFETENSORS_H

#include "Checkpoint/TensorFile.h"

namespace shardc::runtime {

/// A header or an index needs three levels.
constexpr size_t kMaxJsonNesting = 16;

class SafetensorsReader : public TensorFile {
public:
  /// Fails unless the header is well-formed and accounts for every byte.
  explicit SafetensorsReader(const std::string &path);

  /// Empty if the header's metadata lacks `key`.
  std::string_view getMetadata(std::string_view key) const;

  /// That of the program which `save` wrote with this file, or empty.
  const std::string &getProgramId() const { return programId; }

  /// Fails unless the file has `expected`, with its dtype and its static
  /// sizes. `what` is its role, for the message.
  const StoredTensor &get(std::string_view what,
                          const shardrt_tensor_info &expected) const;

private:
  std::string programId;
  std::map<std::string, std::string, std::less<>> metadata;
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
