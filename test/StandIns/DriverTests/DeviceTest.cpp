//===- DeviceTest.cpp - Loading, contexts and memory ----------------------===//

#include "Fixture.h"

#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <thread>

using namespace shardc::standin;
using testing::Each;
using testing::ElementsAre;

namespace {
using Loading = DriverTest;
using Contexts = DriverTest;
using Memory = DriverTest;
using Copies = DriverTest;
} // namespace

static void *getProcedure(const char *name, int version) {
  void *function = &function;
  EXPECT_OK(cuGetProcAddress(name, &function, version,
                             CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr));
  return function;
}

TEST_F(Loading, AnswersToTheDriversFileName) {
  void *library = dlopen(STAND_IN_DIR "/libcuda.so.1", RTLD_NOW);
  ASSERT_TRUE(library);
  EXPECT_EQ(dlsym(library, "cuGetProcAddress_v2"), &cuGetProcAddress);
}

TEST_F(Loading, GivesTheSignatureOfTheVersionAskedFor) {
  EXPECT_EQ(getProcedure("cuCtxSynchronize", 12080), &cuCtxSynchronize);
  EXPECT_EQ(getProcedure("cuCtxSynchronize", 13000), &cuCtxSynchronize_v2);
  EXPECT_EQ(getProcedure("cuMemAlloc", 3020), &cuMemAlloc);
  EXPECT_EQ(getProcedure("cuFuncLoad", 12030), nullptr);
  EXPECT_EQ(getProcedure("cuMemAlloc_v2", 13000), nullptr);
}

TEST_F(Loading, RefusesAVersionAboveItsOwn) {
  restartWith("DRIVER_VERSION", "12020");
  void *function;
  EXPECT_EQ(cuGetProcAddress("cuFuncLoad", &function, 12040, 0, nullptr),
            CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Loading, HasAsManyDevicesAsConfigured) {
  restartWith("DEVICES", "3");
  CUdevice device;
  EXPECT_OK(cuDeviceGet(&device, 2));
  EXPECT_EQ(cuDeviceGet(&device, 3), CUDA_ERROR_INVALID_DEVICE);
  restartWith("DEVICES", "0");
  EXPECT_EQ(cuInit(0), CUDA_ERROR_NO_DEVICE);
}

TEST_F(Loading, DoesNotSurviveAFork) {
  EXPECT_EXIT(std::_Exit(cuCtxSynchronize()),
              testing::ExitedWithCode(CUDA_ERROR_NOT_INITIALIZED), "fork");
}

TEST_F(Loading, FailsTheProcessForAViolationThatNobodyTook) {
  EXPECT_EXIT((reportViolation("oops"), std::exit(0)),
              testing::ExitedWithCode(70), "oops");
}

TEST_F(Loading, OverridesOneCall) {
  standInOverrideCall("cuMemAlloc", 1, CUDA_ERROR_OUT_OF_MEMORY);
  CUdeviceptr address;
  EXPECT_OK(cuMemAlloc(&address, 1));
  EXPECT_EQ(cuMemAlloc(&address, 1), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_OK(cuMemAlloc(&address, 1));
  EXPECT_EQ(standInCountCalls("cuMemAlloc"), 3);
}

TEST_F(Contexts, AreStackedForEachThread) {
  CUcontext second = pushContext(1), popped;
  EXPECT_EQ(getCurrentDevice(), 1);
  std::thread([] {
    CUdeviceptr address;
    EXPECT_EQ(cuMemAlloc(&address, 1), CUDA_ERROR_INVALID_CONTEXT);
  }).join();
  EXPECT_OK(cuCtxPopCurrent(&popped));
  EXPECT_EQ(popped, second);
  EXPECT_EQ(getCurrentDevice(), 0);
}

TEST_F(Contexts, OwnTheirStreamsEventsAndKernels) {
  CUstream stream = makeStream();
  CUevent event = record(stream);
  CUfunction function = load(wrap(""));
  pushContext(1);
  EXPECT_EQ(cuMemsetD8Async(allocate(1), 0, 1, stream),
            CUDA_ERROR_INVALID_HANDLE);
  EXPECT_EQ(cuEventRecord(event, nullptr), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_EQ(launch(function, 0, 1), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_OK(cuStreamWaitEvent(nullptr, event, 0));
}

TEST_F(Contexts, TakeTheirResourcesWithThemWhichStillCountAsLeaks) {
  CUstream stream = makeStream();
  EXPECT_OK(cuMemFree(allocate(5)));
  allocate(7);
  EXPECT_OK(cuDevicePrimaryCtxRelease(0));
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_CONTEXT_IS_DESTROYED);
  EXPECT_EQ(cuStreamQuery(stream), CUDA_ERROR_INVALID_HANDLE);
  StandInResources held, expected = {};
  standInGetResources(&held);
  expected.deviceAllocations = expected.streams = 1;
  expected.deviceBytes = 7;
  EXPECT_EQ(held, expected);
}

TEST_F(Contexts, KeepAnInjectedErrorWhichSurfacesLate) {
  CUdeviceptr address = allocate(1);
  standInInjectError(0, 1, CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_OK(cuMemsetD8(address, 0, 1));
  EXPECT_OK(cuCtxSynchronize());
  EXPECT_OK(cuMemsetD8(address, 0, 1));
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(cuMemAlloc(&address, 1), CUDA_ERROR_ILLEGAL_ADDRESS);
  pushContext(1);
  EXPECT_OK(cuMemAlloc(&address, 1));
}

TEST_F(Memory, IsPoisonedAndAlignedNoMoreThanPromised) {
  CUdeviceptr address = allocate(16);
  EXPECT_EQ(address % 512, 256u);
  EXPECT_THAT(download<int32_t>(address, 4), Each(-1));
}

TEST_F(Memory, CannotBeTouchedByTheHost) {
  auto *word = reinterpret_cast<volatile int *>(allocate(4));
  EXPECT_DEATH(std::exit(*word), "");
}

TEST_F(Memory, RefusesNothingAndTooMuch) {
  restartWith("MEMORY_MIB", "1");
  CUdeviceptr address = allocate(1 << 20), other;
  EXPECT_EQ(cuMemAlloc(&other, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemAlloc(&other, 1), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_OK(cuMemFree(address));
  EXPECT_OK(cuMemAlloc(&other, 1));
}

TEST_F(Memory, IsFreedOnceAndFromItsStart) {
  CUdeviceptr address = allocate(8);
  EXPECT_EQ(cuMemFree(address + 4), CUDA_ERROR_INVALID_VALUE);
  EXPECT_OK(cuMemFree(address));
  allocate(8);
  EXPECT_EQ(cuMemFree(address), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Memory, OfAnotherDeviceNeedsPeerAccess) {
  CUcontext owner;
  EXPECT_OK(cuCtxGetCurrent(&owner));
  CUdeviceptr address = allocate(4);
  pushContext(1);
  EXPECT_OK(cuCtxEnablePeerAccess(owner, 0));
  EXPECT_OK(cuMemsetD8(address, 0, 4));
  EXPECT_OK(cuCtxSynchronize());
  pushContext(2);
  EXPECT_OK(cuMemsetD8(address, 0, 4));
  expectViolation(CUDA_ERROR_ILLEGAL_ADDRESS, "belongs to device 0");
}

TEST_F(Memory, TellsWhereAPointerIs) {
  auto describe = [](CUdeviceptr address) {
    CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    std::array<int, 2> values;
    void *places[] = {&values[0], &values[1]};
    EXPECT_OK(cuPointerGetAttributes(2, attributes, places, address));
    return values;
  };
  pushContext(3);
  void *pinned;
  EXPECT_OK(cuMemHostAlloc(&pinned, 4, 0));
  EXPECT_THAT(describe(allocate(8) + 7), ElementsAre(CU_MEMORYTYPE_DEVICE, 3));
  EXPECT_THAT(describe(CUdeviceptr(pinned)),
              ElementsAre(CU_MEMORYTYPE_HOST, 3));
  EXPECT_EQ(describe(CUdeviceptr(&pinned))[0], 0);
}

TEST_F(Copies, CheckBoundsAndDirection) {
  CUdeviceptr address = allocate(4);
  char host[8] = {};
  EXPECT_EQ(cuMemcpyHtoD(address, host, 5), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemcpyDtoH(host, address - 1, 1), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemcpyDtoD(address, CUdeviceptr(host), 4),
            CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemcpyHtoD(allocate(4), reinterpret_cast<void *>(address), 4),
            CUDA_ERROR_INVALID_VALUE);
  EXPECT_OK(cuMemcpyDtoD(address, address + 1, 2));
  expectViolation(CUDA_SUCCESS, "overlaps its source");
}

TEST_F(Copies, ReadPageableMemoryAtOnceAndPinnedMemoryLate) {
  CUstream stream = makeStream();
  CUdeviceptr address = allocate(8);
  int pageable = 1, *pinned, copied[2];
  EXPECT_OK(cuMemHostAlloc(reinterpret_cast<void **>(&pinned), 4, 0));
  *pinned = 1;
  EXPECT_OK(cuMemcpyHtoDAsync(address, &pageable, 4, stream));
  EXPECT_OK(cuMemcpyHtoDAsync(address + 4, pinned, 4, stream));
  pageable = *pinned = 2;
  EXPECT_OK(cuMemcpyDtoHAsync(copied, address, 8, stream));
  EXPECT_THAT(copied, ElementsAre(1, 2));

  EXPECT_OK(cuMemcpyDtoHAsync(pinned, address, 4, stream));
  EXPECT_EQ(*pinned, 2);
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_EQ(*pinned, 1);
}

TEST_F(Copies, FromPageableMemoryMayOutlastTheCall) {
  CUdeviceptr address = allocate(4);
  int value = 1;
  EXPECT_OK(cuMemcpyHtoD(address, &value, 4));
  EXPECT_OK(cuMemcpyDtoDAsync(allocate(4), address, 4, makeStream()));
  expectViolation(CUDA_ERROR_LAUNCH_FAILED, "race between streams");
}

TEST_F(Copies, MoveRowsBetweenPeers) {
  CUDA_MEMCPY3D_PEER rows = {};
  rows.srcMemoryType = rows.dstMemoryType = CU_MEMORYTYPE_DEVICE;
  EXPECT_OK(cuCtxGetCurrent(&rows.srcContext));
  rows.srcDevice = upload<int8_t>({1, 2, 3, 4, 5, 6});
  rows.dstContext = pushContext(1);
  rows.dstDevice = allocate(4);
  rows.srcPitch = 3;
  rows.dstPitch = rows.WidthInBytes = rows.Height = 2;
  rows.srcXInBytes = rows.Depth = 1;
  EXPECT_OK(cuMemcpy3DPeerAsync(&rows, nullptr));
  EXPECT_THAT(download<int8_t>(rows.dstDevice, 4), ElementsAre(2, 3, 5, 6));

  EXPECT_EQ(cuMemcpyPeerAsync(rows.dstDevice, rows.srcContext, rows.srcDevice,
                              rows.srcContext, 4, nullptr),
            CUDA_ERROR_INVALID_VALUE);
  rows.dstPitch = 1;
  EXPECT_EQ(cuMemcpy3DPeerAsync(&rows, nullptr), CUDA_ERROR_INVALID_VALUE);
}
