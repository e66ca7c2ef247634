//===- Graphs.cpp - Capturing streams, and launching graphs ---------------===//

#include "Driver.h"

using namespace shardc;
using namespace shardc::standin;

static thread_local CUstreamCaptureMode threadMode =
    CU_STREAM_CAPTURE_MODE_GLOBAL;

void Stream::joinCapture(const std::shared_ptr<Capture> &joined) {
  capture = joined;
  lane = capture->graph.laneDevices.size();
  capture->graph.laneDevices.push_back(device);
  captureClock = {};
}

void Driver::checkUnsafeCall() {
  if (threadMode == CU_STREAM_CAPTURE_MODE_RELAXED)
    return;
  bool isForbidden = false;
  for (Stream *stream : getStreams()) {
    Capture *capture = stream->capture.get();
    if (!capture || capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED)
      continue;
    if (capture->thread == std::this_thread::get_id() ||
        (capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
         threadMode == CU_STREAM_CAPTURE_MODE_GLOBAL))
      isForbidden = capture->isInvalidated = true;
  }
  if (isForbidden)
    refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
           "it is not permitted while a stream is being captured");
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  return call(__func__, [&](Driver &) { std::swap(output(mode), threadMode); });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return call(__func__, [&](Driver &driver) {
    if (!handle || handle == CU_STREAM_LEGACY)
      refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
             "the legacy stream cannot be captured");
    Stream &stream = driver.getStream(handle);
    driver.checkError(stream.device);
    if (stream.capture)
      refuse(CUDA_ERROR_ILLEGAL_STATE, "the stream is being captured already");
    stream.joinCapture(std::make_shared<Capture>(
        Capture{mode, std::this_thread::get_id(), {stream.device}}));
  });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus *status) {
  return call(__func__, [&](Driver &driver) {
    const Stream &stream = driver.getStream(handle);
    if (!handle || handle == CU_STREAM_LEGACY)
      for (const Stream *other : driver.getStreams())
        if (other->device == stream.device && other->isBlocking &&
            other->capture)
          refuse(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    output(status) = !stream.capture ? CU_STREAM_CAPTURE_STATUS_NONE
                     : stream.capture->isInvalidated
                         ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                         : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *graph) {
  return call(__func__, [&](Driver &driver) {
    output(graph) = nullptr;
    Stream &origin = driver.getStream(handle);
    std::shared_ptr<Capture> capture = origin.capture;
    if (!capture)
      refuse(CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
    if (origin.lane != 0)
      refuse(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED,
             "another stream began the capture");
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
        capture->thread != std::this_thread::get_id())
      refuse(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
             "another thread began the capture");

    bool isJoined = true;
    for (Stream *stream : driver.getStreams()) {
      if (stream->capture == capture) {
        isJoined &= origin.captureClock.covers(stream->captureClock);
        stream->capture = nullptr;
      }
    }
    capture->isOver = true;
    Graph captured = std::move(capture->graph);
    if (capture->isInvalidated)
      refuse(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    if (!isJoined)
      refuse(CUDA_ERROR_STREAM_CAPTURE_UNJOINED,
             "a forked stream has not rejoined");
    *graph = driver.graphs.add(std::move(captured));
  });
}

CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph,
                            unsigned long long flags) {
  return call(__func__, [&](Driver &driver) {
    driver.requireDevice();
    require(!flags, "flags are not implemented");
    CUgraphExec &result = output(executable);
    result = driver.executables.add(driver.graphs.get(graph));
  });
}

/// Each lane gets a queue, so that races within the graph are found.
CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
  return call(__func__, [&](Driver &driver) {
    Stream &stream = driver.getOwnStream(handle);
    Graph &graph = driver.executables.get(executable);
    if (stream.capture)
      refuse(CUDA_ERROR_NOT_SUPPORTED,
             "capturing a graph's launch is not implemented");
    driver.orderWithLegacyStream(stream);
    stream.clock.join(graph.lastLaunch);

    Scheduler &scheduler = driver.scheduler;
    std::vector<Scheduler::Queue> queues;
    for (int device : graph.laneDevices)
      queues.push_back(scheduler.openQueue(device));
    Clock start = stream.clock, issued = scheduler.getIssued();
    for (const Graph::Node &node : graph.nodes) {
      Clock clock = start;
      for (size_t lane = 0; lane < queues.size(); ++lane)
        clock.raise(queues[lane], issued[queues[lane]] + node.clock[lane]);
      scheduler.enqueue(queues[node.lane], clock, node.operation);
      stream.clock.join(clock);
    }
    for (Scheduler::Queue queue : queues)
      scheduler.closeQueue(queue);
    graph.lastLaunch = stream.clock;
    stream.wasQueried = false;
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return call(__func__, [&](Driver &driver) {
    driver.graphs.get(graph);
    driver.graphs.erase(graph);
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return call(__func__, [&](Driver &driver) {
    driver.executables.get(executable);
    driver.executables.erase(executable);
  });
}
