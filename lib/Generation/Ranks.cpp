//===- Ranks.cpp - Calls on an instance, in one process or a job ----------===//
//
// The leader's messages differ in the number of their tensors:
//
//   none   a heartbeat
//   one    the end
//   more   a call. The first tensor has the entry point's name, and holds the
//          call's flags and the outputs' dimensions. The inputs follow.
//
//===----------------------------------------------------------------------===//

#include "Ranks.h"

#include <algorithm>
#include <numeric>

namespace shardc::generation {

Call::Tensor::Tensor(shardrt_dtype dtype, std::vector<int64_t> dims)
    : dtype(dtype), shape(std::move(dims)),
      // Only f32 and i64 are read here, and no element is larger.
      bytes(std::accumulate(shape.begin(), shape.end(),
                            int64_t(dtype == SHARDRT_F32 ? 4 : 8),
                            std::multiplies())) {}

Call::Call(const shardrt_program_info &program, std::string_view name) {
  for (const shardrt_entry_info *each :
       std::span(program.entries, program.num_entries))
    if (each->name == name)
      entry = each;
  if (!entry)
    failArgument("the program has no entry point '", name, "'");
}

Call::Tensor &Call::addInput(std::vector<int64_t> shape) {
  if (inputs.size() == entry->num_inputs)
    failArgument("the entry point '", entry->name, "' has too few inputs");
  return inputs.emplace_back(entry->inputs[inputs.size()]->dtype,
                             std::move(shape));
}

void Call::addOutput(std::vector<int64_t> shape) {
  if (countMissingOutputs() == 0)
    failArgument("the entry point '", entry->name, "' has too few outputs");
  outputs.emplace_back(entry->outputs[outputs.size()]->dtype, std::move(shape));
}

std::vector<shardrt_tensor> Call::describe(std::vector<Tensor> &tensors) {
  std::vector<shardrt_tensor> described;
  for (Tensor &tensor : tensors)
    described.push_back({tensor.dtype, uint32_t(tensor.shape.size()),
                         tensor.shape.data(), tensor.bytes.data()});
  return described;
}

static shardrt::Instance share(shardrt_instance *instance) {
  shardrt_instance *shared;
  shardrt::check(shardrt_instance_share(instance, &shared));
  return shardrt::Instance(shared);
}

Ranks::Ranks(shardrt_instance *handle, const shardgen_options &options)
    : instance(share(handle)), info(*shardrt_instance_get_info(handle)),
      flags(options.call_flags),
      ownRevision(shardrt_instance_get_revision(handle)) {
  if (isJob() && !options.is_replicated)
    group = shardrt::createGroup(instance);
}

/// Runs `body`, and notes if the ranks do not outlive its error.
template <typename Body>
auto Ranks::watch(Body body) {
  try {
    return body();
  } catch (const Error &error) {
    if (!isRecoverable(error) && (isJob() || isOnGpus())) {
      isCutOff = true;
      // A stuck GPU or a late process may still use the calls' tensors.
      for (Call &call : calls)
        call.request.reset();
      new std::deque<Call>(std::move(calls));
      calls.clear();
    }
    throw;
  }
}

void Ranks::run(Call &call, std::span<const shardrt_tensor> inputs,
                bool waits) {
  std::vector<shardrt_tensor> outputs = Call::describe(call.outputs);
  shardrt_call described = {};
  described.entry = call.entry->name;
  described.num_inputs = inputs.size();
  described.inputs = inputs.data();
  described.num_outputs = outputs.size();
  described.outputs = outputs.data();
  described.flags = flags;
  ++ownRevision;
  if (waits)
    shardrt::run(instance, described);
  else
    call.request = shardrt::start(instance, described);
}

void Ranks::start(Call call) {
  calls.push_back(std::move(call));
  if (runsAhead())
    run(calls.back(), Call::describe(calls.back().inputs), /*waits=*/false);
}

Call Ranks::finish() {
  watch([&] {
    Call &call = calls.front();
    if (call.request)
      return shardrt::wait(call.request);
    if (group)
      announce(call);
    run(call, Call::describe(call.inputs), /*waits=*/true);
  });
  Call call = std::move(calls.front());
  calls.pop_front();
  return call;
}

bool Ranks::isDisturbed() const {
  return shardrt_instance_get_revision(instance.get()) > ownRevision;
}

void Ranks::reset() {
  calls.clear();
  ownRevision = shardrt_instance_get_revision(instance.get());
}

/// Only the leader's `message` is read.
shardrt::Received Ranks::broadcast(shardrt_data message) {
  shardrt_data_call call = {};
  call.num_local_ranks = 1;
  call.data = &message;
  return shardrt::broadcastData(group, call);
}

void Ranks::announce(Call &call) {
  std::vector<int64_t> header = {int64_t(flags)};
  for (const Call::Tensor &output : call.outputs)
    header.insert(header.end(), output.shape.begin(), output.shape.end());
  int64_t size = header.size();

  std::vector<shardrt_tensor> tensors = Call::describe(call.inputs);
  tensors.insert(tensors.begin(), {SHARDRT_I64, 1, &size, header.data()});
  std::vector<const char *> names = {call.entry->name};
  for (size_t i = 0; i < call.inputs.size(); ++i)
    names.push_back(call.entry->inputs[i]->name);
  broadcast({tensors.size(), names.data(), tensors.data()});
}

void Ranks::sendHeartbeat() {
  if (group)
    watch([&] { broadcast({}); });
}

void Ranks::dismiss() {
  if (!group || isFollower() || isCutOff)
    return;
  const char *name = "end";
  int64_t size = 0;
  shardrt_tensor nothing = {SHARDRT_BOOL, 1, &size, nullptr};
  broadcast({1, &name, &nothing});
}

void Ranks::follow() {
  for (;;) {
    shardrt::Received received = broadcast({});
    const shardrt_data &message = *shardrt_received_get(received.get(), 0);
    if (message.num_tensors == 0)
      continue;
    if (message.num_tensors == 1)
      return;

    Call &call = calls.emplace_back(getProgram(), message.names[0]);
    const auto *header = static_cast<const int64_t *>(message.tensors[0].data);
    flags = *header++;
    for (const shardrt_tensor_info *output :
         std::span(call.entry->outputs, call.entry->num_outputs)) {
      call.addOutput({header, header + output->num_dims});
      header += output->num_dims;
    }
    try {
      watch([&] {
        run(call, {message.tensors + 1, message.num_tensors - 1},
            /*waits=*/true);
      });
    } catch (const Error &error) {
      // The leader has the same error, and deals with it.
      if (!isRecoverable(error)) {
        std::ignore = received.release();
        throw;
      }
    }
    calls.clear();
  }
}

} // namespace shardc::generation
