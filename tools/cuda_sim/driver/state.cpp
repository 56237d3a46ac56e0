#include "driver/state.h"

#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace cuda_sim {
namespace {

u64 setting(const char* name, u64 fallback) {
  const char* text = std::getenv(name);
  if (text == nullptr || *text == '\0') return fallback;
  const char* end = text + std::strlen(text);
  u64 value = 0;
  const auto parsed = std::from_chars(text, end, value);
  if (parsed.ec != std::errc() || parsed.ptr != end) {
    // Carrying on with the default would test something other than what was asked for.
    std::fprintf(stderr, "cuda_sim: %s must be a whole number, not '%s'\n", name, text);
    std::abort();
  }
  return value;
}

}  // namespace

Driver::Driver()
    : settings{static_cast<int>(setting("TILEDAG_SIM_ARCH", 90)),
               static_cast<int>(setting("TILEDAG_SIM_DEVICES", 1)),
               static_cast<int>(setting("TILEDAG_SIM_DRIVER_VERSION", 13090)),
               setting("TILEDAG_SIM_MEMORY", u64{16} << 30),
               setting("TILEDAG_SIM_STEP_LIMIT", u64{1} << 28),
               setting("TILEDAG_SIM_POOLS", 1) != 0} {}

Driver& driver() {
  // Never destroyed, since the caller's static objects may release their resources later.
  static auto* const instance = new Driver;
  return *instance;
}

ThreadState& this_thread() {
  // Not a thread_local object, which the main thread would destroy before those static objects.
  static auto* const states = new std::deque<ThreadState>;
  thread_local ThreadState* const state = &states->emplace_back();
  return *state;
}

Driver::EntryPoint& entry_point(std::string_view name) {
  name = name.substr(0, name.find('_'));
  auto& entry_points = driver().entry_points;
  const auto found = entry_points.find(name);
  return found != entry_points.end() ? found->second : entry_points[std::string(name)];
}

void report(const std::string& text) {
  ++driver().counters.faults;
  driver().last_fault = text;
  std::fprintf(stderr, "cuda_sim: %s\n", text.c_str());
}

Result api(std::string_view name, const std::function<void()>& body, Needs needs) {
  const std::lock_guard lock(driver().mutex);
  Driver::EntryPoint& entry = entry_point(name);
  if (const auto planned = entry.planned_failures.extract(++entry.calls)) return planned.mapped();
  if (needs == Needs::kInit && driver().architecture == nullptr) return kNotInitialized;
  try {
    body();
    return kSuccess;
  } catch (const Fault& fault) {
    if (!fault.text.empty()) report(concat(name, ": ", fault.text));
    return fault.result;
  } catch (const std::bad_alloc&) {
    return kOutOfMemory;
  }
}

Context& context_of_device(int device) {
  if (device < 0 || device >= driver().settings.devices) fail(kInvalidDevice);
  return driver().contexts[device];
}

Context& checked_context(Context* context) {
  for (Context& known : driver().contexts) {
    if (&known != context) continue;
    if (known.references == 0) fail(kContextIsDestroyed, "the primary context was released");
    return known;
  }
  fail(kInvalidContext, "the context is not valid");
}

void throw_if_faulted(const Context& context) {
  if (context.error != kSuccess) fail(context.error);
}

Context& current_context() {
  const auto& contexts = this_thread().contexts;
  if (contexts.empty()) fail(kInvalidContext, "this thread has no current context");
  Context& context = checked_context(contexts.back());
  throw_if_faulted(context);
  return context;
}

}  // namespace cuda_sim
