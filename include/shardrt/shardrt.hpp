//===- shardrt.hpp - Owning handles for the C API ---------------*- C++ -*-===//
//
// Adds ownership and exceptions to shardrt.h, and nothing else. Pass `get()` of
// a handle to any function of the C API, and that function's result to `check`.
//
//===----------------------------------------------------------------------===//

#ifndef SHARDRT_SHARDRT_HPP
#define SHARDRT_SHARDRT_HPP

#include "shardrt/shardrt.h"

#include <memory>
#include <stdexcept>

namespace shardrt {

struct Deleter {
  void operator()(shardrt_error *p) const { shardrt_error_destroy(p); }
  void operator()(shardrt_program *p) const { shardrt_program_destroy(p); }
  void operator()(shardrt_instance *p) const { shardrt_instance_destroy(p); }
  void operator()(shardrt_collectives *p) const {
    shardrt_collectives_destroy(p);
  }
};

using Program = std::unique_ptr<shardrt_program, Deleter>;
using Instance = std::unique_ptr<shardrt_instance, Deleter>;
using Collectives = std::unique_ptr<shardrt_collectives, Deleter>;

class Error : public std::runtime_error {
public:
  explicit Error(const shardrt_error *error)
      : std::runtime_error(shardrt_error_get_message(error)),
        code(shardrt_error_get_code(error)) {}

  shardrt_error_code getCode() const { return code; }

private:
  shardrt_error_code code;
};

/// Takes over `error`, and throws it unless it is null.
inline void check(shardrt_error *error) {
  if (std::unique_ptr<shardrt_error, Deleter> owner{error})
    throw Error(error);
}

inline Program loadProgram(const char *path) {
  shardrt_program *program;
  check(shardrt_program_load_file(path, &program));
  return Program(program);
}

inline Program loadProgram(const void *data, size_t size) {
  shardrt_program *program;
  check(shardrt_program_load_memory(data, size, &program));
  return Program(program);
}

inline Collectives listCollectives(const Program &program,
                                   const shardrt_call &call) {
  shardrt_collectives *collectives;
  check(shardrt_program_list_collectives(program.get(), &call, &collectives));
  return Collectives(collectives);
}

/// Fills in the `struct_size` of `options`.
inline Instance createInstance(const Program &program,
                               shardrt_instance_options options = {}) {
  options.struct_size = sizeof(options);
  shardrt_instance *instance;
  check(shardrt_instance_create(program.get(), &options, &instance));
  return Instance(instance);
}

} // namespace shardrt

#endif // SHARDRT_SHARDRT_HPP
