//===- CudaDevice.cpp - A GPU as a device ---------------------------------===//

#include "Devices/CUDA/CudaDevice.h"

#include "Base/Environment.h"
#include "Base/Error.h"
#include "Devices/CUDA/CublasMatmul.h"
#include "Devices/CUDA/Factorizer.h"
#include "Devices/CUDA/GpuCodec.h"
#include "Devices/CUDA/GpuStopwatch.h"
#include "Devices/CUDA/HostStaging.h"
#include "Devices/CUDA/Kernels/Parameters.h"
#include "Devices/CUDA/QuantizedMatmul.h"
#include "Devices/CUDA/Sorter.h"
#include "Program/Schedule.h"

#include <charconv>
#include <deque>

namespace shardc::runtime {

namespace {
class CudaDevice final : public Device {
public:
  CudaDevice(const format::Program &program, Gpu &gpu,
             std::span<Gpu *const> peers);
  ~CudaDevice() override { gpu.getGraphs().clear(); }

  bool usesHostMemory() const override { return false; }
  bool canWorkOn(const std::byte *data) const override {
    return toDevicePointer(data) % kVectorBytes == 0 &&
           gpu.locate(data) == gpu.getOrdinal();
  }
  DeviceMemory allocate(int64_t bytes) override { return gpu.allocate(bytes); }
  const std::byte *getConstants() const override { return constants.get(); }
  void copy(const Box &box, const std::byte *source,
            std::byte *destination) override {
    copier.copy(box, source, destination);
  }
  void copyIn(const Box &box, const std::byte *source,
              std::byte *destination) override;
  void copyOut(const Box &box, const std::byte *source,
               std::byte *destination) override;
  void fill(std::array<std::byte, 8> pattern, std::byte *destination,
            int64_t bytes) override {
    copier.fill(std::bit_cast<uint64_t>(pattern), destination, bytes);
  }
  void launch(const format::KernelCall &call, RankSizes sizes,
              std::span<void *const> buffers, std::span<const int64_t> scalars,
              int32_t *status) override;
  std::unique_ptr<MatmulCache> createMatmulCache() override {
    return CublasMatmul::createCache();
  }
  void matmul(const MatmulCall &call, MatmulCache *cache) override {
    if (call.quantizedRhs && call.k > 0)
      quantized->multiply(call, *cublas, *cache);
    else
      cublas->multiply(call, *cache);
  }
  std::optional<int64_t> prepareRoutine(Routine routine, shardrt_dtype dtype,
                                        int64_t rows,
                                        int64_t columns) override {
    if (isSort(routine))
      return Sorter::countWorkspaceBytes(dtype, columns);
    return factorizer->prepare(routine, rows, columns);
  }
  void runRoutine(const RoutineCall &call, int32_t *status) override {
    if (isSort(call.routine))
      sorter->sort(call);
    else
      factorizer->factorize(call, status);
  }
  const Fp8Codec &loadFp8Codec() override {
    return codec ? *codec : codec.emplace(gpu);
  }
  std::unique_ptr<Stopwatch> createStopwatch() override {
    return createGpuStopwatch(gpu);
  }
  void withContext(FunctionRef<void()> body) override {
    Gpu::Scope scope(gpu);
    body();
  }
  bool hasGraphs() const override { return usesGraphs; }
  bool record(size_t graph, FunctionRef<void()> enqueue) override {
    return gpu.getGraphs().record(graph, enqueue);
  }
  void replay(size_t graph) override { gpu.getGraphs().replay(graph); }
  void setFence(size_t fence) override;
  bool hasPassedFence(size_t fence) const override;
  void awaitFence(size_t fence) override {
    fences[fence].event.wait();
    staging.finishUpTo(fences[fence].copies);
  }
  void synchronize() override {
    gpu.synchronize();
    staging.finish();
  }
  bool recover() override {
    staging.drop();
    return gpu.settle();
  }

private:
  /// The compute stream awaits each collective, so an event there covers both.
  struct Fence {
    explicit Fence(const Gpu &gpu) : event(gpu) {}

    Event event;
    HostStaging::Mark copies = 0;
    std::chrono::steady_clock::time_point time;
  };

  void loadKernels(const format::Program &program);
  void prepareSteps(const format::Program &program);
  const Gpu *findOwner(const std::byte *data) const;

  Gpu &gpu;
  std::span<Gpu *const> peers;
  bool usesGraphs = readVariable("SHARDRT_CUDA_GRAPHS") != "0";
  std::deque<Fence> fences;
  Copier copier;
  HostStaging staging;
  DeviceMemory constants;
  std::optional<Module> code;
  std::vector<Kernel> kernels;
  std::vector<void *> parameters;
  /// Each is there only if a step needs it, and so are the libraries.
  std::optional<CublasMatmul> cublas;
  std::optional<QuantizedMatmul> quantized;
  std::optional<Sorter> sorter;
  std::optional<Factorizer> factorizer;
  std::optional<GpuFp8Codec> codec;
};
} // namespace

static void checkArchitecture(std::string_view name, const Gpu &gpu) {
  constexpr std::string_view kPrefix = "sm_";
  const char *end = name.data() + name.size();
  int needed = 0;
  if (!name.starts_with(kPrefix) ||
      std::from_chars(name.data() + kPrefix.size(), end, needed).ptr != end ||
      needed == 0)
    failMalformed("it is for the unknown architecture '", name, "'");
  int capability = gpu.getCapability();
  if (capability < needed)
    fail(SHARDRT_ERROR_UNSUPPORTED, "the program needs a GPU of ", name,
         " or later, but GPU ", gpu.getOrdinal(), " is sm_", capability);
}

std::unique_ptr<Device> createCudaDevice(const format::Program &program,
                                         Gpu &gpu,
                                         std::span<Gpu *const> peers) {
  checkArchitecture(convert(program.architecture()), gpu);
  return std::make_unique<CudaDevice>(program, gpu, peers);
}

CudaDevice::CudaDevice(const format::Program &program, Gpu &gpu,
                       std::span<Gpu *const> peers)
    : gpu(gpu), peers(peers), copier(gpu), staging(gpu, copier),
      constants(gpu.allocate(program.constants()->size())) {
  staging.upload(
      {.runBytes = program.constants()->size()},
      reinterpret_cast<const std::byte *>(program.constants()->data()),
      constants.get());
  while (fences.size() < kMaxCallsInFlight)
    fences.emplace_back(gpu);
  loadKernels(program);
  prepareSteps(program);
}

void CudaDevice::loadKernels(const format::Program &program) {
  if (program.kernels()->size() == 0)
    return;
  std::string ptx(reinterpret_cast<const char *>(program.code()->data()),
                  program.code()->size());
  code.emplace(gpu, ptx.c_str());
  for (const flatbuffers::String *name : *program.kernels())
    kernels.push_back(code->getKernel(name->c_str()));
}

void CudaDevice::prepareSteps(const format::Program &program) {
  std::vector<uint32_t> sharedBytes(kernels.size());
  forEachStep(program, [&](const format::Step &step) {
    if (const auto *call = step.action_as_KernelCall()) {
      parameters.reserve(call->buffers()->size() + call->scalars()->size() + 1);
      sharedBytes[call->kernel()] =
          std::max(sharedBytes[call->kernel()], call->shared_bytes());
    } else if (step.action_as_Matmul() && !cublas) {
      cublas.emplace(gpu);
      if (QuantizedMatmul::isNeededBy(program))
        quantized.emplace(program, gpu);
    } else if (const auto *call = step.action_as_LibraryCall()) {
      if (isSort(call->routine()) && !sorter)
        sorter.emplace(gpu);
      if (!isSort(call->routine()) && !factorizer)
        factorizer.emplace(gpu);
    }
  });
  for (size_t i = 0; i < kernels.size(); ++i)
    if (sharedBytes[i] > 0)
      kernels[i].allowSharedBytes(sharedBytes[i]);
}

void CudaDevice::setFence(size_t fence) {
  fences[fence].event.record(gpu.getComputeStream());
  fences[fence].copies = staging.getMark();
  fences[fence].time = std::chrono::steady_clock::now();
}

bool CudaDevice::hasPassedFence(size_t fence) const {
  if (fences[fence].event.isReached())
    return true;
  gpu.checkIsInTime(fences[fence].time);
  return false;
}

/// Returns null for the host.
const Gpu *CudaDevice::findOwner(const std::byte *data) const {
  std::optional<int> ordinal = gpu.locate(data);
  auto owner = std::ranges::find(peers, ordinal, &Gpu::getOrdinal);
  return owner == peers.end() ? nullptr : *owner;
}

void CudaDevice::copyIn(const Box &box, const std::byte *source,
                        std::byte *destination) {
  if (const Gpu *owner = findOwner(source))
    copier.copyBetween(box, *owner, source, gpu, destination);
  else
    staging.upload(box, source, destination);
}

void CudaDevice::copyOut(const Box &box, const std::byte *source,
                         std::byte *destination) {
  if (const Gpu *owner = findOwner(destination))
    copier.copyBetween(box, gpu, source, *owner, destination);
  else
    staging.download(box, source, destination);
}

void CudaDevice::launch(const format::KernelCall &call, RankSizes sizes,
                        std::span<void *const> buffers,
                        std::span<const int64_t> scalars, int32_t *status) {
  int64_t blocks = sizes[call.blocks()];
  if (blocks < 0 || blocks > INT32_MAX)
    failMalformed("a kernel has ", blocks, " blocks");
  // The driver only reads through these.
  parameters.clear();
  for (void *const &buffer : buffers)
    parameters.push_back(const_cast<void **>(&buffer));
  for (const int64_t &scalar : scalars)
    parameters.push_back(const_cast<int64_t *>(&scalar));
  parameters.push_back(&status);
  kernels[call.kernel()].launch(gpu.getComputeStream(), blocks, call.threads(),
                                call.shared_bytes(), parameters.data());
}

} // namespace shardc::runtime
