//===- GpuCodec.cpp - Conversions to and from fp8 on a GPU ----------------===//

#include "Devices/CUDA/GpuCodec.h"

namespace shardc::runtime {

static constexpr char kFp8Ptx[] =
#include "Fp8.ptx.inc"
    ;

GpuFp8Codec::GpuFp8Codec(Gpu &gpu)
    : gpu(gpu), module(gpu, kFp8Ptx),
      kernels{module.getKernel("encodeFp8"), module.getKernel("decodeFp8"),
              module.getKernel("sumFp8"), module.getKernel("relayFp8")} {}

void GpuFp8Codec::run(const Fp8Task &task) const {
  CUstream stream = task.action == Fp8Task::Relay ? gpu.getCommunicationStream()
                                                  : gpu.getComputeStream();
  kernels[task.action].launchOver(
      stream, fp8::countBlocks(task.count) * Fp8Task::kThreadsPerBlock, task);
}

} // namespace shardc::runtime
