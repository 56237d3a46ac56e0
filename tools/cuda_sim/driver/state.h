// The driver's objects. One lock guards them all, and kernels run under it.
#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "control.h"
#include "fault.h"
#include "machine/global_memory.h"
#include "ptx/module.h"

#define CUDA_SIM_EXPORT extern "C" [[gnu::visibility("default")]] Result

namespace cuda_sim {

constexpr Dim3 kLargestBlock{1024, 1024, 64}, kLargestGrid{0x7FFF'FFFF, 65535, 65535};

struct Settings {
  int arch, devices, driver_version;
  u64 memory_bytes, step_limit;
  bool pools;
};

// The limits of a typical device of one compute capability.
struct Architecture {
  int arch;
  int multiprocessors, threads_per_multiprocessor, blocks_per_multiprocessor;
  int shared_kib_per_multiprocessor, l2_kib, memory_khz, memory_bus_bits;

  int reserved_shared_bytes() const { return arch >= 80 ? 1024 : 0; }
  int shared_bytes_per_block() const {
    return shared_kib_per_multiprocessor * 1024 - reserved_shared_bytes();
  }
};

struct Context;

// Something put on a stream. It runs only when the host waits for it, or for later work.
struct Work {
  Context* context;
  std::function<void()> run;
  std::vector<std::shared_ptr<Work>> after;
  bool done = false;
  bool polled = false;
  std::chrono::steady_clock::time_point finished_at;
};

struct Stream;

// A graph, while it is captured and afterwards.
struct Graph {
  struct Node {
    std::function<void()> run;
    bool is_kernel;
  };
  enum CaptureMode : int { kGlobal, kThreadLocal, kRelaxed };

  ~Graph();

  std::vector<Node> nodes;
  std::set<u64> allocations;  // made by its nodes, and not yet freed by them
  std::vector<u64> scratch;   // made and freed by its nodes
  Stream* origin = nullptr;   // null once capture has ended
  int mode = kGlobal;
  std::thread::id thread;
  bool invalidated = false;
};

// Where a stream or an event stands: after some work, or after some nodes of a capture.
struct Position {
  std::shared_ptr<Work> work;
  std::shared_ptr<Graph> capture;
  std::set<size_t> nodes;
};

struct Stream : Position {
  Context* context = nullptr;
  bool blocking = true;  // whether it is ordered with the legacy stream
};

struct Event : Position {
  Context* context = nullptr;
  bool timed = true;
};

struct LoadedModule;

struct Function {
  const Kernel* kernel;
  LoadedModule* module;
  int max_dynamic_shared_bytes;
  int carveout = -1;
};

struct LoadedModule : std::enable_shared_from_this<LoadedModule> {
  Context* context = nullptr;
  std::string ptx;
  Module code;
  std::map<std::string, Function, std::less<>> functions;
};

struct Pool {
  int device = 0;
  std::array<u64, 5> options{0, 1, 1, 1, 0};  // by attribute
  u64 used = 0, used_high = 0;
  bool destroyed = false;
};

// A device's primary context.
struct Context {
  int device = 0;
  int references = 0;
  Result error = kSuccess;  // a kernel's fault stays until a reset
  Stream legacy_stream;
  std::deque<std::shared_ptr<Work>> queue;  // of all its streams
  Pool* pool = nullptr;
};

// Live objects by handle. A handle is a number that is never reused, so a stale one is noticed.
template <class T>
class Handles {
 public:
  void* add(std::shared_ptr<T> object) {
    void* handle = reinterpret_cast<void*>(next_ += 16);
    objects_[handle] = std::move(object);
    return handle;
  }

  const std::shared_ptr<T>& at(void* handle) const {
    const auto found = objects_.find(handle);
    if (found == objects_.end()) fail(kInvalidHandle, "the handle ", handle, " is not live");
    return found->second;
  }

  void remove(void* handle) {
    at(handle);
    objects_.erase(handle);
  }

  auto begin() const { return objects_.begin(); }
  auto end() const { return objects_.end(); }

 private:
  std::map<void*, std::shared_ptr<T>> objects_;
  uintptr_t next_ = 0x1000;
};

struct ThreadState {
  std::vector<Context*> contexts;
  int capture_mode = Graph::kGlobal;
  std::map<Context*, void*> own_streams;
  std::string last_fault;  // the copy that this thread was handed
};

struct Driver {
  struct EntryPoint {
    u64 calls = 0;
    std::map<u64, Result> planned_failures;  // by call number
  };

  Driver();

  std::mutex mutex;
  const Settings settings;
  const Architecture* architecture = nullptr;  // set by a cuInit that succeeds
  std::deque<Context> contexts;
  std::deque<Pool> pools;
  GlobalMemory memory;
  // Pinned memory, by its address on the host. It is the bytes of an allocation that a device can
  // reach too, at another address.
  std::map<const char*, Allocation*> pinned;
  Handles<Stream> streams;
  Handles<Event> events;
  Handles<LoadedModule> modules;
  Handles<Graph> graphs, executable_graphs;
  std::set<const Function*> functions;
  std::map<std::string, EntryPoint, std::less<>> entry_points;
  TiledagSimCounters counters{};
  std::string last_fault;
  void (*receive_launch)(const TiledagSimLaunch*) = nullptr;
};

Driver& driver();
ThreadState& this_thread();
Driver::EntryPoint& entry_point(std::string_view name);
void report(const std::string& text);

// The body of every entry point runs through this: it locks, counts, and turns a Fault into a
// result.
enum class Needs { kNothing, kInit };
Result api(std::string_view name, const std::function<void()>& body, Needs needs = Needs::kInit);

Context& context_of_device(int device);
Context& checked_context(Context* context);
Context& current_context();
void throw_if_faulted(const Context& context);

template <class T>
T& output(T* pointer) {
  if (pointer == nullptr) fail(kInvalidValue, "a pointer for a result is null");
  return *pointer;
}

}  // namespace cuda_sim
