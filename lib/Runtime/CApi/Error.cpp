//===- Error.cpp - The C API's version and errors -------------------------===//

#include "CApi/Boundary.h"

using namespace shardc::runtime;

struct shardrt_error {
  /// Copying it cannot fail, unlike copying a string.
  std::optional<Error> error;
};

/// Reports a lack of memory without needing any. It is never written.
static shardrt_error outOfMemory;

shardrt_error *shardc::runtime::guard(FunctionRef<void()> body) noexcept {
  try {
    try {
      body();
      return nullptr;
    } catch (const Error &error) {
      return new shardrt_error{error};
    } catch (const std::bad_alloc &) {
      return &outOfMemory;
    } catch (const std::exception &error) {
      return new shardrt_error{Error(SHARDRT_ERROR_SYSTEM, error.what())};
    }
  } catch (const std::bad_alloc &) {
    return &outOfMemory;
  }
}

uint32_t shardrt_api_version() { return SHARDRT_API_VERSION; }

shardrt_error *shardrt_error_create(shardrt_error_code code,
                                    const char *message) {
  return guard([&] { throw Error(code, require(message, "message")); });
}

shardrt_error_code shardrt_error_get_code(const shardrt_error *handle) {
  return handle->error ? handle->error->getCode() : SHARDRT_ERROR_OUT_OF_MEMORY;
}

const char *shardrt_error_get_message(const shardrt_error *handle) {
  return handle->error ? handle->error->what() : "out of memory";
}

void shardrt_error_destroy(shardrt_error *handle) {
  if (handle != &outOfMemory)
    delete handle;
}
