//===- EntryPoints.cpp - Finding functions and errors by name -------------===//

#include "Driver.h"

#include <cudaTypedefs.h>

using namespace shardc;
using namespace shardc::standin;

namespace {
struct EntryPoint {
  std::string_view name;
  /// The release that brought this signature.
  int version;
  /// Null for a signature that is not implemented.
  void *function;
};

struct ErrorText {
  CUresult error;
  const char *name, *description;
};
} // namespace

// The cast checks the function against the signature of that release.
#define ENTRY(name, version)                                                   \
  {#name, version, reinterpret_cast<void *>(PFN_##name##_v##version{name})}
#define ENTRY_AS(name, version, function)                                      \
  {#name, version, reinterpret_cast<void *>(PFN_##name##_v##version{function})}

/// The versions of a function are in ascending order.
static const EntryPoint entryPoints[] = {
    ENTRY(cuCtxEnablePeerAccess, 4000),
    ENTRY(cuCtxGetCurrent, 4000),
    ENTRY(cuCtxGetDevice, 2000),
    ENTRY_AS(cuCtxGetDevice, 13000, cuCtxGetDevice_v2),
    ENTRY(cuCtxGetStreamPriorityRange, 5050),
    ENTRY(cuCtxPopCurrent, 4000),
    ENTRY(cuCtxPushCurrent, 4000),
    ENTRY(cuCtxSetCurrent, 4000),
    ENTRY(cuCtxSynchronize, 2000),
    ENTRY_AS(cuCtxSynchronize, 13000, cuCtxSynchronize_v2),
    ENTRY(cuDeviceCanAccessPeer, 4000),
    ENTRY(cuDeviceGet, 2000),
    ENTRY(cuDeviceGetAttribute, 2000),
    ENTRY(cuDeviceGetCount, 2000),
    ENTRY(cuDeviceGetName, 2000),
    ENTRY(cuDevicePrimaryCtxRelease, 11000),
    ENTRY(cuDevicePrimaryCtxRetain, 7000),
    ENTRY(cuDeviceTotalMem, 3020),
    ENTRY(cuDriverGetVersion, 2020),
    ENTRY(cuEventCreate, 2000),
    ENTRY(cuEventDestroy, 4000),
    ENTRY(cuEventElapsedTime, 2000),
    ENTRY(cuEventQuery, 2000),
    ENTRY(cuEventRecord, 2000),
    ENTRY(cuEventSynchronize, 2000),
    ENTRY(cuFuncGetAttribute, 2020),
    ENTRY(cuFuncLoad, 12040),
    ENTRY(cuFuncSetAttribute, 9000),
    ENTRY(cuGetErrorName, 6000),
    ENTRY(cuGetErrorString, 6000),
    ENTRY(cuGetProcAddress, 12000),
    ENTRY(cuGraphDestroy, 10000),
    ENTRY(cuGraphExecDestroy, 10000),
    ENTRY(cuGraphInstantiateWithFlags, 11040),
    ENTRY(cuGraphLaunch, 10000),
    ENTRY(cuInit, 2000),
    ENTRY(cuLaunchHostFunc, 10000),
    ENTRY(cuLaunchKernel, 4000),
    ENTRY(cuMemAlloc, 3020),
    ENTRY(cuMemAllocHost, 3020),
    ENTRY(cuMemFree, 3020),
    ENTRY(cuMemFreeHost, 2000),
    ENTRY(cuMemGetAddressRange, 3020),
    ENTRY(cuMemGetInfo, 3020),
    ENTRY(cuMemHostAlloc, 2020),
    ENTRY(cuMemcpy, 4000),
    ENTRY(cuMemcpy2DAsync, 3020),
    ENTRY(cuMemcpy3DPeerAsync, 4000),
    ENTRY(cuMemcpyAsync, 4000),
    ENTRY(cuMemcpyDtoD, 3020),
    ENTRY(cuMemcpyDtoDAsync, 3020),
    ENTRY(cuMemcpyDtoH, 3020),
    ENTRY(cuMemcpyDtoHAsync, 3020),
    ENTRY(cuMemcpyHtoD, 3020),
    ENTRY(cuMemcpyHtoDAsync, 3020),
    ENTRY(cuMemcpyPeerAsync, 4000),
    ENTRY(cuMemsetD32Async, 3020),
    ENTRY(cuMemsetD8, 3020),
    ENTRY(cuMemsetD8Async, 3020),
    ENTRY(cuModuleGetFunction, 2000),
    ENTRY(cuModuleLoadData, 2000),
    ENTRY(cuModuleLoadDataEx, 2010),
    ENTRY(cuModuleUnload, 2000),
    ENTRY(cuPointerGetAttribute, 4000),
    ENTRY(cuPointerGetAttributes, 7000),
    ENTRY(cuStreamBeginCapture, 10010),
    ENTRY(cuStreamCreate, 2000),
    ENTRY(cuStreamCreateWithPriority, 5050),
    ENTRY(cuStreamDestroy, 4000),
    ENTRY(cuStreamEndCapture, 10000),
    ENTRY(cuStreamGetCtx, 9020),
    {"cuStreamGetCtx", 12050, nullptr},
    ENTRY(cuStreamIsCapturing, 10000),
    ENTRY(cuStreamQuery, 2000),
    ENTRY(cuStreamSynchronize, 2000),
    ENTRY(cuStreamWaitEvent, 3020),
    ENTRY(cuThreadExchangeStreamCaptureMode, 10010),
};

CUresult cuGetProcAddress(const char *name, void **function, int version,
                          cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status) {
  return call(__func__, [&](Driver &driver) {
    output(function) = nullptr;
    require(name && version <= driver.settings.driverVersion);
    if (flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)
      refuse(CUDA_ERROR_NOT_SUPPORTED,
             "per-thread default streams are not implemented");
    bool isTooNew = false;
    for (const EntryPoint &entry : entryPoints) {
      if (entry.name == name && entry.version <= version)
        *function = entry.function;
      isTooNew |= entry.name == name && entry.version > version;
    }
    if (status)
      *status = *function  ? CU_GET_PROC_ADDRESS_SUCCESS
                : isTooNew ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT
                           : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  });
}

#define ERROR(name, description)                                               \
  {CUDA_ERROR_##name, "CUDA_ERROR_" #name, description}

static constexpr ErrorText errorTexts[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "success"},
    ERROR(ASSERT, "a kernel's assertion failed"),
    ERROR(CAPTURED_EVENT, "the event was recorded in a capture"),
    ERROR(CONTEXT_IS_DESTROYED, "the context has been destroyed"),
    ERROR(ILLEGAL_ADDRESS, "an access to an illegal address"),
    ERROR(ILLEGAL_STATE, "not possible in this state"),
    ERROR(INVALID_CONTEXT, "invalid context"),
    ERROR(INVALID_DEVICE, "no such device"),
    ERROR(INVALID_HANDLE, "invalid handle"),
    ERROR(INVALID_PTX, "invalid PTX"),
    ERROR(INVALID_VALUE, "invalid argument"),
    ERROR(LAUNCH_FAILED, "work on the device failed"),
    ERROR(LAUNCH_OUT_OF_RESOURCES, "the launch needs too many resources"),
    ERROR(LAUNCH_TIMEOUT, "work on the device hangs"),
    ERROR(MISALIGNED_ADDRESS, "an access to a misaligned address"),
    ERROR(NOT_FOUND, "no such symbol"),
    ERROR(NOT_INITIALIZED, "the driver is not initialized"),
    ERROR(NOT_PERMITTED, "not permitted"),
    ERROR(NOT_READY, "the work is not finished"),
    ERROR(NOT_SUPPORTED, "not supported"),
    ERROR(NO_DEVICE, "there is no device"),
    ERROR(OUT_OF_MEMORY, "out of memory"),
    ERROR(PEER_ACCESS_ALREADY_ENABLED, "peer access is enabled already"),
    ERROR(PEER_ACCESS_UNSUPPORTED, "peer access is not possible"),
    ERROR(STREAM_CAPTURE_IMPLICIT, "the legacy stream would join a capture"),
    ERROR(STREAM_CAPTURE_INVALIDATED, "the capture failed earlier"),
    ERROR(STREAM_CAPTURE_ISOLATION, "a capture would depend on other work"),
    ERROR(STREAM_CAPTURE_MERGE, "two captures would merge"),
    ERROR(STREAM_CAPTURE_UNJOINED, "a forked stream has not rejoined"),
    ERROR(STREAM_CAPTURE_UNMATCHED, "another stream began the capture"),
    ERROR(STREAM_CAPTURE_UNSUPPORTED, "not permitted during a capture"),
    ERROR(STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture"),
    ERROR(STUB_LIBRARY, "the driver is a stub"),
    ERROR(SYSTEM_DRIVER_MISMATCH, "the driver's parts do not match"),
    ERROR(UNKNOWN, "unknown error"),
    ERROR(UNSUPPORTED_PTX_VERSION, "the PTX is newer than the driver"),
};

static void getText(CUresult error, const char *ErrorText::*member,
                    const char **text) {
  const auto *found = std::ranges::find(errorTexts, error, &ErrorText::error);
  output(text) = found == std::end(errorTexts) ? nullptr : found->*member;
  require(*text);
}

CUresult cuGetErrorName(CUresult error, const char **text) {
  return call(__func__,
              [&](Driver &) { getText(error, &ErrorText::name, text); });
}

CUresult cuGetErrorString(CUresult error, const char **text) {
  return call(__func__,
              [&](Driver &) { getText(error, &ErrorText::description, text); });
}
