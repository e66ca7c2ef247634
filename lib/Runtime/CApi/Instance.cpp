//===- Instance.cpp - The C API's instances -------------------------------===//

#include "CApi/Boundary.h"

using namespace shardc::runtime;

static Instance &unwrap(shardrt_instance *handle) {
  return *require(handle, "instance")->instance;
}

static void destroy(Instance *instance) {
  // A forked process would wait for ever for threads that it does not have.
  if (!instance->isForked())
    delete instance;
}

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
      readVersioned(chosen.job, "job");
    return new shardrt_instance{
        {new Instance(require(handle, "program")->program, chosen), destroy}};
  });
}

shardrt_error *shardrt_instance_share(shardrt_instance *handle,
                                      shardrt_instance **instance) {
  return createHandle(instance, [&] {
    return new shardrt_instance(*require(handle, "instance"));
  });
}

void shardrt_instance_destroy(shardrt_instance *handle) { delete handle; }

const shardrt_instance_info *
shardrt_instance_get_info(const shardrt_instance *handle) {
  return &handle->instance->getInfo();
}

uint64_t shardrt_instance_get_revision(const shardrt_instance *handle) {
  return handle->instance->getRevision();
}

shardrt_error *shardrt_instance_load_weights(shardrt_instance *instance,
                                             const char *path) {
  return guard([&] { unwrap(instance).loadWeights(require(path, "path")); });
}

shardrt_error *shardrt_instance_save_checkpoint(shardrt_instance *instance,
                                                const char *folder,
                                                const char *metadata) {
  return guard([&] {
    unwrap(instance).saveCheckpoint(require(folder, "folder"),
                                    metadata ? metadata : "");
  });
}

shardrt_error *shardrt_instance_load_checkpoint(
    shardrt_instance *instance, const char *folder,
    const char *(*accept)(void *context, const char *metadata), void *context) {
  auto checkMetadata = [&](const char *metadata) {
    if (const char *reason = accept ? accept(context, metadata) : nullptr)
      failArgument("the checkpoint in '", folder, "' is refused: ", reason);
  };
  return guard([&] {
    unwrap(instance).loadCheckpoint(require(folder, "folder"), checkMetadata);
  });
}

shardrt_error *shardrt_instance_set_weight(shardrt_instance *instance,
                                           const char *name,
                                           const shardrt_tensor *value) {
  return guard([&] {
    unwrap(instance).setWeight(require(name, "name"), *require(value, "value"));
  });
}

shardrt_error *shardrt_instance_get_weight(shardrt_instance *instance,
                                           const char *name,
                                           const shardrt_tensor *value) {
  return guard([&] {
    unwrap(instance).getWeight(require(name, "name"), *require(value, "value"));
  });
}

shardrt_error *shardrt_instance_run(shardrt_instance *instance,
                                    const shardrt_call *call) {
  return guard([&] { unwrap(instance).run(readCall(call)); });
}

shardrt_error *shardrt_instance_start(shardrt_instance *instance,
                                      const shardrt_call *call,
                                      shardrt_request **request) {
  return createHandle(
      request, [&] { return wrap(unwrap(instance).start(readCall(call))); });
}

shardrt_error *shardrt_instance_refuse_call(shardrt_instance *instance,
                                            const char *reason) {
  return guard([&] { unwrap(instance).refuse(require(reason, "reason")); });
}

shardrt_error *shardrt_instance_get_traffic(shardrt_instance *instance,
                                            size_t rank,
                                            shardrt_collective_kind kind,
                                            uint64_t *operations,
                                            uint64_t *bytes) {
  return guard([&] {
    TrafficMeter::Reading reading = unwrap(instance).getTraffic(rank, kind);
    *require(operations, "operations") = reading.operations;
    *require(bytes, "bytes") = reading.bytes;
  });
}

shardrt_error *shardrt_instance_start_trace(shardrt_instance *instance) {
  return guard([&] { unwrap(instance).startTrace(); });
}

shardrt_error *shardrt_instance_stop_trace(shardrt_instance *instance,
                                           const char *path) {
  return guard([&] { unwrap(instance).stopTrace(path); });
}
