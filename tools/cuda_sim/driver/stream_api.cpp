// Entry points for streams, events, capture and graphs.
#include <algorithm>
#include <utility>

#include "driver/queue.h"

namespace cuda_sim {
namespace {

// Work is not ready when first asked about, and ready the next time, so that a polling loop ends.
void poll(const std::shared_ptr<Work>& work) {
  if (!work) return;
  if (!work->done && !std::exchange(work->polled, true)) fail(kNotReady);
  finish(work);
  throw_if_faulted(*work->context);
}

const Event& event_outside_capture(void* handle) {
  const Event& event = *driver().events.at(handle);
  if (event.capture && event.capture->origin != nullptr) {
    invalidate(*event.capture, kCapturedEvent, "the event was recorded in a captured stream");
  }
  return event;
}

Result create_stream(const char* name, void** handle, unsigned flags) {
  return api(name, [&] {
    if (flags > 1) fail(kInvalidValue, "unknown flags");
    auto stream = std::make_shared<Stream>();
    stream->context = &current_context();
    stream->blocking = flags == 0;
    output(handle) = driver().streams.add(std::move(stream));
  });
}

Result elapsed_time(const char* name, float* milliseconds, void* start, void* end) {
  return api(name, [&] {
    const Event &first = event_outside_capture(start), &second = event_outside_capture(end);
    if (!first.work || !second.work || !first.timed || !second.timed) {
      fail(kInvalidHandle, "both events must be recorded, and have timing");
    }
    if (!first.work->done || !second.work->done) fail(kNotReady);
    const auto elapsed = second.work->finished_at - first.work->finished_at;
    output(milliseconds) = std::chrono::duration<float, std::milli>(elapsed).count();
  });
}

std::shared_ptr<Graph> end_capture(Stream& stream) {
  std::shared_ptr<Graph> graph = stream.capture;
  if (!graph) fail(kIllegalState, "the stream is not being captured");
  if (graph->origin != &stream)
    invalidate(*graph, kCaptureUnmatched, "capture began on another stream");
  if (graph->mode != Graph::kRelaxed && graph->thread != std::this_thread::get_id()) {
    fail(kCaptureWrongThread, "capture began on another thread");
  }
  const bool joined = stream.nodes.size() == graph->nodes.size();
  graph->origin = nullptr;
  for (const auto& [handle, member] : driver().streams) {
    if (member->capture != graph) continue;
    member->capture = nullptr;
    member->nodes.clear();
  }
  if (graph->invalidated) fail(kCaptureInvalidated);
  if (!joined) fail(kCaptureUnjoined, "work on another stream was not joined");
  return graph;
}

}  // namespace

CUDA_SIM_EXPORT cuStreamCreate(void** stream, unsigned flags) {
  return create_stream(__func__, stream, flags);
}

CUDA_SIM_EXPORT cuStreamCreateWithPriority(void** stream, unsigned flags, int /*priority*/) {
  return create_stream(__func__, stream, flags);
}

// Its work still runs, and the legacy stream still waits for that of a blocking stream.
CUDA_SIM_EXPORT cuStreamDestroy_v2(void* handle) {
  return api(__func__, [&] {
    const std::shared_ptr<Stream> stream = driver().streams.at(handle);
    if (stream->blocking) finish(stream->work);
    driver().streams.remove(handle);
  });
}

CUDA_SIM_EXPORT cuStreamGetCtx(void* stream, Context** context) {
  return api(__func__, [&] { output(context) = stream_at(stream).context; });
}

CUDA_SIM_EXPORT cuStreamSynchronize(void* stream) {
  return api(__func__, [&] { synchronize(stream_at(stream)); });
}

CUDA_SIM_EXPORT cuStreamQuery(void* handle) {
  return api(__func__, [&] {
    const Stream& stream = stream_at(handle);
    if (stream.capture) invalidate(*stream.capture, kCaptureUnsupported, "the stream is captured");
    poll(stream.work);
  });
}

CUDA_SIM_EXPORT cuStreamWaitEvent(void* stream, void* event, unsigned /*flags*/) {
  return api(__func__, [&] { wait_for(stream_at(stream), *driver().events.at(event)); });
}

CUDA_SIM_EXPORT cuEventCreate(void** handle, unsigned flags) {
  return api(__func__, [&] {
    constexpr unsigned kDisableTiming = 2;
    auto event = std::make_shared<Event>();
    event->context = &current_context();
    event->timed = (flags & kDisableTiming) == 0;
    output(handle) = driver().events.add(std::move(event));
  });
}

CUDA_SIM_EXPORT cuEventDestroy_v2(void* event) {
  return api(__func__, [&] { driver().events.remove(event); });
}

CUDA_SIM_EXPORT cuEventRecord(void* event_handle, void* stream_handle) {
  return api(__func__, [&] {
    Event& event = *driver().events.at(event_handle);
    Stream& stream = stream_at(stream_handle);
    if (event.context != stream.context) {
      fail(kInvalidHandle, "the event and the stream belong to different contexts");
    }
    static_cast<Position&>(event) = mark(stream);
  });
}

CUDA_SIM_EXPORT cuEventQuery(void* event) {
  return api(__func__, [&] {
    refuse_if_unsafe_in_capture();
    poll(event_outside_capture(event).work);
  });
}

CUDA_SIM_EXPORT cuEventSynchronize(void* handle) {
  return api(__func__, [&] {
    const Event& event = event_outside_capture(handle);
    refuse_if_unsafe_in_capture();
    ++driver().counters.synchronizations;
    finish(event.work);
    throw_if_faulted(*event.context);
  });
}

CUDA_SIM_EXPORT cuEventElapsedTime(float* milliseconds, void* start, void* end) {
  return elapsed_time(__func__, milliseconds, start, end);
}

CUDA_SIM_EXPORT cuEventElapsedTime_v2(float* milliseconds, void* start, void* end) {
  return elapsed_time(__func__, milliseconds, start, end);
}

CUDA_SIM_EXPORT cuStreamBeginCapture_v2(void* handle, int mode) {
  return api(__func__, [&] {
    Stream& stream = stream_at(handle);
    if (&stream == &stream.context->legacy_stream) {
      fail(kCaptureUnsupported, "the legacy stream cannot be captured");
    }
    if (stream.capture) fail(kIllegalState, "the stream is being captured already");
    stream.capture = std::make_shared<Graph>();
    stream.capture->origin = &stream;
    stream.capture->mode = mode;
    stream.capture->thread = std::this_thread::get_id();
  });
}

CUDA_SIM_EXPORT cuStreamEndCapture(void* stream, void** graph) {
  return api(__func__, [&] {
    output(graph) = nullptr;
    *graph = driver().graphs.add(end_capture(stream_at(stream)));
  });
}

CUDA_SIM_EXPORT cuStreamIsCapturing(void* handle, int* status) {
  return api(__func__, [&] {
    const Stream& stream = stream_at(handle);
    for (const auto& [other_handle, other] : driver().streams) {
      if (&stream == &other->context->legacy_stream && other->blocking && other->capture) {
        fail(kCaptureImplicit);
      }
    }
    output(status) = !stream.capture ? 0 : stream.capture->invalidated ? 2 : 1;
  });
}

CUDA_SIM_EXPORT cuThreadExchangeStreamCaptureMode(int* mode) {
  return api(__func__, [&] { std::swap(output(mode), this_thread().capture_mode); });
}

// Only the number of nodes can be had.
CUDA_SIM_EXPORT cuGraphGetNodes(void* graph, void** nodes, size_t* count) {
  return api(__func__, [&] {
    if (nodes != nullptr) fail(kNotSupported, "the simulator has no handles for nodes");
    output(count) = driver().graphs.at(graph)->nodes.size();
  });
}

CUDA_SIM_EXPORT cuGraphInstantiateWithFlags(void** executable, void* graph,
                                            unsigned long long /*flags*/) {
  return api(__func__, [&] {
    current_context();
    output(executable) = driver().executable_graphs.add(driver().graphs.at(graph));
  });
}

CUDA_SIM_EXPORT cuGraphLaunch(void* executable, void* handle) {
  return api(__func__, [&] {
    const std::shared_ptr<Graph> graph = driver().executable_graphs.at(executable);
    Stream& stream = stream_at(handle);
    if (stream.capture) invalidate(*stream.capture, kCaptureUnsupported, "the stream is captured");
    for (size_t i = 0; i < graph->nodes.size(); ++i) {
      enqueue(stream, [graph, i] { graph->nodes[i].run(); }, graph->nodes[i].is_kernel);
    }
  });
}

CUDA_SIM_EXPORT cuGraphDestroy(void* graph) {
  return api(__func__, [&] { driver().graphs.remove(graph); });
}

CUDA_SIM_EXPORT cuGraphExecDestroy(void* executable) {
  return api(__func__, [&] { driver().executable_graphs.remove(executable); });
}

}  // namespace cuda_sim
