//===- Memory.cpp - Allocating memory and asking about it -----------------===//

#include "Driver.h"

using namespace shardc;
using namespace shardc::standin;

size_t Driver::getUsedBytes(int device) const {
  size_t bytes = 0;
  for (const auto &[address, allocation] : allocations.getAll())
    if (allocation.device == device && allocation.kind == Allocation::Device)
      bytes += allocation.size();
  return bytes;
}

std::optional<int> standin::getMemoryDevice(const void *address, size_t bytes) {
  auto lock = lockDriver();
  const Allocation *allocation =
      getDriver().allocations.find(toRange(address, bytes));
  if (!allocation || allocation->kind == Allocation::Pinned)
    return std::nullopt;
  return allocation->device;
}

static uint64_t allocate(Driver &driver, Allocation::Kind kind, size_t bytes) {
  int device = driver.requireDevice();
  driver.checkUnsafeCall();
  require(bytes, "it cannot allocate 0 bytes");
  size_t limit = kind == Allocation::Pinned ? size_t(1) << 40
                                            : driver.settings.memoryBytes -
                                                  driver.getUsedBytes(device);
  const Allocation *allocation =
      bytes <= limit ? driver.allocations.allocate(kind, device, bytes)
                     : nullptr;
  if (!allocation)
    refuse(CUDA_ERROR_OUT_OF_MEMORY);
  return allocation->range.begin;
}

/// Waits for the device, and so hangs where a real one may.
static void release(Driver &driver, Allocation::Kind kind, uint64_t address) {
  driver.requireDevice();
  driver.checkUnsafeCall();
  if (!address)
    return;
  const Allocation *allocation =
      driver.allocations.find({address, address + 1});
  require(allocation && allocation->kind == kind &&
              allocation->range.begin == address,
          Hex{address}, " is not the start of a live allocation of this kind");
  driver.wait(allocation->device,
              driver.scheduler.getIssued(allocation->device));
  driver.allocations.free(address);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  return call(__func__, [&](Driver &driver) {
    CUdeviceptr &result = output(address);
    result = allocate(driver, Allocation::Device, bytes);
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return call(__func__, [&](Driver &driver) {
    release(driver, Allocation::Device, address);
  });
}

CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned flags) {
  return call(__func__, [&](Driver &driver) {
    require(flags < 2 * CU_MEMHOSTALLOC_WRITECOMBINED, "unknown flags");
    void *&result = output(address);
    result =
        reinterpret_cast<void *>(allocate(driver, Allocation::Pinned, bytes));
  });
}

CUresult cuMemAllocHost(void **address, size_t bytes) {
  return cuMemHostAlloc(address, bytes, 0);
}

CUresult cuMemFreeHost(void *address) {
  return call(__func__, [&](Driver &driver) {
    release(driver, Allocation::Pinned, reinterpret_cast<uint64_t>(address));
  });
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
  return call(__func__, [&](Driver &driver) {
    output(total) = driver.settings.memoryBytes;
    output(free) = *total - driver.getUsedBytes(driver.requireDevice());
  });
}

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *bytes,
                              CUdeviceptr address) {
  return call(__func__, [&](Driver &driver) {
    driver.requireDevice();
    const Allocation *allocation =
        driver.allocations.find({address, address + 1});
    if (!allocation)
      refuse(CUDA_ERROR_NOT_FOUND);
    if (base)
      *base = allocation->range.begin;
    if (bytes)
      *bytes = allocation->size();
  });
}

/// `allocation` is null for plain host memory.
static void getAttribute(const Allocation *allocation,
                         CUpointer_attribute attribute, void *data) {
  auto give = [&]<typename T>(T value) {
    output(static_cast<T *>(data)) = value;
  };
  switch (attribute) {
  case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
    return give(unsigned(!allocation ? 0
                         : allocation->kind == Allocation::Pinned
                             ? CU_MEMORYTYPE_HOST
                             : CU_MEMORYTYPE_DEVICE));
  case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
    return give(allocation ? allocation->device : int(CU_DEVICE_INVALID));
  case CU_POINTER_ATTRIBUTE_IS_MANAGED:
    return give(0u);
  case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    return give(allocation ? allocation->range.begin : 0);
  case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
    return give(allocation ? allocation->size() : 0);
  default:
    refuse(CUDA_ERROR_NOT_SUPPORTED, "attribute ", attribute,
           " is not implemented");
  }
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute,
                               CUdeviceptr address) {
  return call(__func__, [&](Driver &driver) {
    const Allocation *allocation =
        driver.allocations.find({address, address + 1});
    require(allocation);
    getAttribute(allocation, attribute, data);
  });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes,
                                void **data, CUdeviceptr address) {
  return call(__func__, [&](Driver &driver) {
    require(count && attributes && data, "there are no attributes");
    for (unsigned i = 0; i < count; ++i)
      getAttribute(driver.allocations.find({address, address + 1}),
                   attributes[i], data[i]);
  });
}
