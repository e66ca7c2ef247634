//===- KernelTest.cpp - The rules for modules and kernels -----------------===//

#include "Fixture.h"

#include <algorithm>

using namespace shardc::standin;
using testing::HasSubstr;

namespace {
class Kernels : public DriverTest {
protected:
  void expectFailure(const std::string &body, CUresult error,
                     const std::string &message, unsigned threads = 64,
                     unsigned blocks = 1) {
    SCOPED_TRACE(body);
    restart();
    EXPECT_OK(launch(load(wrap(body)), allocate(size_t(4) * threads * blocks),
                     threads, blocks, 64));
    expectViolation(error, message);
  }

  void expectUndefined(const std::string &body, const std::string &message,
                       unsigned threads = 64, unsigned blocks = 1) {
    expectFailure(body, CUDA_ERROR_LAUNCH_FAILED, message, threads, blocks);
  }

  StandInCounters count(const std::string &body) {
    StandInCounters counters;
    standInTakeCounters(&counters);
    EXPECT_OK(launch(load(wrap(body)), allocate(4096), 32));
    EXPECT_OK(cuCtxSynchronize());
    standInTakeCounters(&counters);
    return counters;
  }
};
using Modules = DriverTest;
} // namespace

static CUresult loadHeader(const std::string &version,
                           const std::string &target) {
  CUmodule module;
  return cuModuleLoadData(&module, (".version " + version + " .target " +
                                    target + " .address_size 64")
                                       .c_str());
}

TEST_F(Modules, MustSuitTheDriverAndTheDevice) {
  restartWith("DRIVER_VERSION", "12040");
  EXPECT_OK(loadHeader("8.4", "sm_80"));
  EXPECT_EQ(loadHeader("8.5", "sm_80"), CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
  EXPECT_EQ(loadHeader("6.5", "sm_80"), CUDA_ERROR_INVALID_PTX);
  EXPECT_EQ(loadHeader("8.0", "sm_90"), CUDA_ERROR_INVALID_PTX);
  restartWith("CAPABILITY", "100");
  EXPECT_OK(loadHeader("8.0", "sm_90"));
  EXPECT_EQ(loadHeader("8.0", "sm_90a"), CUDA_ERROR_INVALID_PTX);
}

TEST_F(Modules, LogWhereTheirTextIsWrong) {
  char log[200] = {};
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER,
                            CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void *values[] = {log, reinterpret_cast<void *>(sizeof(log))};
  CUmodule module;
  EXPECT_EQ(
      cuModuleLoadDataEx(
          &module,
          ".version 7.0\n.target sm_80\n.address_size 64\n.entry a.b() {}", 2,
          options, values),
      CUDA_ERROR_INVALID_PTX);
  EXPECT_THAT(log, HasSubstr("line 4"));
}

TEST_F(Modules, RefuseWhatTheyCannotDecode) {
  for (const char *body :
       {"tex.1d.v4.s32.s32 r0, r1;", "add.sat.s32 r0, r1, r2;",
        "add.s32 r0, r1;", "add.s32 r0, r1, r2, r3;", "add.s32 r0, r1, d2;",
        "add.s64 r0, d1, d2;", "mov.b32 r16, 0;", "bra nowhere;",
        "call missing;", "bar.sync 0, 64;", "add.f32 r0, r1, 1;",
        "ld.global.b32 r0, [s];", "ld.v4.b64 {d0, d1, d2, d3}, [own];",
        ".shared .b8 big[49152];"}) {
    CUmodule module;
    CUfunction function;
    EXPECT_OK(cuModuleLoadData(&module, wrap(body).c_str()));
    EXPECT_EQ(cuModuleGetFunction(&function, module, "other"),
              CUDA_ERROR_NOT_FOUND);
    EXPECT_EQ(cuModuleGetFunction(&function, module, "test"),
              CUDA_ERROR_INVALID_PTX)
        << body;
  }
}

TEST_F(Modules, TakeMoreParametersFromPtx81) {
  for (std::string version : {"8.0", "8.1"}) {
    std::string text = ".version " + version +
                       " .target sm_80 .address_size 64" +
                       " .entry test(.param .b8 big[5000]) {}";
    CUmodule module;
    CUfunction function;
    EXPECT_OK(cuModuleLoadData(&module, text.c_str()));
    EXPECT_EQ(cuModuleGetFunction(&function, module, "test") == CUDA_SUCCESS,
              version == "8.1");
  }
}

TEST_F(Kernels, HaveLimitsOnTheirLaunch) {
  CUfunction function = load(wrap(""));
  CUdeviceptr data = 0;
  void *parameters[] = {&data};
  for (auto [x, y, z, blockX, blockZ] :
       std::vector<std::array<unsigned, 5>>{{0, 1, 1, 1, 1},
                                            {1u << 31, 1, 1, 1, 1},
                                            {1, 65536, 1, 1, 1},
                                            {1, 1, 65536, 1, 1},
                                            {1, 1, 1, 0, 1},
                                            {1, 1, 1, 1025, 1},
                                            {1, 1, 1, 1, 65},
                                            {1, 1, 1, 32, 33}})
    EXPECT_EQ(cuLaunchKernel(function, x, y, z, blockX, 1, blockZ, 0, nullptr,
                             parameters, nullptr),
              CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(
      cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr),
      CUDA_ERROR_INVALID_VALUE);
  EXPECT_OK(launch(function, 0, 1024));

  function = load(".version 7.0 .target sm_80 .address_size 64 .entry test() "
                  ".maxntid 64 {}");
  EXPECT_OK(launch(function, 0, 64));
  EXPECT_EQ(launch(function, 0, 65), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Kernels, MustAskForMuchSharedMemory) {
  CUfunction function = load(wrap(""));
  constexpr auto attribute = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  constexpr int staticBytes = 512, most = 163 * 1024 - staticBytes;
  EXPECT_OK(launch(function, 0, 1, 1, 48 * 1024 - staticBytes));
  EXPECT_EQ(launch(function, 0, 1, 1, 48 * 1024), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuFuncSetAttribute(function, attribute, most + 1),
            CUDA_ERROR_INVALID_VALUE);
  EXPECT_OK(cuFuncSetAttribute(function, attribute, most));
  EXPECT_OK(launch(function, 0, 1, 1, most));
}

TEST_F(Kernels, StayWithinBounds) {
  constexpr CUresult error = CUDA_ERROR_ILLEGAL_ADDRESS;
  expectFailure("ld.global.b8 h0, [own+4];", error,
                "at offset 256 of an allocation of 256");
  expectFailure("st.b32 [own+-4], 0;", error, "at offset -4");
  expectFailure("mov.b64 d0, 0; ld.b32 r0, [d0];", error,
                "not in device memory");
  expectFailure("st.shared.b32 [s+512], 0;", error,
                "out of bounds in shared memory");
  expectFailure("st.shared.b32 [dynamic+64], 0;", error,
                "out of bounds in shared memory");
  expectFailure(".local .b32 l[4]; st.local.b32 [l+16], 0;", error,
                "out of bounds in local memory");
}

TEST_F(Kernels, AlignTheirAccesses) {
  constexpr CUresult error = CUDA_ERROR_MISALIGNED_ADDRESS;
  expectFailure("ld.global.v4.b32 {r0, r1, r2, r3}, [data+8];", error,
                "16 bytes");
  expectFailure(".shared .align 4 .b8 t[64]; st.shared.v2.b32 [t], {0, 0};",
                error, "8 bytes");
}

TEST_F(Kernels, SayWhereTheyFail) {
  expectFailure("trap;", CUDA_ERROR_LAUNCH_FAILED,
                "kernel test, line 13 (trap), block (0, 0, 0), warp 0", 32);
}

TEST_F(Kernels, MustFinish) {
  restartWith("HANG_SECONDS", "0.01");
  expectFailure("again: bra again;", CUDA_ERROR_LAUNCH_TIMEOUT,
                "does not finish");
}

TEST_F(Kernels, WriteSharedMemoryBeforeReadingIt) {
  expectUndefined("ld.shared.b32 r0, [slot];", "unwritten");
  // What one block wrote is not there for another.
  for (int writer : {0, 1})
    expectUndefined(
        "setp.eq.u32 p0, bid, " + std::to_string(writer) +
            "; @p0 st.shared.b32 [slot], 0; ld.shared.b32 r0, [slot];",
        "unwritten", 32, 2);
}

TEST_F(Kernels, NeedEachBarrier) {
  for (std::string partner : {"32", "1"}) {
    auto exchange = [&](const std::string &first, const std::string &second) {
      return "st.shared.b32 [slot], 0; bar.sync 0;"
             "xor.b32 r1, tid, " +
             partner +
             "; mov.u32 r2, s; mad.lo.u32 r1, r1, 4, r2;"
             "st.shared.b32 [slot], tid;" +
             first + "ld.shared.b32 r0, [r1];" + second +
             "st.shared.b32 [slot], r0;";
    };
    const std::string block = "bar.sync 0;", warp = "bar.warp.sync -1;";
    const std::string &weakest = partner == "1" ? warp : block;
    const std::string tooWeak = partner == "1" ? "" : warp;
    restart();
    EXPECT_EQ(run(exchange(weakest, weakest), 64)[0], std::stoul(partner));
    expectUndefined(exchange(tooWeak, block), "race in shared memory");
    expectUndefined(exchange(block, tooWeak), "race in shared memory");
  }
}

TEST_F(Kernels, AreOrderedOnlyWithTheLanesThatTheyMeet) {
  auto exchange = [](const std::string &partner) {
    return "xor.b32 r1, tid, " + partner +
           "; mov.u32 r2, s; mad.lo.u32 r1, r1, 4, r2;"
           "and.b32 r3, tid, 16; shl.b32 r3, 0xFFFF, r3;"
           "st.shared.b32 [slot], tid; bar.warp.sync r3; ld.shared.b32 r0, "
           "[r1];";
  };
  EXPECT_EQ(run(exchange("8"))[17], 25u);
  expectUndefined(exchange("16"), "race in shared memory");
}

TEST_F(Kernels, MayWriteOneValueTogether) {
  run("st.shared.b32 [s], 7; st.global.b32 [data], 0; mov.b32 r0, 0;", 64, 2);
  expectUndefined("st.shared.b32 [s], tid;", "race in shared memory");
  expectUndefined("st.global.b32 [data], tid;", "lanes write different values");
  expectUndefined("st.global.b32 [data], bid;", "another block writes", 32, 2);
}

TEST_F(Kernels, DoNotReadWhatOtherBlocksWrite) {
  for (int reader : {0, 1})
    expectUndefined(
        "setp.eq.u32 p0, bid, " + std::to_string(reader) +
            "; @p0 ld.global.b8 h0, [data+3]; @!p0 st.global.b32 [data], 0;",
        "race in global memory", 32, 2);
}

TEST_F(Kernels, RunTheirBlocksOutOfOrder) {
  CUdeviceptr data = upload(std::vector<uint32_t>(101));
  EXPECT_OK(launch(
      load(wrap(
          "atom.global.add.u32 r0, [data+400], 1; st.global.b32 [own], r0;")),
      data, 1, 100));
  std::vector<uint32_t> turns = download<uint32_t>(data, 100);
  EXPECT_FALSE(std::ranges::is_sorted(turns));
  std::ranges::sort(turns);
  for (uint32_t i = 0; i < 100; ++i)
    EXPECT_EQ(turns[i], i);
}

TEST_F(Kernels, ReachABarrierTogether) {
  constexpr CUresult error = CUDA_ERROR_LAUNCH_TIMEOUT;
  for (std::string split :
       {"setp.lt.u32 p0, tid, 5;", "setp.lt.u32 p0, tid, 32;"}) {
    expectFailure(split + "@p0 bar.sync 0;", error, "have exited");
    expectFailure(split + "@p0 bar.sync 0; @!p0 bar.sync 0;", error,
                  "are at line");
    restart();
    run(split + "@p0 barrier.sync 0; @!p0 barrier.sync 0;", 64);
  }
}

TEST_F(Kernels, ShuffleWithLanesThatAreThere) {
  const std::string split = "setp.lt.u32 p0, tid, 16;";
  const std::string shuffle = "shfl.sync.bfly.b32 r0, tid, 16, 31, ";
  expectUndefined(split + "@p0 exit;" + shuffle + "-1;", "have exited");
  expectUndefined(shuffle + "-1;", "have exited", 20);
  expectUndefined(split + "@p0 " + shuffle + "0xFFFF;", "do not take part");
  expectUndefined(shuffle + "0xFFFF;", "not in their own member mask");
  expectFailure(split + "@p0 " + shuffle + "-1; bar.sync 0;",
                CUDA_ERROR_LAUNCH_TIMEOUT, "never come");
  expectUndefined(
      split + "@p0 exit; ldmatrix.sync.aligned.m8n8.x1.shared.b16 {r0}, [s];",
      "do not take part", 32);
}

TEST_F(Kernels, WaitForTheirAsynchronousCopies) {
  const std::string copies =
      "cp.async.ca.shared.global [slot], [own], 4; cp.async.commit_group;"
      "cp.async.ca.shared.global [slot+256], [own], 4, 0; "
      "cp.async.commit_group;";
  EXPECT_EQ(run(copies + "cp.async.wait_group 1; ld.shared.b32 r0, [slot];")[9],
            9u);
  EXPECT_EQ(run(copies + "cp.async.wait_all; ld.shared.b32 r0, [slot+256];")[9],
            0u);
  expectUndefined(copies +
                      "cp.async.wait_group 1; ld.shared.b32 r0, [slot+256];",
                  "waited for");
  expectUndefined(copies +
                      "bar.sync 0; cp.async.wait_all; ld.shared.b32 r0, [s];",
                  "race in shared memory", 32);
}

TEST_F(Kernels, CountBytesAndSectors) {
  StandInCounters dense =
      count("ld.global.b32 r0, [own]; st.global.b32 [own+4], r0;");
  EXPECT_EQ(dense.launches, 1);
  EXPECT_EQ(dense.bytesRead, 128);
  EXPECT_EQ(dense.bytesWritten, 128);
  EXPECT_EQ(dense.sectorsRead, 4);
  EXPECT_EQ(dense.sectorsWritten, 5);
  EXPECT_EQ(
      count("mad.wide.u32 d0, tid, 64, data; ld.b32 r0, [d0];").sectorsRead,
      32);
  EXPECT_EQ(
      count("mad.wide.s32 d0, tid, -4, data; ld.b32 r0, [d0+124];").sectorsRead,
      4);
  EXPECT_EQ(count("ld.b32 r0, [data];").sectorsRead, 1);
}

TEST_F(Kernels, BringLanesTogetherAgainWhereverTheCodeLies) {
  EXPECT_EQ(count(R"(mov.b32 r1, 0; bra head;
    latch: ld.b32 r0, [own]; add.u32 r1, r1, 1; setp.eq.u32 p0, r1, 8; @p0 bra done;
    head: setp.eq.u32 p0, r1, tid; @p0 bra rare; bra latch;
    done: ld.b32 r0, [own]; ret;
    rare: bra latch;)")
                .loads,
            9);
}
