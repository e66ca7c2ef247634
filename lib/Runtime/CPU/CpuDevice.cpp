//===- CpuDevice.cpp - The host's processor as a device -------------------===//

#include "CPU/CpuDevice.h"

#include "CPU/Factorize.h"
#include "CPU/Gemm.h"
#include "CPU/HostFeatures.h"
#include "CPU/SharedObject.h"
#include "CPU/Sort.h"
#include "Error.h"

#include <cstring>
#include <optional>
#include <vector>

#include <sys/mman.h>

namespace shardc::runtime {

namespace {
class CpuDevice final : public Device {
public:
  explicit CpuDevice(const format::Program &program);

  bool usesHostMemory() const override { return true; }
  DeviceMemory allocate(int64_t bytes) override;
  const std::byte *getConstants() const override { return constants; }
  void copy(const Box &box, const std::byte *source,
            std::byte *destination) override;
  void launch(uint32_t kernel, std::span<void *const> buffers,
              std::span<const int64_t> scalars, int32_t *status) override {
    kernels[kernel](buffers.data(), scalars.data(), status);
  }
  void matmul(const MatmulCall &call) override { multiplyMatrices(call); }
  std::optional<int64_t> countWorkspaceBytes(Routine routine, shardrt_dtype,
                                             int64_t rows,
                                             int64_t columns) const override {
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
  void synchronize() override {}

private:
  using Kernel = void (*)(void *const *, const int64_t *, int32_t *);

  const std::byte *constants;
  std::optional<SharedObject> code;
  std::vector<Kernel> kernels;
};
} // namespace

std::unique_ptr<Device> createCpuDevice(const format::Program &program) {
  checkHostFeatures(program);
  return std::make_unique<CpuDevice>(program);
}

CpuDevice::CpuDevice(const format::Program &program)
    : constants(
          reinterpret_cast<const std::byte *>(program.constants()->data())) {
  if (program.kernels()->size() == 0)
    return;
  code.emplace(
      std::as_bytes(std::span(program.code()->data(), program.code()->size())));
  for (const flatbuffers::String *name : *program.kernels())
    kernels.push_back(reinterpret_cast<Kernel>(code->lookUp(name->c_str())));
}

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

/// `RunBytes` is a constant for runs that a call to `memcpy` would dwarf.
template <typename RunBytes>
static void copyNest(std::span<const Box::Loop> loops, RunBytes runBytes,
                     const std::byte *source, std::byte *destination) {
  auto [count, stride] = loops.front();
  for (int64_t i = 0; i < count; ++i) {
    const std::byte *from = source + i * stride[Source];
    std::byte *to = destination + i * stride[Destination];
    if (loops.size() == 1)
      std::memcpy(to, from, runBytes);
    else
      copyNest(loops.subspan(1), runBytes, from, to);
  }
}

template <size_t Bytes>
static constexpr std::integral_constant<size_t, Bytes> kFixed;

void CpuDevice::copy(const Box &box, const std::byte *source,
                     std::byte *destination) {
  source += box.offset[Source];
  destination += box.offset[Destination];
  if (box.numLoops == 0)
    std::copy_n(source, box.runBytes, destination);
  else if (box.runBytes == 2)
    copyNest(box.getLoops(), kFixed<2>, source, destination);
  else if (box.runBytes == 4)
    copyNest(box.getLoops(), kFixed<4>, source, destination);
  else if (box.runBytes == 8)
    copyNest(box.getLoops(), kFixed<8>, source, destination);
  else
    copyNest(box.getLoops(), size_t(box.runBytes), source, destination);
}

} // namespace shardc::runtime
