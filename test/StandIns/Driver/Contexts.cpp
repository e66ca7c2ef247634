//===- Contexts.cpp - Devices and their primary contexts ------------------===//

#include "Driver.h"

#include <cstdio>

using namespace shardc;
using namespace shardc::standin;

std::vector<int> &standin::getContextStack() {
  // Calls may come after this thread's destructors have run.
  static auto *stacks = new std::map<std::thread::id, std::vector<int>>;
  static thread_local bool isKnown = false;
  std::vector<int> &stack = (*stacks)[std::this_thread::get_id()];
  if (!std::exchange(isKnown, true))
    stack.clear();
  return stack;
}

std::optional<int> standin::getCurrentDevice() {
  auto lock = lockDriver();
  const std::vector<int> &stack = getContextStack();
  if (stack.empty() || !getDriver().contexts[stack.back()].retains)
    return std::nullopt;
  return stack.back();
}

int Driver::requireDevice() {
  if (getContextStack().empty())
    refuse(CUDA_ERROR_INVALID_CONTEXT, "no context is current");
  std::optional<int> device = getCurrentDevice();
  if (!device)
    refuse(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the context has been released");
  checkError(*device);
  return *device;
}

void Driver::checkError(int device) {
  if (contexts[device].error != CUDA_SUCCESS)
    refuse(contexts[device].error);
}

static CUcontext toHandle(int device) {
  return reinterpret_cast<CUcontext>(&getDriver().contexts[device]);
}

int Driver::getDevice(CUcontext context) {
  for (int device = 0; device < settings.devices; ++device)
    if (context == toHandle(device) && contexts[device].retains)
      return device;
  refuse(CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
}

void Driver::clearContext(int device) {
  StandInResources before = countResources();
  for (Stream *stream : getStreams())
    if (stream->device == device)
      scheduler.closeQueue(stream->queue);
  auto clear = [&](auto &...registries) {
    (std::erase_if(
         registries,
         [&](const auto &entry) { return entry.second.device == device; }),
     ...);
  };
  clear(streams, events, modules, functions, graphs, executables);
  std::vector<uint64_t> addresses;
  for (const auto &[address, allocation] : allocations.getAll())
    if (allocation.device == device)
      addresses.push_back(address);
  for (uint64_t address : addresses)
    allocations.free(address);

  Context &context = contexts[device];
  context.legacyStream.reset();
  context.threadStreams.clear();
  context.peers.reset();
  for (Context &other : contexts)
    other.peers[device] = false;

  using Counts = StandInResources;
  Counts after = countResources();
  for (auto count : {&Counts::deviceAllocations, &Counts::deviceBytes,
                     &Counts::pinnedAllocations, &Counts::streams,
                     &Counts::events, &Counts::modules, &Counts::graphs})
    abandoned.*count += before.*count - after.*count;
}

size_t Driver::getMaxSharedBytes() const {
  int capability = settings.capability;
  size_t kibibytes = capability < 80                        ? 64
                     : capability == 80 || capability == 87 ? 163
                     : capability >= 90 && capability < 120 ? 227
                                                            : 99;
  return kibibytes << 10;
}

static int checkDevice(Driver &driver, CUdevice device) {
  if (device < 0 || device >= driver.settings.devices)
    refuse(CUDA_ERROR_INVALID_DEVICE);
  return device;
}

//===----------------------------------------------------------------------===//
// Devices
//===----------------------------------------------------------------------===//

CUresult cuInit(unsigned flags) {
  return call(__func__, [&](Driver &driver) {
    require(!flags, "the flags must be 0");
    if (!driver.settings.devices)
      refuse(CUDA_ERROR_NO_DEVICE);
    driver.isInitialized = true;
  });
}

CUresult cuDriverGetVersion(int *version) {
  return call(__func__, [&](Driver &driver) {
    output(version) = driver.settings.driverVersion;
  });
}

CUresult cuDeviceGetCount(int *count) {
  return call(__func__,
              [&](Driver &driver) { output(count) = driver.settings.devices; });
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  return call(__func__, [&](Driver &driver) {
    output(device) = checkDevice(driver, ordinal);
  });
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
  return call(__func__, [&](Driver &driver) {
    require(length > 0, "there is no room for the name");
    std::snprintf(&output(name), length, "Stand-in %d",
                  checkDevice(driver, device));
  });
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
  return call(__func__, [&](Driver &driver) {
    checkDevice(driver, device);
    output(bytes) = driver.settings.memoryBytes;
  });
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute,
                              CUdevice device) {
  return call(__func__, [&](Driver &driver) {
    checkDevice(driver, device);
    int capability = driver.settings.capability;
    const std::map<CUdevice_attribute, int> values = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, capability / 10},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, capability % 10},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 4},
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 2048},
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
        {CU_DEVICE_ATTRIBUTE_WARP_SIZE, ptx::warpSize},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 48 << 10},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
         driver.getMaxSharedBytes()},
        {CU_DEVICE_ATTRIBUTE_MAX_PITCH, INT32_MAX},
        {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1}};
    if (!values.contains(attribute))
      refuse(CUDA_ERROR_NOT_SUPPORTED, "attribute ", attribute,
             " is not implemented");
    output(value) = values.at(attribute);
  });
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
  return call(__func__, [&](Driver &driver) {
    output(can) = checkDevice(driver, device) != checkDevice(driver, peer);
  });
}

//===----------------------------------------------------------------------===//
// Contexts
//===----------------------------------------------------------------------===//

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  return call(__func__, [&](Driver &driver) {
    driver.checkError(checkDevice(driver, device));
    output(context) = toHandle(device);
    ++driver.contexts[device].retains;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return call(__func__, [&](Driver &driver) {
    int &retains = driver.contexts[checkDevice(driver, device)].retains;
    if (retains == 1)
      driver.scheduler.wait(driver.scheduler.getIssued(device));
    if (!retains)
      refuse(CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
    if (!--retains)
      driver.clearContext(device);
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return call(__func__, [&](Driver &driver) {
    getContextStack().push_back(driver.getDevice(context));
  });
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  return call(__func__, [&](Driver &) {
    std::vector<int> &stack = getContextStack();
    if (stack.empty())
      refuse(CUDA_ERROR_INVALID_CONTEXT, "no context is current");
    if (context)
      *context = toHandle(stack.back());
    stack.pop_back();
  });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return call(__func__, [&](Driver &driver) {
    int device = context ? driver.getDevice(context) : 0;
    std::vector<int> &stack = getContextStack();
    if (!stack.empty())
      stack.pop_back();
    if (context)
      stack.push_back(device);
  });
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  return call(__func__, [&](Driver &) {
    const std::vector<int> &stack = getContextStack();
    output(context) = stack.empty() ? nullptr : toHandle(stack.back());
  });
}

CUresult cuCtxGetDevice_v2(CUdevice *device, CUcontext context) {
  return call(__func__, [&](Driver &driver) {
    if (!context && !getCurrentDevice())
      refuse(CUDA_ERROR_INVALID_CONTEXT);
    output(device) = context ? driver.getDevice(context) : *getCurrentDevice();
  });
}

CUresult cuCtxGetDevice(CUdevice *device) {
  return cuCtxGetDevice_v2(device, nullptr);
}

CUresult cuCtxSynchronize_v2(CUcontext context) {
  return call(__func__, [&](Driver &driver) {
    driver.synchronize(context ? driver.getDevice(context)
                               : driver.requireDevice());
  });
}

CUresult cuCtxSynchronize() { return cuCtxSynchronize_v2(nullptr); }

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
  return call(__func__, [&](Driver &driver) {
    driver.requireDevice();
    if (least)
      *least = 0;
    if (greatest)
      *greatest = -5;
  });
}

CUresult cuCtxEnablePeerAccess(CUcontext peerContext, unsigned flags) {
  return call(__func__, [&](Driver &driver) {
    int device = driver.requireDevice(), peer = driver.getDevice(peerContext);
    require(!flags, "the flags must be 0");
    if (peer == device)
      refuse(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED,
             "a device is not its own peer");
    if (driver.contexts[device].peers[peer])
      refuse(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
    driver.contexts[device].peers[peer] = true;
  });
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
  return call(__func__, [&](Driver &driver) {
    output(context) = toHandle(driver.getStream(stream).device);
  });
}
