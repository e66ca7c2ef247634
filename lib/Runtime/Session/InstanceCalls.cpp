//===- InstanceCalls.cpp - Runs entry points ------------------------------===//

#include "Session/Instance.h"

#include "Base/TensorType.h"

namespace shardc::runtime {

void Instance::run(const shardrt_call &call) {
  auto lock = acquireLock();
  runLocked(call);
}

void Instance::runLocked(const shardrt_call &request) {
  devices->getDevices().front()->withContext([&] {
    CheckedCall call = prepareCall(request);
    int32_t status = 0;
    dispatch([&](int index) {
      enqueueOnRank(index, call);
      int32_t agreed = ranks[index]->executors[call.entry].finish(call.fence);
      if (index == 0)
        status = agreed;
    });
    checkStatus(status);
  });
}

void Instance::checkStatus(int32_t status) const {
  if (status == 0)
    return;
  const auto &failures = *program->getSchema().failures();
  if (uint32_t(status) > failures.size())
    failMalformed("a kernel set the unknown status ", status);
  fail(SHARDRT_ERROR_KERNEL, convert(failures[status - 1]));
}

/// Does all that comes before `enqueueOnRank`. At most one call is in flight.
CheckedCall Instance::prepareCall(const shardrt_call &request) {
  static_assert(kMaxCallsInFlight == 2);
  std::optional<CheckedCall> call;
  bool wantsGraph = false;
  checkOrRefuse([&] {
    call.emplace(checkCall(request));
    if (devices->getDevices().front()->usesHostMemory())
      return;
    auto bind = [&] {
      for (int index = 0; index < local.count; ++index)
        bindOnRank(index, *call);
    };
    bind();
    if (!callsInFlight.empty() && conflictsWith(*callsInFlight[0], *call)) {
      finishCalls();
      bind();
    }
    checkHasRecovered();
    wantsGraph = makeGraphKey(*call);
  });
  if (!callsInFlight.empty())
    call->fence = 1 - callsInFlight[0]->fence;

  // NCCL needs all ranks to record together, and to replay what they recorded
  // together. So in a job the key has those of all processes.
  if (std::optional<ConsistencyCheck> &agreement = ranks.front()->agreement) {
    agreeOnCall(call->entry, request,
                wantsGraph ? GraphCache::hash(graphKey) : 0);
    for (size_t rank = 0; wantsGraph && rank < info.num_ranks; ++rank) {
      graphKey.push_back(agreement->getValues(rank)[1]);
      wantsGraph = graphKey.back() != 0;
    }
  }
  if (wantsGraph)
    call->graph = findGraph(*call);
  ++revision;
  return *call;
}

CheckedCall Instance::checkCall(const shardrt_call &request) {
  size_t entry = program->findEntry(request.entry);
  if (request.flags & ~uint64_t(SHARDRT_CALL_ALLOW_TF32))
    fail(SHARDRT_ERROR_UNSUPPORTED, "the call sets a flag of a later release");

  // The host is about to read the inputs that are sizes.
  const shardrt_entry_info &expected = *info.entries[entry];
  if (request.inputs && request.num_inputs == expected.num_inputs)
    for (size_t i = 0; !callsInFlight.empty() && i < request.num_inputs; ++i)
      if (expected.inputs[i]->symbol &&
          callsInFlight[0]->writes(
              {SHARDRT_I64, 0, nullptr, request.inputs[i].data}))
        finishCalls();

  Signature &signature = signatures[entry];
  signature.bindInputs(request, devices.get());
  signature.checkBuffers(request, local);
  for (size_t weight = 0; weight < info.num_weights; ++weight)
    checkIsSet(weight);
  admitCall(entry, request);
  return {request, entry, signature.getSizes(), isInputOnGpu.get(),
          isOutputOnGpu.get()};
}

void Instance::admitCall(size_t entry, const shardrt_call &call) {
  const shardrt_entry_info &expected = *info.entries[entry];
  devices->admit({{"input",
                   expected.inputs,
                   {call.inputs, call.num_inputs},
                   isInputOnGpu.get()},
                  {"output",
                   expected.outputs,
                   {call.outputs, call.num_outputs},
                   isOutputOnGpu.get()}},
                 call.stream);
  // One by one, as they may be on different GPUs.
  auto admitShards = [&](const char *what,
                         std::span<const shardrt_tensor_info *const> infos,
                         const shardrt_tensor *const *shards) {
    for (size_t i = 0; i < infos.size(); ++i)
      for (int index = 0; index < local.count; ++index)
        if (const shardrt_tensor *shard = findShard(shards, i, index))
          devices->admit({{what, &infos[i], {shard, 1}}}, call.stream);
  };
  admitShards("a shard of input", {expected.inputs, expected.num_inputs},
              call.input_shards);
  admitShards("a shard of output", {expected.outputs, expected.num_outputs},
              call.output_shards);
}

void Instance::bindOnRank(int index, const CheckedCall &call) {
  Rank &rank = *ranks[index];
  rank.executors[call.entry].bind(call, rank.weights, rank.scratch.get());
}

/// Sets `graphKey` for the bound call, unless that is to run without a graph.
bool Instance::makeGraphKey(const CheckedCall &call) {
  graphKey = {int64_t(call.entry), int64_t(call.request.flags)};
  for (int64_t symbol : signatures[call.entry].getSymbols())
    graphKey.push_back(symbol);
  for (const std::unique_ptr<Rank> &rank : ranks) {
    const Executor &executor = rank->executors[call.entry];
    // A trace times each step, which a graph would hide.
    if (!executor.canBeRecorded() || rank->context.timeline)
      return false;
    executor.addToGraphKey(graphKey);
  }
  return true;
}

/// Returns the graph for `graphKey`, which it records if that is due.
std::optional<size_t> Instance::findGraph(CheckedCall call) {
  std::optional<GraphCache::Choice> choice = graphs.choose(graphKey);
  if (!choice)
    return std::nullopt;
  call.graph = choice->graph;
  if (!choice->mustRecord)
    return call.graph;

  // No rank launches before all have recorded. Recording allocates, and so may
  // wait for a GPU that is itself waiting for this rank in a collective.
  bool isRecorded = true;
  dispatch([&](int index) {
    if (ranks[index]->executors[call.entry].record(call))
      return;
    if (info.num_ranks > 1)
      fail(SHARDRT_ERROR_ABORTED, "rank ", local.first + index,
           " cannot record a CUDA graph: its GPU is out of memory, or another "
           "thread has synchronized it; SHARDRT_CUDA_GRAPHS=0 turns graphs "
           "off");
    isRecorded = false;
  });
  if (isRecorded)
    return call.graph;
  graphs.forget(choice->graph);
  return std::nullopt;
}

void Instance::enqueueOnRank(int index, const CheckedCall &call) {
  Rank &rank = *ranks[index];
  // `prepareCall` leaves this to the ranks' own threads where it can.
  if (rank.context.device.usesHostMemory())
    bindOnRank(index, call);
  traceCall(rank.context.timeline.get(), info.entries[call.entry]->name,
            [&] { rank.executors[call.entry].enqueue(call); });
}

} // namespace shardc::runtime
