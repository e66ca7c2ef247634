//===- Error.h - Errors with the runtime's codes ----------------*- C++ -*-===//

#ifndef SHARDC_LIB_GENERATION_ERROR_H
#define SHARDC_LIB_GENERATION_ERROR_H

#include "shardrt/shardrt.hpp"

#include <sstream>

namespace shardc::generation {

using shardrt::Error;

template <typename... Parts>
Error makeError(shardrt_error_code code, const Parts &...parts) {
  std::ostringstream message;
  message.imbue(std::locale::classic());
  (message << ... << parts);
  std::unique_ptr<shardrt_error, shardrt::Deleter> error(
      shardrt_error_create(code, message.str().c_str()));
  return Error(error.get());
}

template <typename... Parts>
[[noreturn]] void failArgument(const Parts &...parts) {
  throw makeError(SHARDRT_ERROR_INVALID_ARGUMENT, parts...);
}

/// Whether the ranks, in a job too, can take another call after `error`.
inline bool isRecoverable(const Error &error) {
  return error.getCode() == SHARDRT_ERROR_INVALID_ARGUMENT ||
         error.getCode() == SHARDRT_ERROR_KERNEL;
}

} // namespace shardc::generation

#endif // SHARDC_LIB_GENERATION_ERROR_H
