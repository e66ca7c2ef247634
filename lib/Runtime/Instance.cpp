//===- Instance.cpp - A program with its ranks started --------------------===//

#include "Instance.h"

#include "Checkpoint.h"
#include "Job.h"
#include "TensorType.h"
#include "Trace/ChromeTrace.h"

namespace shardc::runtime {

static std::chrono::milliseconds
getTimeout(const shardrt_instance_options &options) {
  // Decades, which the clock's nanoseconds can still count.
  constexpr uint64_t kLongest = uint64_t(1) << 41;
  if (options.timeout_ms == 0)
    return std::chrono::minutes(10);
  return std::chrono::milliseconds(std::min(options.timeout_ms, kLongest));
}

/// The most that a rank puts into one reduction.
static int64_t findLargestReduction(const format::Program &program) {
  __int128 largest = sizeof(int32_t);
  auto addPartial = [&](const Tables<format::Tensor> &tensors) {
    for (const format::Tensor *tensor : tensors)
      if (tensor->partial()->size() > 0)
        largest = std::max<__int128>(largest, tensor->max_local_bytes());
  };
  addPartial(*program.weights());
  for (const format::EntryPoint *entry : *program.entry_points()) {
    addPartial(*entry->outputs());
    for (const format::Step *step : *entry->schedule()) {
      const auto *start = step->action_as_CollectiveStart();
      if (!start || start->kind() > format::CollectiveKind::ReduceScatter)
        continue;
      __int128 bytes = 0;
      for (const format::Transfer *transfer : *start->transfers())
        bytes += transfer->max_source_bytes();
      largest = std::max(largest, bytes);
    }
  }
  return std::min<__int128>(largest, INT64_MAX);
}

Instance::Rank::Rank(const format::Program &program, const Sizes &sizes,
                     int rank, bool isAlone, Device &device,
                     Transport &transport)
    : context(program, rank, isAlone, device, transport),
      weights(program, sizes, context) {
  int64_t scratchBytes = 0;
  for (const format::EntryPoint *entry : *program.entry_points()) {
    executors.emplace_back(program, *entry, context);
    scratchBytes = std::max(scratchBytes, executors.back().getScratchBytes());
  }
  scratch = device.allocate(scratchBytes);
}

Instance::Instance(const std::shared_ptr<const Program> &program,
                   const shardrt_instance_options &options)
    : Instance(program, options,
               options.job ? std::optional(joinJob(*options.job, *program))
                           : std::nullopt) {}

Instance::Instance(const std::shared_ptr<const Program> &program,
                   const shardrt_instance_options &options,
                   const std::optional<Bootstrap> &bootstrap)
    : program(program), info(program->getInfo()),
      local(bootstrap ? LocalRanks{bootstrap->rank, 1}
                      : LocalRanks{0, program->getNumRanks()}),
      lifetimeTurn(takeTurnOnGpus()),
      devices(createDevices(program->getSchema(), local,
                            {options.devices, options.num_devices},
                            getTimeout(options))),
      transport(createTransport(
          options.transport ? options.transport : "",
          {.numRanks = program->getNumRanks(),
           .gpus = devices->getGpus(),
           .largestReduction = findLargestReduction(program->getSchema()),
           .bootstrap = bootstrap})),
      ranks(local.count), threads(local.count, *transport) {
  for (size_t entry = 0; entry < info.num_entries; ++entry)
    signatures.emplace_back(*program, entry);
  for (size_t weight = 0; weight < info.num_weights; ++weight)
    isWeightSet.push_back(info.weights[weight]->role == SHARDRT_ROLE_STATE);

  Sizes sizes(program->getSchema());
  bool isAlone = local.count < program->getNumRanks();
  onEachRank([&](int index) {
    ranks[index] = std::make_unique<Rank>(
        program->getSchema(), sizes, local.first + index, isAlone,
        *devices->getDevices()[index], *transport);
  });
  for (const std::unique_ptr<Rank> &rank : ranks)
    rank->weights.share([&](int other) -> const RankWeights & {
      return ranks[other]->weights;
    });
  lifetimeTurn = {};
}

void Instance::loadWeights(const std::string &path) {
  Checkpoint checkpoint(path);
  std::vector<std::pair<size_t, StoredWeight>> found;
  for (size_t weight = 0; weight < info.num_weights; ++weight)
    if (auto stored =
            checkpoint.find(*info.weights[weight],
                            *program->getSchema().weights()->Get(weight)))
      found.emplace_back(weight, *stored);

  // If reading fails midway, no call may run on a mix of old and new.
  auto turn = takeTurn();
  for (auto [weight, stored] : found)
    isWeightSet[weight] = false;
  onEachRank([&](int index) {
    for (auto [weight, stored] : found)
      ranks[index]->weights.load(weight, stored);
  });
  for (auto [weight, stored] : found)
    isWeightSet[weight] = true;
}

void Instance::setWeight(std::string_view name, const shardrt_tensor &value) {
  size_t weight = program->findWeight(name);
  checkWeight(*info.weights[weight], value);
  auto turn = takeTurn();
  admitWeight(weight, value);
  onEachRank(
      [&](int index) { ranks[index]->weights.set(weight, getData(value)); });
  isWeightSet[weight] = true;
}

void Instance::getWeight(std::string_view name, const shardrt_tensor &value) {
  size_t weight = program->findWeight(name);
  checkWeight(*info.weights[weight], value);
  auto turn = takeTurn();
  checkIsSet(weight);
  admitWeight(weight, value);
  onEachRank(
      [&](int index) { ranks[index]->weights.get(weight, getData(value)); });
}

void Instance::run(const shardrt_call &call) {
  size_t entry = program->findEntry(call.entry);
  auto turn = takeTurn();
  Signature &signature = signatures[entry];
  signature.bindInputs(call, devices.get());
  signature.checkBuffers(call);
  for (size_t weight = 0; weight < info.num_weights; ++weight)
    checkIsSet(weight);
  const shardrt_entry_info &expected = *info.entries[entry];
  devices->admit(
      {{"input", expected.inputs, {call.inputs, call.num_inputs}},
       {"output", expected.outputs, {call.outputs, call.num_outputs}}},
      call.stream);

  int32_t status = 0;
  onEachRank([&](int index) {
    Rank &rank = *ranks[index];
    traceCall(rank.context.timeline.get(), expected.name, [&] {
      rank.executors[entry].start(call, signature.getSizes(), rank.weights,
                                  rank.scratch.get());
    });
    int32_t agreed = rank.executors[entry].finish(rank.scratch.get());
    if (index == 0)
      status = agreed;
  });
  if (status == 0)
    return;
  const auto &failures = *program->getSchema().failures();
  if (uint32_t(status) > failures.size())
    failMalformed("a kernel set the unknown status ", status);
  fail(SHARDRT_ERROR_KERNEL, convert(failures[status - 1]));
}

TrafficMeter::Reading Instance::getTraffic(size_t rank,
                                           shardrt_collective_kind kind) {
  if (rank >= info.num_ranks)
    failArgument("there is no rank ", rank, " among ", info.num_ranks);
  size_t index = rank - local.first;
  if (index >= ranks.size())
    failArgument("rank ", rank, " is in another process");
  if (size_t(kind) >= TrafficMeter::kNumKinds)
    failArgument("there is no collective kind ", int(kind));
  auto turn = takeTurn();
  return ranks[index]->context.meter.read(kind);
}

void Instance::startTrace() {
  auto turn = takeTurn();
  for (const std::unique_ptr<Rank> &rank : ranks)
    rank->context.timeline = std::make_unique<Timeline>(
        rank->context.rank, rank->context.device.createStopwatch());
}

void Instance::stopTrace(const char *path) {
  auto turn = takeTurnEvenIfFailed();
  std::vector<const Timeline *> timelines;
  for (const std::unique_ptr<Rank> &rank : ranks)
    timelines.push_back(rank->context.timeline.get());
  if (std::ranges::count(timelines, nullptr))
    failArgument("no trace has been started");
  if (path)
    writeChromeTrace(path, timelines);
  for (const std::unique_ptr<Rank> &rank : ranks)
    rank->context.timeline.reset();
}

std::unique_lock<std::mutex> Instance::takeTurnEvenIfFailed() {
  if (isForked())
    fail(SHARDRT_ERROR_UNSUPPORTED,
         "the instance was created before a fork; create one in this process");
  return std::unique_lock(mutex);
}

std::unique_lock<std::mutex> Instance::takeTurn() {
  auto turn = takeTurnEvenIfFailed();
  if (fatalFailure)
    fail(SHARDRT_ERROR_ABORTED,
         "the instance has not recovered from an earlier error: ",
         *fatalFailure);
  return turn;
}

/// NCCL needs one order of collectives on all GPUs, across instances too.
std::unique_lock<std::recursive_mutex> Instance::takeTurnOnGpus() const {
  static std::recursive_mutex gpusMutex;
  if (local.count == 1 || std::string_view(info.target) != "cuda")
    return {};
  return std::unique_lock(gpusMutex);
}

void Instance::onEachRank(FunctionRef<void(int)> task) {
  auto turn = takeTurnOnGpus();
  try {
    threads.run([&](int index) {
      transport->check();
      try {
        task(index);
        devices->getDevices()[index]->synchronize();
      } catch (const Error &) {
        // The transport can say better than a device what it was waiting for.
        transport->check();
        throw;
      }
      transport->check();
      if (Timeline *timeline = ranks[index]->context.timeline.get())
        timeline->commit();
    });
  } catch (const std::exception &error) {
    for (const std::unique_ptr<Rank> &rank : ranks)
      if (rank && rank->context.timeline)
        rank->context.timeline->discard();
    bool canGoOn = true;
    for (const std::shared_ptr<Device> &device : devices->getDevices())
      canGoOn &= device->recover();
    if (!canGoOn)
      fatalFailure = error.what();
    throw;
  }
}

void Instance::admitWeight(size_t weight, const shardrt_tensor &value) {
  devices->admit({{"weight", info.weights + weight, {&value, 1}}},
                 /*stream=*/nullptr);
}

void Instance::checkIsSet(size_t weight) const {
  if (!isWeightSet[weight])
    failArgument(describe("weight", *info.weights[weight]), " must be ",
                 formatType(*info.weights[weight]),
                 ", but has been neither loaded nor set");
}

} // namespace shardc::runtime
