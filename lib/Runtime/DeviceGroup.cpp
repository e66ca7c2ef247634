//===- DeviceGroup.cpp - The devices of an instance's ranks ---------------===//

#include "DeviceGroup.h"

#include "CPU/CpuDevice.h"
#include "CUDA/GpuGroup.h"
#include "Error.h"
#include "RankGroup.h"
#include "Threads/Crew.h"

namespace shardc::runtime {

namespace {
class CpuGroup final : public DeviceGroup {
public:
  CpuGroup(const format::Program &program, int count, int numThreads)
      : devices(createCpuDevices(program, count, numThreads)) {}

  std::span<const std::shared_ptr<Device>> getDevices() const override {
    return devices;
  }
  void admit(std::initializer_list<CallerTensors>, void *stream) override {
    refuseStream(stream);
  }
  std::function<void()> admitToRank(size_t, std::span<const RankTensor>,
                                    void *stream) const override {
    refuseStream(stream);
    return [] {};
  }

private:
  static void refuseStream(void *stream) {
    if (stream)
      failArgument("the call has a stream, but the program is for CPUs");
  }

  std::vector<std::shared_ptr<Device>> devices;
};
} // namespace

static int chooseThreads(const format::Program &program, LocalRanks ranks,
                         size_t wanted) {
  constexpr size_t kMaxThreads = 1024;
  if (wanted > kMaxThreads)
    failArgument("a rank can have ", kMaxThreads, " threads, not ", wanted);
  if (wanted > 0)
    return wanted;
  // The other processes of a job may be on the same cores.
  if (ranks.count < countRanks(program))
    return 1;
  return std::max(countUsableCores() / ranks.count, 1);
}

std::unique_ptr<DeviceGroup> createDevices(const format::Program &program,
                                           LocalRanks ranks,
                                           std::span<const int32_t> ordinals,
                                           std::chrono::milliseconds timeout,
                                           size_t numThreads) {
  std::string_view target = convert(program.target());
  if (target == "cuda" && numThreads > 0)
    failArgument("threads are chosen, but the program is for GPUs");
#ifdef SHARDRT_CUDA
  if (target == "cuda")
    return createGpuGroup(program, ranks, ordinals, timeout);
#endif
  if (target != "cpu")
    fail(SHARDRT_ERROR_UNSUPPORTED, "the program is for the target '", target,
         "', which is not in this build");
  if (!ordinals.empty())
    failArgument("devices are chosen, but the program is for CPUs");
  return std::make_unique<CpuGroup>(program, ranks.count,
                                    chooseThreads(program, ranks, numThreads));
}

} // namespace shardc::runtime
