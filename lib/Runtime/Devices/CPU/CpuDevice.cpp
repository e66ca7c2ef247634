//===- CpuDevice.cpp - The host's processor as a device -------------------===//

#include "Devices/CPU/CpuDevice.h"

#include "Base/Error.h"
#include "Devices/CPU/BlockedAttention.h"
#include "Devices/CPU/CpuCodec.h"
#include "Devices/CPU/Factorize.h"
#include "Devices/CPU/Gemm.h"
#include "Devices/CPU/HostFeatures.h"
#include "Devices/CPU/KernelLauncher.h"
#include "Devices/CPU/Packing.h"
#include "Devices/CPU/PagedAttention.h"
#include "Devices/CPU/Sort.h"

#include <cstring>
#include <optional>
#include <vector>

#include <sys/mman.h>

namespace shardc::runtime {

namespace {
class CpuDevice final : public Device {
public:
  CpuDevice(const format::Program &program,
            std::shared_ptr<const LoadedKernels> code, int numThreads,
            Notifier::Duration spinTime);

  bool usesHostMemory() const override { return true; }
  bool canWorkOn(const std::byte *) const override { return true; }
  DeviceMemory allocate(int64_t bytes) override;
  const std::byte *getConstants() const override { return constants; }
  void copy(const Box &box, const std::byte *source,
            std::byte *destination) override {
    copyOnHost(box, source, destination);
  }
  void fill(std::array<std::byte, 8> pattern, std::byte *destination,
            int64_t bytes) override;
  void launch(const format::KernelCall &call, RankSizes sizes,
              std::span<void *const> buffers, std::span<const int64_t> scalars,
              int32_t *status) override {
    launcher.launch(call, sizes, buffers, scalars, status);
  }
  void matmul(const MatmulCall &call, MatmulCache *) override {
    multiplyMatrices(call, tiles, pool, getWorkspaces());
  }
  void attendToPages(const PagedAttentionCall &call) override {
    attendToPagesInTiles(call, tiles, pool, getWorkspaces());
  }
  void attend(const AttentionCall &call) override {
    attendInBlocks(call, tiles, pool, getWorkspaces());
  }
  void pack(const MatrixStack &stack, const std::byte *dense,
            std::byte *packed) override {
    packPanels(stack, tiles.panelColumns, dense, packed);
  }
  void unpack(const MatrixStack &stack, const std::byte *packed,
              std::byte *dense) override {
    unpackPanels(stack, tiles.panelColumns, packed, dense);
  }
  std::optional<int64_t> prepareRoutine(Routine routine, shardrt_dtype,
                                        int64_t rows,
                                        int64_t columns) override {
    if (isSort(routine))
      return countSortBytes(columns);
    return countFactorizationBytes(routine, rows, columns);
  }
  void runRoutine(const RoutineCall &call, int32_t *status) override {
    if (isSort(call.routine))
      sortVectors(call);
    else
      factorizeMatrices(call, status);
  }
  const Fp8Codec &loadFp8Codec() override { return codec; }
  std::unique_ptr<Stopwatch> createStopwatch() override {
    return std::make_unique<HostStopwatch>();
  }
  void synchronize() override {}
  bool recover() override { return true; }

private:
  ProductWorkspace *getWorkspaces() const {
    return reinterpret_cast<ProductWorkspace *>(workspaces.get());
  }

  const std::byte *constants;
  const TileKernels &tiles = *getTileKernels().front();
  CpuFp8Codec codec;
  /// One for each thread.
  DeviceMemory workspaces;
  ThreadPool pool;
  KernelLauncher launcher;
};
} // namespace

std::vector<std::shared_ptr<Device>>
createCpuDevices(const format::Program &program, int count, int numThreads) {
  checkHostFeatures(program);
  auto code = std::make_shared<const LoadedKernels>(program);
  Notifier::Duration spinTime = Notifier::chooseSpinTime(count * numThreads);
  std::vector<std::shared_ptr<Device>> devices(count);
  for (std::shared_ptr<Device> &device : devices)
    device = std::make_shared<CpuDevice>(program, code, numThreads, spinTime);
  return devices;
}

CpuDevice::CpuDevice(const format::Program &program,
                     std::shared_ptr<const LoadedKernels> code, int numThreads,
                     Notifier::Duration spinTime)
    : constants(
          reinterpret_cast<const std::byte *>(program.constants()->data())),
      workspaces(allocate(numThreads * sizeof(ProductWorkspace))),
      pool(numThreads, spinTime),
      launcher(program, std::move(code), pool, *this) {}

/// Pages cost nothing until they are touched, so sizing for the bounds is free.
DeviceMemory CpuDevice::allocate(int64_t bytes) {
  constexpr int64_t kHugePage = 2 << 20;
  size_t length = std::max<int64_t>(bytes, 1);
  void *memory = mmap(nullptr, length, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED)
    failSystem("cannot allocate ", bytes, " bytes");
  if (bytes >= 2 * kHugePage)
    madvise(memory, length, MADV_HUGEPAGE);
  return {static_cast<std::byte *>(memory),
          [length](std::byte *memory) { munmap(memory, length); }};
}

void CpuDevice::fill(std::array<std::byte, 8> pattern, std::byte *destination,
                     int64_t bytes) {
  int64_t rest = bytes % pattern.size();
  for (int64_t offset = 0; offset < bytes - rest; offset += pattern.size())
    std::memcpy(destination + offset, pattern.data(), pattern.size());
  std::copy_n(pattern.data(), rest, destination + bytes - rest);
}

} // namespace shardc::runtime
