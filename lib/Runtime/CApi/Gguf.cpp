//===- Gguf.cpp - The C API's view of GGUF files --------------------------===//

#include "Checkpoint/Gguf.h"

#include "CApi/Boundary.h"
#include "shardrt/gguf.h"

using namespace shardc::runtime;

shardrt_error *shardrt_gguf_describe(const char *path,
                                     void (*accept)(void *, const char *),
                                     void *context) {
  return guard([&] {
    require(accept, "accept")(context,
                              describeGguf(require(path, "path")).c_str());
  });
}
