//===- CApi.cpp - The functions of shardrt.h ------------------------------===//

#include "Instance.h"
#include "shardrt/shardrt.h"

using namespace shardc::runtime;

struct shardrt_error {
  /// Copying it cannot fail, unlike copying a string.
  std::optional<Error> error;
};

struct shardrt_program {
  std::shared_ptr<const Program> program;
};

struct shardrt_collectives {
  /// Owns the strings in `list`.
  std::shared_ptr<const Program> program;
  std::vector<CollectiveForecast> list;
};

struct shardrt_instance : Instance {
  using Instance::Instance;
};

/// Reports a lack of memory without needing any. It is never written.
static shardrt_error outOfMemory;

/// Runs `body`, and turns its exception into the API's error.
template <typename Body>
static shardrt_error *guard(Body body) noexcept {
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

template <typename T>
static T *require(T *pointer, const char *name) {
  if (!pointer)
    failArgument("'", name, "' is null");
  return pointer;
}

/// A caller with a later header may pass a longer struct, as long as it leaves
/// the fields that this release does not know at their default.
template <typename Struct>
static const Struct &readVersioned(const Struct *value, const char *name) {
  size_t size = require(value, name)->struct_size;
  if (size < sizeof(Struct))
    failArgument("the struct_size of '", name, "' must be ", sizeof(Struct),
                 ", but is ", size);
  const auto *bytes = reinterpret_cast<const char *>(value);
  if (std::any_of(bytes + sizeof(Struct), bytes + size, std::identity()))
    fail(SHARDRT_ERROR_UNSUPPORTED, "'", name,
         "' sets a field of a later release");
  return *value;
}

/// Clears `result` first, so that it is safe to destroy after an error.
template <typename Handle, typename Create>
static shardrt_error *createHandle(Handle **result, Create create) noexcept {
  return guard([&] {
    *require(result, "result") = nullptr;
    *result = create();
  });
}

uint32_t shardrt_api_version() { return SHARDRT_API_VERSION; }

//===----------------------------------------------------------------------===//
// Errors
//===----------------------------------------------------------------------===//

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

//===----------------------------------------------------------------------===//
// Programs
//===----------------------------------------------------------------------===//

shardrt_error *shardrt_program_load_file(const char *path,
                                         shardrt_program **program) {
  return createHandle(program, [&] {
    return new shardrt_program{Program::load(require(path, "path"))};
  });
}

shardrt_error *shardrt_program_load_memory(const void *data, size_t size,
                                           shardrt_program **program) {
  return createHandle(program, [&] {
    const auto *bytes =
        static_cast<const uint8_t *>(size ? require(data, "data") : data);
    return new shardrt_program{
        std::make_shared<Program>(std::vector(bytes, bytes + size))};
  });
}

void shardrt_program_destroy(shardrt_program *handle) { delete handle; }

const shardrt_program_info *
shardrt_program_get_info(const shardrt_program *handle) {
  return &handle->program->getInfo();
}

shardrt_error *shardrt_program_find_entry(const shardrt_program *handle,
                                          const char *name,
                                          const shardrt_entry_info **entry) {
  return guard([&] {
    const Program &program = *require(handle, "program")->program;
    *require(entry, "entry") =
        program.getInfo().entries[program.findEntry(name)];
  });
}

shardrt_error *shardrt_program_infer_shapes(const shardrt_program *handle,
                                            const shardrt_call *call,
                                            int64_t *dims, size_t numDims) {
  return guard([&] {
    const Program &program = *require(handle, "program")->program;
    Signature signature(program,
                        program.findEntry(readVersioned(call, "call").entry));
    signature.bindInputs(*call);
    signature.getOutputShapes(
        {numDims ? require(dims, "dims") : dims, numDims});
  });
}

//===----------------------------------------------------------------------===//
// Collectives
//===----------------------------------------------------------------------===//

const char *shardrt_collective_kind_name(shardrt_collective_kind kind) {
  return getName(kind);
}

shardrt_error *
shardrt_program_list_collectives(const shardrt_program *handle,
                                 const shardrt_call *call,
                                 shardrt_collectives **collectives) {
  return createHandle(collectives, [&] {
    const Program &program = *require(handle, "program")->program;
    size_t entry = program.findEntry(readVersioned(call, "call").entry);
    Signature signature(program, entry);
    if (call->inputs)
      signature.bindInputs(*call);
    return new shardrt_collectives{
        handle->program,
        listCollectives(*program.getSchema().entry_points()->Get(entry),
                        signature.getSizes())};
  });
}

size_t shardrt_collectives_count(const shardrt_collectives *handle) {
  return handle->list.size();
}

const shardrt_collective_info *
shardrt_collectives_get(const shardrt_collectives *handle, size_t index) {
  return index < handle->list.size() ? &handle->list[index].info : nullptr;
}

void shardrt_collectives_destroy(shardrt_collectives *handle) { delete handle; }

//===----------------------------------------------------------------------===//
// Instances
//===----------------------------------------------------------------------===//

shardrt_error *shardrt_instance_create(const shardrt_program *handle,
                                       const shardrt_instance_options *options,
                                       shardrt_instance **instance) {
  return createHandle(instance, [&] {
    shardrt_instance_options chosen = {};
    if (options)
      chosen = readVersioned(options, "options");
    if (chosen.num_devices > 0)
      require(chosen.devices, "devices");
    if (chosen.job)
      require(readVersioned(chosen.job, "job").all_gather, "all_gather");
    return new shardrt_instance(require(handle, "program")->program, chosen);
  });
}

void shardrt_instance_destroy(shardrt_instance *instance) {
  // A forked process would wait for ever for threads that it does not have.
  if (instance && !instance->isForked())
    delete instance;
}

shardrt_error *shardrt_instance_load_weights(shardrt_instance *instance,
                                             const char *path) {
  return guard([&] {
    require(instance, "instance")->loadWeights(require(path, "path"));
  });
}

shardrt_error *shardrt_instance_set_weight(shardrt_instance *instance,
                                           const char *name,
                                           const shardrt_tensor *value) {
  return guard([&] {
    require(instance, "instance")
        ->setWeight(require(name, "name"), *require(value, "value"));
  });
}

shardrt_error *shardrt_instance_get_weight(shardrt_instance *instance,
                                           const char *name,
                                           const shardrt_tensor *value) {
  return guard([&] {
    require(instance, "instance")
        ->getWeight(require(name, "name"), *require(value, "value"));
  });
}

shardrt_error *shardrt_instance_run(shardrt_instance *instance,
                                    const shardrt_call *call) {
  return guard(
      [&] { require(instance, "instance")->run(readVersioned(call, "call")); });
}

shardrt_error *shardrt_instance_get_traffic(shardrt_instance *instance,
                                            size_t rank,
                                            shardrt_collective_kind kind,
                                            uint64_t *operations,
                                            uint64_t *bytes) {
  return guard([&] {
    TrafficMeter::Reading reading =
        require(instance, "instance")->getTraffic(rank, kind);
    *require(operations, "operations") = reading.operations;
    *require(bytes, "bytes") = reading.bytes;
  });
}
