//===- Instance.h - A program with its ranks started ------------*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_SESSION_INSTANCE_H
#define SHARDC_LIB_RUNTIME_SESSION_INSTANCE_H

#include "Base/TaskQueue.h"
#include "Execution/ConsistencyCheck.h"
#include "Execution/Executor.h"
#include "Execution/GraphCache.h"
#include "Execution/RankThreads.h"
#include "Execution/Signature.h"
#include "HAL/DeviceGroup.h"
#include "Session/Group/Memberships.h"
#include "Session/Job.h"
#include "Session/StartedCall.h"

#include <atomic>
#include <deque>
#include <functional>
#include <mutex>

namespace shardc::runtime {

class LoadPlan;

/// Checks each request, and then has all ranks carry it out. Thread-safe.
class Instance : public std::enable_shared_from_this<Instance> {
public:
  /// Lets a benchmark stand between the ranks and their transport.
  using TransportWrapper =
      std::function<std::unique_ptr<Transport>(std::unique_ptr<Transport>)>;

  Instance(const std::shared_ptr<const Program> &program,
           const shardrt_instance_options &options,
           const TransportWrapper &wrap = std::identity());
  ~Instance();

  const shardrt_instance_info &getInfo() const { return ownInfo; }
  const shardrt_program_info &getProgramInfo() const { return info; }
  uint64_t getRevision() const { return revision; }

  void loadWeights(const std::string &path);
  void saveCheckpoint(const std::string &folder, std::string_view metadata);
  /// `checkMetadata` refuses the checkpoint by failing.
  void loadCheckpoint(const std::string &folder,
                      FunctionRef<void(const char *)> checkMetadata);
  void setWeight(std::string_view name, const shardrt_tensor &value);
  void getWeight(std::string_view name, const shardrt_tensor &value);
  void run(const shardrt_call &call);
  /// The result owns a share of the instance, until it is released.
  Request &start(const shardrt_call &call);
  void recycle(StartedCall &started);
  /// In a job, fails the request that the other processes are making.
  void refuse(std::string_view reason);
  TrafficMeter::Reading getTraffic(size_t rank, shardrt_collective_kind kind);
  void startTrace();
  /// A null `path` throws the trace away.
  void stopTrace(const char *path);

  /// Whether this is a copy in a forked process, which lacks the threads.
  bool isForked() const { return countForks() != numForks; }
  void checkNotForked() const;

  /// Runs `request` in the background, before any later one.
  void post(Request &request);
  /// Whether `request` is done. This does not wait for it.
  bool poll(const Request &request);
  void await(const Request &request);
  const DeviceGroup &getDevices() const { return *devices; }

  /// For `Group`. Hold this lock while calling the methods below.
  std::unique_lock<std::mutex> acquireLock();
  /// `index` counts the local ranks.
  void onEachRank(FunctionRef<void(int index)> task);
  Memberships &getMemberships(int index) { return ranks[index]->memberships; }
  void checkOrRefuse(FunctionRef<void()> check);
  void agreeOn(ConsistencyCheck::Digest digest,
               FunctionRef<std::string()> describe,
               ConsistencyCheck::Values values = {});

private:
  struct Rank {
    Rank(const format::Program &program, const Sizes &sizes, int rank,
         bool isMultiProcess, Device &device, Transport &transport);

    RankContext context;
    /// Only in a job.
    std::optional<ConsistencyCheck> agreement;
    Memberships memberships;
    RankWeights weights;
    ArgumentBlocks blocks;
    /// One for each entry point. They take turns with `scratch`.
    std::vector<Executor> executors;
    DeviceMemory scratch;
  };

  Instance(const std::shared_ptr<const Program> &program,
           const shardrt_instance_options &options,
           const std::optional<Job> &job, const TransportWrapper &wrap);

  /// The forks that have led to this process since the first instance.
  static uint64_t countForks();

  std::unique_lock<std::mutex> acquireLockEvenIfFailed();
  void checkHasRecovered() const;
  std::unique_lock<std::recursive_mutex> lockGpus() const;
  void noteGpusAreBusy() const;
  void dispatch(FunctionRef<void(int index)> task);
  void tellRefusal(std::string_view reason);
  void agreeOnCall(size_t entry, const shardrt_call &call, int64_t graphHash);
  /// Returns the weight's index.
  size_t admitWeight(std::string_view name, const shardrt_tensor &value);
  /// In a job, these return whether all processes have the same values.
  bool checkAndCompareValues(const LoadPlan &plan, const std::string &path);
  bool compareValues(size_t weight, const shardrt_tensor &value);
  void checkIsSet(size_t weight) const;
  /// After a vote whose first value identifies a process's files: its position
  /// among the processes that have those very files, and their number.
  std::pair<size_t, size_t> findShareOfFiles(int64_t identity) const;
  void resumeLocked(const std::string &folder, bool takesState,
                    FunctionRef<void(const char *)> checkMetadata);

  // The stages of a call.
  CheckedCall prepareCall(const shardrt_call &request);
  CheckedCall checkCall(const shardrt_call &request);
  void admitCall(size_t entry, const shardrt_call &call);
  void bindOnRank(int index, const CheckedCall &call);
  bool conflictsWith(const StartedCall &earlier, const CheckedCall &call) const;
  bool makeGraphKey(const CheckedCall &call);
  std::optional<size_t> findGraph(CheckedCall call);
  void enqueueOnRank(int index, const CheckedCall &call);
  void runLocked(const shardrt_call &request);
  void enqueueLocked(StartedCall &started);
  void finishOldestCall();
  void finishCalls();
  void failCallsInFlight(const std::exception_ptr &failure);
  void checkStatus(int32_t status) const;

  std::shared_ptr<const Program> program;
  const shardrt_program_info &info;
  LocalRanks local;
  shardrt_instance_info ownInfo;
  /// Held while the members below are made and destroyed.
  std::unique_lock<std::recursive_mutex> lifetimeLock;
  std::unique_ptr<DeviceGroup> devices;
  std::unique_ptr<Transport> transport;
  std::vector<Signature> signatures;
  std::vector<bool> isWeightSet;
  std::vector<std::unique_ptr<Rank>> ranks;
  RankThreads threads;
  /// The message of a failure that a device did not recover from.
  std::optional<std::string> fatalFailure;
  /// Whatever may write weights or state adds one first, under `mutex`.
  std::atomic<uint64_t> revision = 0;

  /// These serve the call that is being prepared.
  std::unique_ptr<bool[]> isInputOnGpu, isOutputOnGpu;
  std::vector<int64_t> graphKey;
  GraphCache graphs;
  /// On the devices and not finished, with the oldest first.
  std::vector<StartedCall *> callsInFlight;
  std::mutex mutex;

  std::deque<StartedCall> startedCalls;
  std::vector<StartedCall *> idleCalls;
  /// Guards the two lists above.
  std::mutex idleCallsMutex;
  TaskQueue queue;
  uint64_t numForks = countForks();
};

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_SESSION_INSTANCE_H
