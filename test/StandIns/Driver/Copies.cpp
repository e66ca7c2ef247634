//===- Copies.cpp - Copying and filling memory ----------------------------===//
//
// A call waits for no more than CUDA promises. Above all, `cuMemcpyHtoD` from
// pageable memory returns before the data is on the device.
//
//===----------------------------------------------------------------------===//

#include "Driver.h"

#include <cstring>

using namespace shardc;
using namespace shardc::standin;

namespace {
struct Side {
  enum Kind { Host, Device, Any };

  uint64_t address;
  Kind kind;
  size_t pitch = 0;
  /// Must own the memory, unless it is null.
  CUcontext context = nullptr;

  std::byte *getRow(size_t row) const {
    return reinterpret_cast<std::byte *>(address + row * pitch);
  }
};

enum class Place { Pageable, Pinned, Device };
} // namespace

static Side onHost(const void *address) {
  return {reinterpret_cast<uint64_t>(address), Side::Host};
}

static Side onDevice(CUdeviceptr address, CUcontext context = nullptr) {
  return {address, Side::Device, 0, context};
}

static Place locate(Driver &driver, Side side, size_t width, size_t height) {
  Range range{side.address, side.address + (height - 1) * side.pitch + width};
  if (side.kind != Side::Device && side.address &&
      !driver.allocations.isReserved(side.address))
    return Place::Pageable;
  const Allocation *allocation = driver.allocations.find(range);
  if (!allocation)
    refuse(CUDA_ERROR_INVALID_VALUE, driver.allocations.describe(range));
  bool isPinned = allocation->kind == Allocation::Pinned;
  require(side.kind != (isPinned ? Side::Device : Side::Host),
          Hex{side.address},
          isPinned ? " is host memory" : " is device memory");
  require(!side.context || driver.getDevice(side.context) == allocation->device,
          Hex{side.address}, " belongs to device ", allocation->device);
  return isPinned ? Place::Pinned : Place::Device;
}

/// Without a stream it is one of the calls that have no `Async` in their names.
static void copy(Driver &driver, std::optional<CUstream> handle, Side to,
                 Side from, size_t width, size_t height = 1) {
  Stream &stream = driver.getOwnStream(handle.value_or(CU_STREAM_LEGACY));
  int device = stream.device;
  if (!width || !height)
    return;
  Place source = locate(driver, from, width, height);
  Place target = locate(driver, to, width, height);
  if (stream.capture &&
      (source == Place::Pageable || target == Place::Pageable)) {
    stream.capture->isInvalidated = true;
    refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
           "a copy of pageable memory cannot be captured");
  }
  if (height == 1 && from.address < to.address + width &&
      to.address < from.address + width)
    reportViolation(
        concat("a copy to ", Hex{to.address}, " overlaps its source"));

  std::vector<std::byte> staged;
  if (source == Place::Pageable) {
    if (!handle) {
      driver.orderWithLegacyStream(stream);
      driver.wait(device, stream.clock);
    }
    for (size_t row = 0; row < height; ++row)
      staged.insert(staged.end(), from.getRow(row), from.getRow(row) + width);
  }

  auto run = [=, &driver, staged = std::move(staged)](DeviceMemory &memory) {
    static_cast<Footprint &>(memory).reachesAllDevices = true;
    for (size_t row = 0; row < height; ++row)
      std::memmove(
          target == Place::Pageable ? to.getRow(row)
                                    : memory.write(to.getRow(row), width),
          source == Place::Pageable ? &staged[row * width]
                                    : memory.read(from.getRow(row), width),
          width);
    if (source != Place::Device && target == Place::Device)
      driver.counters.bytesCopiedToDevice += width * height;
    if (source == Place::Device && target != Place::Device)
      driver.counters.bytesCopiedToHost += width * height;
    return Progress::Done;
  };
  driver.enqueue(
      stream, {concat("a copy of ", width * height, " bytes"), std::move(run)});
  if (target == Place::Pageable ||
      (!handle && (source == Place::Pinned || target == Place::Pinned)))
    driver.wait(device, stream.clock);
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return call(__func__, [&](Driver &driver) {
    copy(driver, std::nullopt, {to, Side::Any}, {from, Side::Any}, bytes);
  });
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes,
                       CUstream stream) {
  return call(__func__, [&](Driver &driver) {
    copy(driver, stream, {to, Side::Any}, {from, Side::Any}, bytes);
  });
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) {
  return call(__func__, [&](Driver &driver) {
    copy(driver, std::nullopt, onDevice(to), onHost(from), bytes);
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes,
                           CUstream stream) {
  return call(__func__, [&](Driver &driver) {
    copy(driver, stream, onDevice(to), onHost(from), bytes);
  });
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) {
  return call(__func__, [&](Driver &driver) {
    copy(driver, std::nullopt, onHost(to), onDevice(from), bytes);
  });
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes,
                           CUstream stream) {
  return call(__func__, [&](Driver &driver) {
    copy(driver, stream, onHost(to), onDevice(from), bytes);
  });
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return call(__func__, [&](Driver &driver) {
    copy(driver, std::nullopt, onDevice(to), onDevice(from), bytes);
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes,
                           CUstream stream) {
  return call(__func__, [&](Driver &driver) {
    copy(driver, stream, onDevice(to), onDevice(from), bytes);
  });
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext toContext,
                           CUdeviceptr from, CUcontext fromContext,
                           size_t bytes, CUstream stream) {
  return call(__func__, [&](Driver &driver) {
    require(toContext && fromContext, "a context is null");
    copy(driver, stream, onDevice(to, toContext), onDevice(from, fromContext),
         bytes);
  });
}

/// `Copy` is `CUDA_MEMCPY2D` or `CUDA_MEMCPY3D_PEER`.
template <typename Copy>
static void copyRows(Driver &driver, CUstream stream, const Copy &rows,
                     CUcontext toContext, CUcontext fromContext) {
  auto getSide = [&](CUmemorytype type, const void *host, CUdeviceptr device,
                     size_t x, size_t y, size_t pitch, CUcontext context) {
    require(type == CU_MEMORYTYPE_HOST || type == CU_MEMORYTYPE_DEVICE ||
                type == CU_MEMORYTYPE_UNIFIED,
            "memory type ", type, " is not implemented");
    require(pitch >= x + rows.WidthInBytes && pitch <= INT32_MAX, "a row of ",
            rows.WidthInBytes, " bytes cannot have a pitch of ", pitch);
    Side side = type == CU_MEMORYTYPE_HOST     ? onHost(host)
                : type == CU_MEMORYTYPE_DEVICE ? onDevice(device, context)
                                               : Side{device, Side::Any};
    side.address += y * pitch + x;
    side.pitch = pitch;
    return side;
  };
  copy(driver, stream,
       getSide(rows.dstMemoryType, rows.dstHost, rows.dstDevice,
               rows.dstXInBytes, rows.dstY, rows.dstPitch, toContext),
       getSide(rows.srcMemoryType, rows.srcHost, rows.srcDevice,
               rows.srcXInBytes, rows.srcY, rows.srcPitch, fromContext),
       rows.WidthInBytes, rows.Height);
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *rows, CUstream stream) {
  return call(__func__, [&](Driver &driver) {
    require(rows, "the description is null");
    copyRows(driver, stream, *rows, nullptr, nullptr);
  });
}

CUresult cuMemcpy3DPeerAsync(const CUDA_MEMCPY3D_PEER *rows, CUstream stream) {
  return call(__func__, [&](Driver &driver) {
    require(rows, "the description is null");
    if (rows->Depth != 1 || rows->srcZ || rows->dstZ)
      refuse(CUDA_ERROR_NOT_SUPPORTED, "only a depth of 1 is implemented");
    copyRows(driver, stream, *rows, rows->dstContext, rows->srcContext);
  });
}

template <typename T>
static void fill(Driver &driver, CUstream handle, CUdeviceptr address, T value,
                 size_t count) {
  Stream &stream = driver.getOwnStream(handle);
  size_t bytes = count * sizeof(T);
  if (!bytes)
    return;
  require(address % sizeof(T) == 0, Hex{address}, " is misaligned");
  Side side = onDevice(address);
  locate(driver, side, bytes, 1);
  auto run = [=](DeviceMemory &memory) {
    std::fill_n(reinterpret_cast<T *>(memory.write(side.getRow(0), bytes)),
                count, value);
    return Progress::Done;
  };
  driver.enqueue(stream, {concat("a fill of ", bytes, " bytes"), run});
}

CUresult cuMemsetD8(CUdeviceptr address, unsigned char value, size_t count) {
  return call(__func__, [&](Driver &driver) {
    fill(driver, CU_STREAM_LEGACY, address, value, count);
  });
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t count,
                         CUstream stream) {
  return call(__func__, [&](Driver &driver) {
    fill(driver, stream, address, value, count);
  });
}

CUresult cuMemsetD32Async(CUdeviceptr address, unsigned value, size_t count,
                          CUstream stream) {
  return call(__func__, [&](Driver &driver) {
    fill(driver, stream, address, value, count);
  });
}
