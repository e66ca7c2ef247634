//===- Streams.cpp - Streams and events -----------------------------------===//

#include "Driver.h"

using namespace shardc;
using namespace shardc::standin;

Stream &Driver::getStream(CUstream handle) {
  if (handle && handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD)
    return streams.get(handle);
  int device = requireDevice();
  Context &context = contexts[device];
  auto make = [&] { return Stream{device, scheduler.openQueue(device), true}; };
  if (handle != CU_STREAM_PER_THREAD) {
    if (!context.legacyStream)
      context.legacyStream = make();
    return *context.legacyStream;
  }
  std::thread::id thread = std::this_thread::get_id();
  if (!context.threadStreams.contains(thread))
    context.threadStreams.emplace(thread, make());
  return context.threadStreams.at(thread);
}

Stream &Driver::getOwnStream(CUstream handle) {
  int device = requireDevice();
  Stream &stream = getStream(handle);
  if (stream.device != device)
    refuse(CUDA_ERROR_INVALID_HANDLE, "the stream is of device ", stream.device,
           ", but the current context is of device ", device);
  return stream;
}

std::vector<Stream *> Driver::getStreams() {
  std::vector<Stream *> all;
  for (auto &[handle, stream] : streams)
    all.push_back(&stream);
  for (Context &context : contexts) {
    if (context.legacyStream)
      all.push_back(&*context.legacyStream);
    for (auto &[thread, stream] : context.threadStreams)
      all.push_back(&stream);
  }
  return all;
}

void Driver::orderWithLegacyStream(Stream &stream) {
  std::optional<Stream> &legacy = contexts[stream.device].legacyStream;
  if (!legacy || !stream.isBlocking)
    return;
  if (&stream != &*legacy)
    return stream.clock.join(legacy->clock);
  for (Stream *other : getStreams()) {
    if (other->device != stream.device || !other->isBlocking)
      continue;
    if (other->capture) {
      other->capture->isInvalidated = true;
      refuse(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
             "the legacy stream would wait for one that is being captured");
    }
    stream.clock.join(other->clock);
  }
}

static void checkCaptureIsValid(const Stream &stream) {
  if (stream.capture && stream.capture->isInvalidated)
    refuse(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

[[noreturn]] static void invalidate(Capture &capture, CUresult result,
                                    const char *reason) {
  capture.isInvalidated = true;
  refuse(result, reason);
}

void Driver::enqueue(Stream &stream, Operation operation) {
  checkCaptureIsValid(stream);
  if (stream.capture) {
    Clock &clock = stream.captureClock;
    stream.capture->graph.nodes.push_back(
        {stream.lane, clock, std::move(operation)});
    clock.raise(stream.lane, clock[stream.lane] + 1);
    return;
  }
  orderWithLegacyStream(stream);
  scheduler.enqueue(stream.queue, stream.clock, std::move(operation));
  stream.wasQueried = false;
}

void Driver::wait(int device, const Clock &clock) {
  scheduler.wait(clock);
  checkError(device);
}

void Driver::synchronize(int device) {
  checkUnsafeCall();
  for (Stream *stream : getStreams())
    if (stream->device == device && stream->capture)
      invalidate(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                 "a stream of the device is being captured");
  wait(device, scheduler.getIssued(device));
}

CUresult standin::enqueue(CUstream stream, Operation operation) {
  return call("enqueue", [&](Driver &driver) {
    driver.enqueue(driver.getOwnStream(stream), std::move(operation));
  });
}

static const Stream *findStream(CUstream handle) {
  try {
    return &getDriver().getStream(handle);
  } catch (const Refusal &) {
    return nullptr;
  }
}

std::optional<int> standin::getStreamDevice(CUstream handle) {
  auto lock = lockDriver();
  const Stream *stream = findStream(handle);
  return stream ? std::optional(stream->device) : std::nullopt;
}

bool standin::isCapturing(CUstream handle) {
  auto lock = lockDriver();
  const Stream *stream = findStream(handle);
  return stream && stream->capture;
}

/// The first query runs nothing, so that a caller sees work that is not ready.
static void query(Driver &driver, int device, const Clock &clock,
                  bool &wasQueried) {
  bool isReached = std::exchange(wasQueried, true)
                       ? driver.scheduler.advance(clock)
                       : driver.scheduler.poll(clock);
  driver.checkError(device);
  if (!isReached)
    refuse(CUDA_ERROR_NOT_READY);
}

//===----------------------------------------------------------------------===//
// Streams
//===----------------------------------------------------------------------===//

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int) {
  return call(__func__, [&](Driver &driver) {
    int device = driver.requireDevice();
    require(flags <= CU_STREAM_NON_BLOCKING, "unknown flags");
    CUstream &result = output(stream);
    result = driver.streams.add({device, driver.scheduler.openQueue(device),
                                 flags != CU_STREAM_NON_BLOCKING});
  });
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  return cuStreamCreateWithPriority(stream, flags, 0);
}

CUresult cuStreamDestroy(CUstream handle) {
  return call(__func__, [&](Driver &driver) {
    Stream &stream = driver.streams.get(handle);
    if (stream.capture)
      stream.capture->isInvalidated = true;
    driver.scheduler.closeQueue(stream.queue);
    driver.streams.erase(handle);
  });
}

static Stream &getStreamToWaitFor(Driver &driver, CUstream handle) {
  Stream &stream = driver.getStream(handle);
  if (stream.capture)
    invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
               "the stream is being captured");
  driver.checkUnsafeCall();
  driver.orderWithLegacyStream(stream);
  return stream;
}

CUresult cuStreamQuery(CUstream handle) {
  return call(__func__, [&](Driver &driver) {
    Stream &stream = getStreamToWaitFor(driver, handle);
    query(driver, stream.device, stream.clock, stream.wasQueried);
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return call(__func__, [&](Driver &driver) {
    Stream &stream = getStreamToWaitFor(driver, handle);
    driver.wait(stream.device, stream.clock);
  });
}

CUresult cuStreamWaitEvent(CUstream streamHandle, CUevent eventHandle,
                           unsigned flags) {
  return call(__func__, [&](Driver &driver) {
    Stream &stream = driver.getStream(streamHandle);
    const Event &event = driver.events.get(eventHandle);
    driver.checkError(stream.device);
    require(!flags, "the flags must be 0");
    checkCaptureIsValid(stream);
    if (!event.clock)
      return;

    if (!event.capture) {
      if (stream.capture)
        invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                   "captured work cannot wait for an event from outside");
      driver.orderWithLegacyStream(stream);
      return stream.clock.join(*event.clock);
    }
    require(!event.capture->isOver, "the event is of a capture that has ended");
    if (stream.capture && stream.capture != event.capture)
      invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_MERGE,
                 "the event is of another capture");
    if (!streamHandle || streamHandle == CU_STREAM_LEGACY)
      invalidate(*event.capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                 "the legacy stream cannot join a capture");
    if (!stream.capture)
      stream.joinCapture(event.capture);
    stream.captureClock.join(*event.clock);
  });
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data) {
  return call(__func__, [&](Driver &driver) {
    require(function, "the function is null");
    auto run = [=](DeviceMemory &) {
      function(data);
      return Progress::Done;
    };
    driver.enqueue(driver.getOwnStream(stream), {"a host function", run});
  });
}

//===----------------------------------------------------------------------===//
// Events
//===----------------------------------------------------------------------===//

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  return call(__func__, [&](Driver &driver) {
    int device = driver.requireDevice();
    require(flags < CU_EVENT_INTERPROCESS, "these flags are not implemented");
    CUevent &result = output(event);
    result = driver.events.add({device, !(flags & CU_EVENT_DISABLE_TIMING)});
  });
}

CUresult cuEventDestroy(CUevent event) {
  return call(__func__, [&](Driver &driver) {
    driver.events.get(event);
    driver.events.erase(event);
  });
}

CUresult cuEventRecord(CUevent eventHandle, CUstream streamHandle) {
  return call(__func__, [&](Driver &driver) {
    Stream &stream = driver.getStream(streamHandle);
    Event &event = driver.events.get(eventHandle);
    driver.checkError(stream.device);
    if (event.device != stream.device)
      refuse(CUDA_ERROR_INVALID_HANDLE, "the event is of device ", event.device,
             ", but the stream is of device ", stream.device);
    checkCaptureIsValid(stream);
    if (!stream.capture) {
      driver.orderWithLegacyStream(stream);
      if (event.isTimed) {
        event.reachedAt = std::make_shared<Event::Time>();
        auto run = [time = event.reachedAt](DeviceMemory &) {
          *time = std::chrono::steady_clock::now();
          return Progress::Done;
        };
        driver.enqueue(stream, {"a timed event", run});
      }
    }
    event.clock = stream.capture ? stream.captureClock : stream.clock;
    event.capture = stream.capture;
    event.wasQueried = false;
  });
}

static Event &getEventToWaitFor(Driver &driver, CUevent handle) {
  Event &event = driver.events.get(handle);
  if (event.capture)
    invalidate(*event.capture, CUDA_ERROR_CAPTURED_EVENT,
               "the event was recorded in a capture");
  driver.checkUnsafeCall();
  return event;
}

CUresult cuEventQuery(CUevent handle) {
  return call(__func__, [&](Driver &driver) {
    Event &event = getEventToWaitFor(driver, handle);
    query(driver, event.device, event.clock.value_or(Clock()),
          event.wasQueried);
  });
}

CUresult cuEventSynchronize(CUevent handle) {
  return call(__func__, [&](Driver &driver) {
    Event &event = getEventToWaitFor(driver, handle);
    driver.wait(event.device, event.clock.value_or(Clock()));
  });
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  return call(__func__, [&](Driver &driver) {
    auto getTime = [&](CUevent handle) {
      const Event &event = getEventToWaitFor(driver, handle);
      driver.checkError(event.device);
      if (!event.reachedAt)
        refuse(CUDA_ERROR_INVALID_HANDLE, "the event has recorded no time");
      if (!driver.scheduler.poll(*event.clock))
        refuse(CUDA_ERROR_NOT_READY);
      return *event.reachedAt;
    };
    std::chrono::duration<float, std::milli> elapsed =
        getTime(end) - getTime(start);
    output(milliseconds) = elapsed.count();
  });
}
