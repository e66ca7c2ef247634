//===- DeviceGroup.cpp - The devices of an instance's ranks ---------------===//

#include "DeviceGroup.h"

#include "CPU/CpuDevice.h"
#include "CUDA/GpuGroup.h"
#include "Error.h"

namespace shardc::runtime {

namespace {
class CpuGroup final : public DeviceGroup {
public:
  CpuGroup(const format::Program &program, int count)
      : devices(createCpuDevices(program, count, 1)) {}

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

std::unique_ptr<DeviceGroup> createDevices(const format::Program &program,
                                           LocalRanks ranks,
                                           std::span<const int32_t> ordinals,
                                           std::chrono::milliseconds timeout) {
  std::string_view target = convert(program.target());
#ifdef SHARDRT_CUDA
  if (target == "cuda")
    return createGpuGroup(program, ranks, ordinals, timeout);
#endif
  if (target != "cpu")
    fail(SHARDRT_ERROR_UNSUPPORTED, "the program is for the target '", target,
         "', which is not in this build");
  if (!ordinals.empty())
    failArgument("devices are chosen, but the program is for CPUs");
  return std::make_unique<CpuGroup>(program, ranks.count);
}

} // namespace shardc::runtime
