//===- Copier.cpp - Moves bytes within and between GPUs -------------------===//

#include "Devices/CUDA/Copier.h"

#include "Devices/CUDA/Kernels/Parameters.h"

namespace shardc::runtime {

static constexpr char kCopiesPtx[] =
#include "Copies.ptx.inc"
    ;

Copier::Copier(Gpu &gpu)
    : gpu(gpu), module(gpu, kCopiesPtx), copyKernel(module.getKernel("copy")),
      fillKernel(module.getKernel("fill")) {}

static CopyParameters describeCopy(const Box &box, const std::byte *source,
                                   std::byte *destination) {
  CopyParameters call = {};
  call.source = source + box.offset[Source];
  call.destination = destination + box.offset[Destination];
  uint64_t alignment = toDevicePointer(call.source) |
                       toDevicePointer(call.destination) | box.runBytes |
                       kVectorBytes;
  for (size_t i = box.numLoops; i-- > 0;) {
    auto [count, stride] = box.loops[i];
    call.loops[call.numLoops++] = {stride[Source], stride[Destination],
                                   uint32_t(count)};
    alignment |= stride[Source] | stride[Destination];
  }
  call.unitBytes = alignment & -alignment;
  call.runUnits = box.runBytes / call.unitBytes;
  call.numUnits = box.getBytes() / call.unitBytes;
  return call;
}

void Copier::copy(const Box &box, const std::byte *source,
                  std::byte *destination) const {
  // The kernel divides in 32 bits, which is several times as fast as in 64.
  constexpr int64_t kMaxBytes = 1 << 30;
  box.forEachPiece(kMaxBytes, CopyParameters::kMaxLoops, [&](const Box &piece) {
    if (piece.numLoops == 0)
      return gpu.copy(gpu.getComputeStream(), source + piece.offset[Source],
                      destination + piece.offset[Destination], piece.runBytes);
    CopyParameters call = describeCopy(piece, source, destination);
    copyKernel.launchOver(gpu.getComputeStream(), call.numUnits, call);
  });
}

/// A kernel cannot reach all of a peer's memory, even with peer access, so this
/// is left to the driver.
void Copier::copyBetween(const Box &box, const Gpu &sourceOwner,
                         const std::byte *source, const Gpu &destinationOwner,
                         std::byte *destination) const {
  if (&sourceOwner == &destinationOwner)
    return copy(box, source, destination);

  bool fitsPitch = box.numLoops > 0 &&
                   std::ranges::max(box.getLoops().back().stride) < INT32_MAX;
  Gpu::Scope scope(gpu);
  box.forEachPiece(INT64_MAX, fitsPitch ? 1 : 0, [&](const Box &piece) {
    CUdeviceptr from = toDevicePointer(source + piece.offset[Source]);
    CUdeviceptr to = toDevicePointer(destination + piece.offset[Destination]);
    if (piece.numLoops == 0)
      return checkCuda(
          getDriver().memcpyPeerAsync(to, destinationOwner.getContext(), from,
                                      sourceOwner.getContext(), piece.runBytes,
                                      gpu.getComputeStream()),
          "copy between GPUs");

    CUDA_MEMCPY3D_PEER rows = {};
    rows.srcMemoryType = rows.dstMemoryType = CU_MEMORYTYPE_DEVICE;
    rows.srcDevice = from;
    rows.srcContext = sourceOwner.getContext();
    rows.srcPitch = piece.loops[0].stride[Source];
    rows.dstDevice = to;
    rows.dstContext = destinationOwner.getContext();
    rows.dstPitch = piece.loops[0].stride[Destination];
    rows.WidthInBytes = piece.runBytes;
    rows.Height = rows.srcHeight = rows.dstHeight = piece.loops[0].count;
    rows.Depth = 1;
    checkCuda(getDriver().memcpy3DPeerAsync(&rows, gpu.getComputeStream()),
              "copy between GPUs");
  });
}

void Copier::fill(uint64_t pattern, std::byte *destination,
                  int64_t bytes) const {
  fillKernel.launchOver(gpu.getComputeStream(),
                        (bytes + sizeof(pattern) - 1) / sizeof(pattern),
                        FillParameters{destination, bytes, pattern});
}

} // namespace shardc::runtime
