//===- Fixture.cpp - What the driver's tests share ------------------------===//

#include "Fixture.h"

#include <numeric>

using namespace shardc::standin;

void DriverTest::SetUp() { restartWith("IDLE_SECONDS", "1000"); }

void DriverTest::TearDown() {
  EXPECT_STREQ(standInTakeViolations(), "");
  for (const std::string &variable : variables)
    unsetenv(variable.c_str());
  standInReset();
}

void DriverTest::restartWith(const char *name, const std::string &value) {
  variables.push_back(std::string("SHARDC_STAND_IN_") + name);
  setenv(variables.back().c_str(), value.c_str(), /*replace=*/1);
  restart();
}

void DriverTest::restart() {
  standInReset();
  if (cuInit(0) == CUDA_SUCCESS)
    pushContext(0);
}

CUcontext DriverTest::pushContext(int device) {
  CUcontext context = nullptr;
  EXPECT_OK(cuDevicePrimaryCtxRetain(&context, device));
  EXPECT_OK(cuCtxPushCurrent(context));
  return context;
}

CUdeviceptr DriverTest::allocate(size_t bytes) {
  CUdeviceptr address = 0;
  EXPECT_OK(cuMemAlloc(&address, bytes));
  return address;
}

CUstream DriverTest::makeStream(unsigned flags) {
  CUstream stream = nullptr;
  EXPECT_OK(cuStreamCreate(&stream, flags));
  return stream;
}

CUevent DriverTest::record(CUstream stream) {
  CUevent event = nullptr;
  EXPECT_OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  EXPECT_OK(cuEventRecord(event, stream));
  return event;
}

CUfunction DriverTest::load(const std::string &ptx, const char *name) {
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  EXPECT_OK(cuModuleLoadData(&module, ptx.c_str()));
  EXPECT_OK(cuModuleGetFunction(&function, module, name));
  return function;
}

std::string DriverTest::wrap(const std::string &body) {
  return R"(.version 7.8
    .target sm_80
    .address_size 64
    .extern .shared .align 16 .b8 dynamic[];
    .entry test(.param .u64 parameter) {
      .reg .b16 h<16>; .reg .b32 r<16>, tid, bid, slot;
      .reg .b64 d<16>, data, own; .reg .pred p<16>;
      .shared .align 16 .b32 s[128];
      ld.param.u64 data, [parameter];
      mov.u32 tid, %tid.x; mov.u32 bid, %ctaid.x; mov.u32 r0, %ntid.x;
      mad.lo.u32 r0, r0, bid, tid; mad.wide.u32 own, r0, 4, data;
      mov.u32 slot, s; mad.lo.u32 slot, tid, 4, slot;
)" + body +
         "}";
}

CUresult DriverTest::launch(CUfunction function, CUdeviceptr data,
                            unsigned threads, unsigned blocks,
                            unsigned sharedBytes, CUstream stream) {
  void *parameters[] = {&data};
  return cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, sharedBytes,
                        stream, parameters, nullptr);
}

std::vector<uint32_t> DriverTest::run(const std::string &body, unsigned threads,
                                      unsigned blocks) {
  std::vector<uint32_t> words(size_t(threads) * blocks);
  std::iota(words.begin(), words.end(), 0);
  CUdeviceptr data = upload(words);
  EXPECT_OK(launch(load(wrap(body + "st.global.b32 [own], r0;")), data, threads,
                   blocks));
  return download<uint32_t>(data, words.size());
}

void DriverTest::expectViolation(CUresult error, const std::string &message) {
  EXPECT_EQ(cuCtxSynchronize(), error);
  EXPECT_THAT(standInTakeViolations(), testing::HasSubstr(message));
}
