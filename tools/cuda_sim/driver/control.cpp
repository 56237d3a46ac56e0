#include "control.h"

#include <algorithm>

#include "driver/queue.h"
#include "instructions/float_format.h"

namespace cuda_sim {
namespace {

std::unique_lock<std::mutex> lock_and_finish() {
  std::unique_lock lock(driver().mutex);
  for (Context& context : driver().contexts) finish(context);
  return lock;
}

int change_byte_states(u64 address, size_t bytes, uint8_t set, uint8_t clear) {
  const auto lock = lock_and_finish();
  if (bytes == 0) return kSuccess;
  Allocation* allocation = driver().memory.find(address);
  if (allocation == nullptr || !allocation->holds(address, bytes)) return kInvalidValue;
  allocation->change_states(address, bytes, set, clear);
  return kSuccess;
}

}  // namespace
}  // namespace cuda_sim

using cuda_sim::Allocation;
using cuda_sim::change_byte_states;
using cuda_sim::driver;
using cuda_sim::lock_and_finish;

void tiledag_sim_counters(TiledagSimCounters* counters) {
  const auto lock = lock_and_finish();
  *counters = driver().counters;
}

const char* tiledag_sim_last_fault() {
  const auto lock = lock_and_finish();
  return (cuda_sim::this_thread().last_fault = driver().last_fault).c_str();
}

void tiledag_sim_reset() {
  const auto lock = lock_and_finish();
  driver().counters = {};
  driver().last_fault.clear();
  driver().entry_points.clear();
  for (cuda_sim::Context& context : driver().contexts) context.error = cuda_sim::kSuccess;
}

int tiledag_sim_poison(uint64_t device_address, size_t bytes) {
  return change_byte_states(device_address, bytes, Allocation::kPoisoned, 0);
}

int tiledag_sim_unpoison(uint64_t device_address, size_t bytes) {
  return change_byte_states(device_address, bytes, 0, Allocation::kPoisoned);
}

int tiledag_sim_mark_unwritten(uint64_t device_address, size_t bytes) {
  return change_byte_states(device_address, bytes, 0, Allocation::kWritten);
}

void tiledag_sim_fail_call(const char* entry_point, int nth, int result) {
  const std::lock_guard lock(driver().mutex);
  auto& entry = cuda_sim::entry_point(entry_point);
  entry.planned_failures[entry.calls + nth] = static_cast<cuda_sim::Result>(result);
}

void tiledag_sim_round_approximations(int is_on) {
  const auto lock = lock_and_finish();
  cuda_sim::rounds_approximations = is_on != 0;
}

void tiledag_sim_divert_launches(void (*receive)(const TiledagSimLaunch*)) {
  const std::lock_guard lock(driver().mutex);
  driver().receive_launch = receive;
}

uint64_t tiledag_sim_call_count(const char* entry_point) {
  const std::lock_guard lock(driver().mutex);
  return cuda_sim::entry_point(entry_point).calls;
}

uint64_t tiledag_sim_live_allocations() {
  const std::lock_guard lock(driver().mutex);
  const auto& allocations = driver().memory.allocations();
  return std::count_if(allocations.begin(), allocations.end(),
                       [](const auto& entry) { return entry.second.owner == Allocation::kUser; });
}
