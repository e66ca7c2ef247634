//===- FuzzGguf.cpp - Fuzzes the reader of GGUF ---------------------------===//

#include "Checkpoint/Gguf.h"
#include "Checkpoint/StoredWeight.h"

#include <sys/mman.h>

using namespace shardc::runtime;

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  File file(memfd_create("model", MFD_CLOEXEC), "model");
  file.append(std::as_bytes(std::span(data, size)));
  std::string path = concat("/proc/self/fd/", file.getDescriptor());
  try {
    describeGguf(path);
    GgufReader reader(path);
    for (const auto &[name, tensor] : reader.getTensors()) {
      shardrt_tensor_info weight = {};
      weight.name = weight.location = name.c_str();
      weight.dtype = SHARDRT_F32;
      weight.num_dims = tensor.shape.size();
      weight.min_shape = weight.max_shape = tensor.shape.data();
      StoredWeight stored(reader, tensor, weight);
      std::vector<std::byte> bytes(stored.getBytes());
      stored.read(0, bytes);
    }
  } catch (const Error &) {
  }
  return 0;
}
