#include "driver/queue.h"

#include <utility>

namespace cuda_sim {
namespace {

// A real queue is bounded too, and holds the host back when it is full.
constexpr size_t kQueueLength = 1024;

void run_work(Work& work) {
  try {
    if (work.run && work.context->error == kSuccess) work.run();
  } catch (const Fault& fault) {
    report(fault.text);
    work.context->error = fault.result;
  }
  work.run = nullptr;
  work.done = true;
  work.finished_at = std::chrono::steady_clock::now();
}

void append(Stream& stream, std::function<void()> run, const std::shared_ptr<Work>& also_after) {
  Context& context = *stream.context;
  const auto work = std::make_shared<Work>();
  work->context = &context;
  work->run = std::move(run);
  work->after = {stream.work, also_after};
  if (&stream == &context.legacy_stream) {
    for (const auto& [handle, other] : driver().streams) {
      if (other->context != &context || !other->blocking) continue;
      if (other->capture) {
        invalidate(*other->capture, kCaptureImplicit,
                   "the legacy stream is used while a blocking stream is captured");
      }
      work->after.push_back(other->work);
    }
  } else if (stream.blocking) {
    work->after.push_back(context.legacy_stream.work);
  }
  stream.work = work;
  context.queue.push_back(work);
  while (!context.queue.empty() &&
         (context.queue.size() > kQueueLength || context.queue[0]->done)) {
    finish(context.queue.front());
    context.queue.pop_front();
  }
}

}  // namespace

Graph::~Graph() {
  for (const u64 start : scratch) driver().memory.release(start);
}

Stream& stream_at(void* handle) {
  constexpr uintptr_t kLegacy = 1, kPerThread = 2;
  const auto number = reinterpret_cast<uintptr_t>(handle);
  if (number <= kLegacy) return current_context().legacy_stream;
  if (number == kPerThread) {
    void*& own = this_thread().own_streams[&current_context()];
    if (own == nullptr) {
      own = driver().streams.add(std::make_shared<Stream>());
      driver().streams.at(own)->context = &current_context();
    }
    handle = own;
  }
  Stream& stream = *driver().streams.at(handle);
  throw_if_faulted(checked_context(stream.context));
  return stream;
}

void enqueue(Stream& stream, std::function<void()> run, bool is_kernel) {
  if (stream.capture) {
    if (stream.capture->invalidated) fail(kCaptureInvalidated);
    stream.nodes.insert(stream.capture->nodes.size());
    stream.capture->nodes.push_back({std::move(run), is_kernel});
    return;
  }
  append(stream, std::move(run), nullptr);
  if (is_kernel) ++driver().counters.launches;
}

void wait_for(Stream& stream, const Position& position) {
  if (!position.capture) {
    if (!stream.capture) return append(stream, nullptr, position.work);
    if (!position.work) return;
    invalidate(*stream.capture, kCaptureIsolation, "a captured stream waits for outside work");
  }
  if (position.capture->origin == nullptr) fail(kInvalidValue, "the event's capture has ended");
  if (&stream == &stream.context->legacy_stream) {
    invalidate(*position.capture, kCaptureImplicit, "the legacy stream waits for a captured event");
  }
  if (stream.capture && stream.capture != position.capture) {
    invalidate(*stream.capture, kCaptureMerge, "the event belongs to another capture");
  }
  stream.capture = position.capture;
  stream.nodes.insert(position.nodes.begin(), position.nodes.end());
}

Position mark(Stream& stream) {
  if (stream.capture) return {nullptr, stream.capture, stream.nodes};
  append(stream, nullptr, nullptr);
  return {stream.work, nullptr, {}};
}

void finish(const std::shared_ptr<Work>& work) {
  std::vector<std::shared_ptr<Work>> stack{work};
  while (!stack.empty()) {
    const std::shared_ptr<Work> top = stack.back();
    if (!top || top->done) {
      stack.pop_back();
    } else if (top->after.empty()) {
      run_work(*top);
    } else {
      for (auto& earlier : std::exchange(top->after, {})) stack.push_back(std::move(earlier));
    }
  }
}

// Newest first: where nothing orders two streams, they run against the order of the calls.
void finish(Context& context) {
  for (; !context.queue.empty(); context.queue.pop_back()) finish(context.queue.back());
}

void synchronize(Stream& stream) {
  if (stream.capture) {
    invalidate(*stream.capture, kCaptureUnsupported, "the host waits for a captured stream");
  }
  ++driver().counters.synchronizations;
  finish(mark(stream).work);
  throw_if_faulted(*stream.context);
}

void synchronize(Context& context) {
  for (const auto& [handle, stream] : driver().streams) {
    if (stream->context == &context && stream->capture) {
      invalidate(*stream->capture, kCaptureUnsupported, "the host waits for a device in capture");
    }
  }
  ++driver().counters.synchronizations;
  finish(context);
  throw_if_faulted(context);
}

void refuse_if_unsafe_in_capture() {
  const int mode = this_thread().capture_mode;
  if (mode == Graph::kRelaxed) return;
  for (const auto& [handle, stream] : driver().streams) {
    Graph* capture = stream->capture.get();
    if (capture == nullptr || capture->mode == Graph::kRelaxed) continue;
    if (capture->thread == std::this_thread::get_id() ||
        (mode == Graph::kGlobal && capture->mode == Graph::kGlobal)) {
      invalidate(*capture, kCaptureUnsupported,
                 "the call is not allowed while a stream is captured");
    }
  }
}

void invalidate(Graph& capture, Result result, const char* why) {
  capture.invalidated = true;
  fail(result, why);
}

}  // namespace cuda_sim
