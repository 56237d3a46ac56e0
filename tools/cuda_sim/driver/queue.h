// Deferred work: what streams hold, when it runs, and the rules of capture.
#pragma once

#include "driver/state.h"

namespace cuda_sim {

// Takes the null, legacy and per-thread handles too.
Stream& stream_at(void* handle);

// Under capture, this adds a node to the graph instead.
void enqueue(Stream& stream, std::function<void()> run, bool is_kernel = false);
void wait_for(Stream& stream, const Position& position);
// The stream's present end, which an event can record.
Position mark(Stream& stream);

// These run work, and leave any fault on its context.
void finish(const std::shared_ptr<Work>& work);
void finish(Context& context);

// These are the host's waits: they count, refuse under capture, and throw the context's fault.
void synchronize(Stream& stream);
void synchronize(Context& context);

// Refuses a call, such as cuMemAlloc, that the capture modes in force forbid.
void refuse_if_unsafe_in_capture();
[[noreturn]] void invalidate(Graph& capture, Result result, const char* why);

}  // namespace cuda_sim
