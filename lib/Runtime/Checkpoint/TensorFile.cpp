//===- TensorFile.cpp - A file of named tensors ---------------------------===//

#include "Checkpoint/TensorFile.h"

#include <algorithm>
#include <random>

#include <sys/stat.h>

namespace shardc::runtime {

/// Leaves out the device's number, which each host gives a shared file system.
static uint64_t identify(const File &file) {
  struct stat status;
  if (fstat(file.getDescriptor(), &status) != 0)
    failSystem("cannot read '", file.getPath(), "'");
  // With times in whole seconds, two hosts' files could agree by chance.
  if (status.st_ctim.tv_nsec == 0)
    return std::random_device()();
  return std::hash<std::string>()(concat(status.st_ino, " ", status.st_size,
                                         " ", status.st_ctim.tv_sec, " ",
                                         status.st_ctim.tv_nsec));
}

TensorFile::TensorFile(const std::string &path)
    : file(File::open(path)), identity(identify(file)) {}

const StoredTensor *TensorFile::find(std::string_view name) const {
  auto found = tensors.find(name);
  return found == tensors.end() ? nullptr : &found->second;
}

void TensorFile::read(const StoredTensor &tensor, uint64_t offset,
                      std::span<std::byte> bytes) const {
  if (!tensor.sources.empty()) {
    uint64_t size = tensor.sources.front().tensor->bytes;
    for (offset += tensor.offset; !bytes.empty();) {
      auto [sourceFile, source] = tensor.sources[offset / size];
      size_t count = std::min<uint64_t>(bytes.size(), size - offset % size);
      sourceFile->read(*source, offset % size, bytes.first(count));
      bytes = bytes.subspan(count);
      offset += count;
    }
    return;
  }
  file.read(dataOffset + tensor.offset + offset, bytes);
  auto isNoBool = [](std::byte value) { return value > std::byte{1}; };
  if (tensor.dtype == SHARDRT_BOOL && std::ranges::any_of(bytes, isNoBool))
    fail(SHARDRT_ERROR_INVALID_FILE, "'", getPath(),
         "' is not a valid safetensors file: tensor '", tensor.name,
         "' has a bool that is not 0 or 1");
}

} // namespace shardc::runtime
