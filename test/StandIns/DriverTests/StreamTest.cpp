//===- StreamTest.cpp - Ordering, races, hangs and capture ----------------===//

#include "Fixture.h"

#include <future>
#include <set>

using namespace shardc::standin;
using testing::ElementsAre;

namespace {
class Streams : public DriverTest {
protected:
  /// Adds `letter` to `trace` when it runs, which is once `isReady` holds.
  void note(CUstream stream, char letter, std::function<bool()> isReady = {}) {
    auto run = [=, this](DeviceMemory &) {
      if (isReady && !isReady())
        return Progress::Blocked;
      trace += letter;
      return Progress::Done;
    };
    EXPECT_OK(enqueue(stream, {std::string("note ") + letter, run}));
  }

  void order(CUstream first, CUstream second) {
    EXPECT_OK(cuStreamWaitEvent(second, record(first), 0));
  }

  CUresult replay(CUgraph graph) {
    CUgraphExec executable;
    EXPECT_OK(cuGraphInstantiate(&executable, graph, 0));
    return cuGraphLaunch(executable, nullptr);
  }

  CUstream
  beginCapture(CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL) {
    CUstream stream = makeStream();
    EXPECT_OK(cuStreamBeginCapture(stream, mode));
    return stream;
  }

  std::string trace;
  CUgraph graph;
};
using Capture = Streams;
} // namespace

TEST_F(Streams, RunOnlyWhatIsWaitedFor) {
  CUstream first = makeStream(), second = makeStream();
  note(first, 'a');
  CUevent event = record(first);
  note(first, 'b');
  note(second, 'c');
  EXPECT_EQ(trace, "");
  EXPECT_OK(cuEventSynchronize(event));
  EXPECT_EQ(trace, "a");
}

TEST_F(Streams, AdvanceByPollingAlone) {
  CUstream stream = makeStream();
  EXPECT_OK(cuStreamQuery(stream));
  note(stream, 'a');
  EXPECT_EQ(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);
  EXPECT_OK(cuStreamQuery(stream));
  EXPECT_EQ(trace, "a");
}

TEST_F(Streams, AdvanceWhenTheHostIsQuiet) {
  restartWith("IDLE_SECONDS", "0");
  std::promise<void> ran;
  EXPECT_OK(cuLaunchHostFunc(
      nullptr,
      [](void *ran) { static_cast<std::promise<void> *>(ran)->set_value(); },
      &ran));
  EXPECT_EQ(ran.get_future().wait_for(std::chrono::minutes(1)),
            std::future_status::ready);
  EXPECT_OK(cuCtxSynchronize());
}

TEST_F(Streams, TakeEachLegalOrderAndNoOther) {
  auto runWith = [&](int seed) {
    restartWith("SEED", std::to_string(seed));
    trace.clear();
    CUstream first = makeStream(), second = makeStream();
    note(first, 'a');
    note(second, 'b');
    order(first, second);
    note(first, 'c');
    note(second, 'd');
    EXPECT_OK(cuCtxSynchronize());
    return trace;
  };
  std::set<std::string> traces;
  for (int seed = 0; seed < 64; ++seed) {
    std::string first = runWith(seed);
    EXPECT_EQ(runWith(seed), first);
    traces.insert(first);
  }
  EXPECT_THAT(traces, ElementsAre("abcd", "abdc", "acbd", "bacd", "badc"));
}

TEST_F(Streams, ThatBlockAreOrderedWithTheLegacyStream) {
  CUstream blocking = makeStream(CU_STREAM_DEFAULT);
  note(makeStream(), 'x');
  note(blocking, 'a');
  note(nullptr, 'b');
  note(blocking, 'c');
  EXPECT_OK(cuStreamSynchronize(blocking));
  EXPECT_EQ(trace, "abc");
}

TEST_F(Streams, LetOthersRunWhileBlocked) {
  CUstream stream = makeStream();
  note(stream, 'b', [&] { return trace == "a"; });
  pushContext(1);
  note(makeStream(), 'a');
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_EQ(trace, "ab");
}

TEST_F(Streams, ReportAHang) {
  restartWith("HANG_SECONDS", "0.01");
  CUdeviceptr address = allocate(1);
  note(makeStream(), 'a', [] { return false; });
  EXPECT_EQ(cuMemFree(address), CUDA_ERROR_LAUNCH_TIMEOUT);
  expectViolation(CUDA_ERROR_LAUNCH_TIMEOUT, "stuck: note a on device 0");
}

TEST_F(Streams, RaceInWhateverOrderTheyRun) {
  for (int seed = 0; seed < 4; ++seed) {
    for (bool writesBoth : {false, true}) {
      restartWith("SEED", std::to_string(seed));
      CUdeviceptr shared = allocate(8), other = allocate(4);
      EXPECT_OK(cuMemsetD8Async(shared, 0, 5, makeStream()));
      EXPECT_OK(cuMemcpyDtoDAsync(writesBoth ? shared + 4 : other,
                                  writesBoth ? other : shared + 4, 4,
                                  makeStream()));
      expectViolation(CUDA_ERROR_LAUNCH_FAILED, "race between streams");
    }
  }
}

TEST_F(Streams, RaceEvenIfTheHostWaitsTooLate) {
  CUdeviceptr address = allocate(4);
  CUstream stream = makeStream();
  EXPECT_OK(cuMemsetD8Async(address, 0, 4, stream));
  EXPECT_OK(cuMemsetD8Async(address, 1, 4, makeStream()));
  EXPECT_OK(cuStreamSynchronize(stream));
  expectViolation(CUDA_ERROR_LAUNCH_FAILED, "race between streams");
}

TEST_F(Streams, DoNotRaceOverReadsOrNeighbouringBytes) {
  CUdeviceptr source = allocate(4), address = allocate(8);
  EXPECT_OK(cuMemcpyDtoDAsync(address, source, 3, makeStream()));
  EXPECT_OK(cuMemcpyDtoDAsync(address + 3, source, 3, makeStream()));
  EXPECT_OK(cuCtxSynchronize());
}

TEST_F(Streams, AreOrderedThroughEventsAndThroughTheHost) {
  CUdeviceptr address = allocate(1);
  CUstream first = makeStream(), between = makeStream(), last = makeStream();
  EXPECT_OK(cuMemsetD8Async(address, 1, 1, first));
  order(first, between);
  order(between, last);
  EXPECT_OK(cuMemsetD8Async(address, 2, 1, last));
  EXPECT_OK(cuStreamSynchronize(last));
  EXPECT_THAT(download<int8_t>(address, 1), ElementsAre(2));
}

TEST_F(Streams, RaceOnceAKernelsEventWaitIsDropped) {
  for (bool drops : {false, true}) {
    CUdeviceptr address = allocate(128);
    CUstream first = makeStream(), second = makeStream();
    if (drops)
      standInOverrideCall("cuStreamWaitEvent", 0, CUDA_SUCCESS);
    EXPECT_OK(cuMemsetD8Async(address + 127, 0, 1, first));
    order(first, second);
    EXPECT_OK(launch(load(wrap("ld.global.b32 r0, [own];")), address, 32, 1, 0,
                     second));
    EXPECT_EQ(cuCtxSynchronize(),
              drops ? CUDA_ERROR_LAUNCH_FAILED : CUDA_SUCCESS);
  }
  expectViolation(CUDA_ERROR_LAUNCH_FAILED, "kernel test");
}

TEST_F(Streams, CheckWhatALibraryTouches) {
  auto *address = reinterpret_cast<void *>(allocate(8));
  auto run = [&](DeviceMemory &memory) {
    memory.write(address, 9);
    return Progress::Done;
  };
  EXPECT_OK(enqueue(nullptr, {"gemm", run}));
  note(nullptr, 'a');
  expectViolation(CUDA_ERROR_ILLEGAL_ADDRESS, "gemm: 9 bytes");
  EXPECT_EQ(trace, "");
}

TEST_F(Streams, FailTheDeviceForALibrarysViolation) {
  auto run = [](DeviceMemory &) {
    reportViolation("counts differ");
    return Progress::Blocked;
  };
  EXPECT_OK(enqueue(nullptr, {"all-reduce", run}));
  expectViolation(CUDA_ERROR_LAUNCH_FAILED, "counts differ");
}

TEST_F(Capture, RunsNothingUntilTheGraphIsLaunched) {
  CUstream origin = beginCapture(), forked = makeStream();
  note(origin, 'a');
  order(origin, forked);
  EXPECT_TRUE(isCapturing(forked));
  note(forked, 'b');
  order(forked, origin);
  note(origin, 'c');
  EXPECT_OK(cuStreamEndCapture(origin, &graph));
  EXPECT_FALSE(isCapturing(forked));
  EXPECT_OK(cuCtxSynchronize());
  EXPECT_EQ(trace, "");
  EXPECT_OK(replay(graph));
  EXPECT_OK(replay(graph));
  EXPECT_OK(cuStreamSynchronize(nullptr));
  EXPECT_EQ(trace, "abcabc");
}

TEST_F(Capture, KeepsRacesForTheLaunch) {
  CUdeviceptr address = allocate(1);
  CUstream origin = beginCapture(), forked = makeStream();
  order(origin, forked);
  for (CUstream stream : {origin, forked})
    EXPECT_OK(cuMemsetD8Async(address, 0, 1, stream));
  order(forked, origin);
  EXPECT_OK(cuStreamEndCapture(origin, &graph));
  EXPECT_OK(replay(graph));
  expectViolation(CUDA_ERROR_LAUNCH_FAILED, "race between streams");
}

TEST_F(Capture, NeedsForkedStreamsToRejoin) {
  CUstream origin = beginCapture(), forked = makeStream();
  order(origin, forked);
  note(forked, 'a');
  EXPECT_EQ(cuStreamEndCapture(forked, &graph),
            CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  EXPECT_EQ(cuStreamEndCapture(origin, &graph),
            CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
}

TEST_F(Capture, IsNotOfTheLegacyStream) {
  EXPECT_EQ(cuStreamBeginCapture(nullptr, CU_STREAM_CAPTURE_MODE_RELAXED),
            CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  EXPECT_OK(cuStreamBeginCapture(makeStream(CU_STREAM_DEFAULT),
                                 CU_STREAM_CAPTURE_MODE_RELAXED));
  EXPECT_EQ(cuMemsetD8(allocate(1), 0, 1), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
}

TEST_F(Capture, IsInvalidatedByOneForbiddenCall) {
  CUdeviceptr address = allocate(4), other;
  CUevent outside = record(nullptr);
  constexpr CUresult unsupported = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  std::pair<CUresult, std::function<CUresult(CUstream)>> calls[] = {
      {unsupported, cuStreamQuery},
      {unsupported, cuStreamSynchronize},
      {unsupported, [&](CUstream) { return cuCtxSynchronize(); }},
      {unsupported, [&](CUstream) { return cuMemAlloc(&other, 1); }},
      {unsupported, [&](CUstream) { return cuMemFree(address); }},
      {unsupported,
       [&](CUstream stream) {
         return cuMemcpyDtoHAsync(&other, address, 4, stream);
       }},
      {CUDA_ERROR_CAPTURED_EVENT,
       [&](CUstream stream) { return cuEventQuery(record(stream)); }},
      {CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
       [&](CUstream stream) { return cuStreamWaitEvent(stream, outside, 0); }}};
  for (auto &[error, call] : calls) {
    CUstream stream = beginCapture();
    EXPECT_EQ(call(stream), error);
    EXPECT_EQ(cuMemsetD8Async(address, 0, 4, stream),
              CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    EXPECT_EQ(cuStreamEndCapture(stream, &graph),
              CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  }
}

TEST_F(Capture, BindsOtherThreadsOnlyInGlobalMode) {
  auto allocateElsewhere = [&](CUstreamCaptureMode mode) {
    return std::async(std::launch::async,
                      [&] {
                        pushContext(0);
                        EXPECT_OK(cuThreadExchangeStreamCaptureMode(&mode));
                        CUdeviceptr address;
                        return cuMemAlloc(&address, 1);
                      })
        .get();
  };
  CUstream stream = beginCapture();
  EXPECT_OK(allocateElsewhere(CU_STREAM_CAPTURE_MODE_GLOBAL));
  EXPECT_EQ(
      std::async(std::launch::async, cuStreamEndCapture, stream, &graph).get(),
      CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
  beginCapture(CU_STREAM_CAPTURE_MODE_GLOBAL);
  EXPECT_OK(allocateElsewhere(CU_STREAM_CAPTURE_MODE_RELAXED));
  EXPECT_EQ(allocateElsewhere(CU_STREAM_CAPTURE_MODE_GLOBAL),
            CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}
