//===- Instance.cpp - A program with its ranks started --------------------===//

#include "Session/Instance.h"

#include "Base/TensorType.h"
#include "Execution/Trace/ChromeTrace.h"
#include "Program/Schedule.h"
#include "Session/Backends.h"
#include "Session/MemoryNeed.h"

#include <pthread.h>

namespace shardc::runtime {

/// For the instances that have several GPUs.
static std::recursive_mutex gpusMutex;
/// The one of those that may have left calls in flight, or null.
static const Instance *instanceOnGpus = nullptr;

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
  // Nothing foretells a group's, which should not take too many steps.
  __int128 largest = 1 << 20;
  auto addPartial = [&](const Tables<format::Tensor> &tensors) {
    for (const format::Tensor *tensor : tensors)
      if (tensor->partial()->size() > 0)
        largest = std::max<__int128>(largest, tensor->max_local_bytes());
  };
  addPartial(*program.weights());
  for (const format::EntryPoint *entry : *program.entry_points())
    addPartial(*entry->outputs());
  forEachStep(program, [&](const format::Step &step) {
    const auto *start = step.action_as_CollectiveStart();
    if (!start || start->kind() > format::CollectiveKind::ReduceScatter)
      return;
    __int128 bytes = 0;
    for (const format::Transfer *transfer : *start->transfers())
      bytes += transfer->max_source_bytes();
    largest = std::max(largest, bytes);
  });
  return std::min<__int128>(largest, INT64_MAX);
}

static std::unique_ptr<DeviceGroup>
createDevices(const Program &program, LocalRanks local,
              const shardrt_instance_options &options,
              const std::optional<Job> &job) {
  std::span ordinals(options.devices, options.num_devices);
  if (job && ordinals.empty() &&
      std::string_view(program.getInfo().target) == "cuda")
    ordinals = {&job->gpu, 1};
  std::unique_ptr<DeviceGroup> devices;
  auto create = [&] {
    devices = createDevices(program.getSchema(), local, ordinals,
                            getTimeout(options), options.threads_per_rank);
  };
  job ? job->bootstrap.doTogether(create) : create();
  return devices;
}

Instance::Rank::Rank(const format::Program &program, const Sizes &sizes,
                     int rank, bool isMultiProcess, Device &device,
                     Transport &transport)
    : context(program, rank, isMultiProcess, device, transport),
      agreement(isMultiProcess
                    ? std::make_optional<ConsistencyCheck>(context, transport)
                    : std::nullopt),
      memberships(context, transport), weights(program, sizes, context),
      blocks(device) {
  int64_t scratchBytes = 0;
  for (const format::EntryPoint *entry : *program.entry_points()) {
    executors.emplace_back(program, *entry, context, blocks);
    scratchBytes = std::max(scratchBytes, executors.back().getScratchBytes());
  }
  scratch = device.allocate(scratchBytes);
}

Instance::Instance(const std::shared_ptr<const Program> &program,
                   const shardrt_instance_options &options,
                   const TransportWrapper &wrap)
    : Instance(program, options,
               joinJob(options, *program, getTimeout(options)), wrap) {}

Instance::Instance(const std::shared_ptr<const Program> &program,
                   const shardrt_instance_options &options,
                   const std::optional<Job> &job, const TransportWrapper &wrap)
    : program(program), info(program->getInfo()),
      local(job ? LocalRanks{job->bootstrap.rank, 1}
                : checkLocalRanks({0, program->getNumRanks()})),
      ownInfo{size_t(local.first), size_t(local.count), &info},
      lifetimeLock(lockGpus()),
      devices(createDevices(*program, local, options, job)),
      transport(wrap(createTransport(
          job                 ? job->transport.c_str()
          : options.transport ? options.transport
                              : "",
          {.numRanks = program->getNumRanks(),
           .gpus = devices->getGpus(),
           .largestReduction = findLargestReduction(program->getSchema()),
           .bootstrap = job ? std::optional(job->bootstrap) : std::nullopt,
           .timeout = getTimeout(options)}))),
      ranks(local.count), threads(local.count, *transport) {
  size_t numTensors = 0;
  for (size_t entry = 0; entry < info.num_entries; ++entry) {
    signatures.emplace_back(*program, entry);
    numTensors = std::max({numTensors, info.entries[entry]->num_inputs,
                           info.entries[entry]->num_outputs});
  }
  isInputOnGpu = std::make_unique<bool[]>(numTensors);
  isOutputOnGpu = std::make_unique<bool[]>(numTensors);
  graphKey.reserve(2 + info.num_symbols + 3 * numTensors * local.count +
                   info.num_ranks);
  callsInFlight.reserve(kMaxCallsInFlight);
  for (size_t weight = 0; weight < info.num_weights; ++weight)
    isWeightSet.push_back(info.weights[weight]->role == SHARDRT_ROLE_STATE);

  Sizes sizes(program->getSchema());
  bool isMultiProcess = local.count < program->getNumRanks();
  try {
    onEachRank([&](int index) {
      ranks[index] = std::make_unique<Rank>(
          program->getSchema(), sizes, local.first + index, isMultiProcess,
          *devices->getDevices()[index], *transport);
    });
  } catch (const Error &error) {
    if (error.getCode() != SHARDRT_ERROR_OUT_OF_MEMORY)
      throw;
    fail(error.getCode(), error.what(), "; ", describeRankNeed(*program));
  }
  if (devices->getDevices().front()->usesHostMemory())
    checkFitsHostMemory(*program, local);
  for (const std::unique_ptr<Rank> &rank : ranks)
    rank->weights.share([&](int other) -> const RankWeights & {
      return ranks[other]->weights;
    });
  lifetimeLock = {};
}

Instance::~Instance() {
  queue.drain();
  lifetimeLock = lockGpus();
  if (lifetimeLock)
    instanceOnGpus = nullptr;
  if (transport->mayUseBuffers())
    std::ignore = ranks.front().release();
  else if (ranks.front()->agreement && !fatalFailure)
    ranks.front()->agreement->leave();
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
  auto lock = acquireLock();
  return ranks[index]->context.meter.read(kind);
}

void Instance::startTrace() {
  auto lock = acquireLock();
  for (const std::unique_ptr<Rank> &rank : ranks)
    rank->context.timeline = std::make_unique<Timeline>(
        rank->context.rank, rank->context.device.createStopwatch());
}

void Instance::stopTrace(const char *path) {
  auto lock = acquireLockEvenIfFailed();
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

/// Asking for the process's id instead would double the time of a small call.
uint64_t Instance::countForks() {
  static uint64_t count = 0;
  static const int error = pthread_atfork(nullptr, nullptr, [] { ++count; });
  if (error)
    throw std::bad_alloc();
  return count;
}

void Instance::checkNotForked() const {
  if (isForked())
    fail(SHARDRT_ERROR_UNSUPPORTED,
         "the instance was created before a fork; create one in this process");
}

void Instance::post(Request &request) {
  checkNotForked();
  queue.post(request);
}

std::unique_lock<std::mutex> Instance::acquireLockEvenIfFailed() {
  checkNotForked();
  queue.drain();
  std::unique_lock lock(mutex);
  finishCalls();
  return lock;
}

std::unique_lock<std::mutex> Instance::acquireLock() {
  auto lock = acquireLockEvenIfFailed();
  checkHasRecovered();
  return lock;
}

void Instance::checkHasRecovered() const {
  if (fatalFailure)
    fail(SHARDRT_ERROR_ABORTED,
         "the instance has not recovered from an earlier error: ",
         *fatalFailure);
}

/// NCCL needs one order of collectives on all GPUs, across instances too.
std::unique_lock<std::recursive_mutex> Instance::lockGpus() const {
  if (local.count == 1 || std::string_view(info.target) != "cuda")
    return {};
  std::unique_lock lock(gpusMutex);
  if (instanceOnGpus && instanceOnGpus != this)
    std::exchange(instanceOnGpus, nullptr)->devices->drain();
  return lock;
}

/// To be called before the lock of `lockGpus` is released.
void Instance::noteGpusAreBusy() const {
  if (lockGpus())
    instanceOnGpus = this;
}

void Instance::onEachRank(FunctionRef<void(int)> task) {
  dispatch([&](int index) {
    task(index);
    devices->getDevices()[index]->synchronize();
  });
}

/// Like `onEachRank`, but it is up to `task` to wait for its device. It must
/// while a trace is being taken.
void Instance::dispatch(FunctionRef<void(int)> task) {
  auto lock = lockGpus();
  try {
    threads.run([&](int index) {
      transport->check();
      try {
        devices->getDevices()[index]->withContext([&] { task(index); });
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
    for (const std::unique_ptr<Rank> &rank : ranks) {
      if (!rank)
        continue;
      rank->blocks.dropOutputs();
      if (rank->context.timeline)
        rank->context.timeline->discard();
    }
    graphs.clear();
    bool canGoOn = true;
    for (const std::shared_ptr<Device> &device : devices->getDevices())
      canGoOn &= device->recover();
    if (!canGoOn)
      fatalFailure = error.what();
    failCallsInFlight(std::current_exception());
    throw;
  }
}

} // namespace shardc::runtime
