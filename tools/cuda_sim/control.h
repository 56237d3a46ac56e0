// What a test can ask of the simulated driver, beyond the driver API. This header is plain C. Reach
// its functions by dlsym, on the library that TILEDAG_CUDA_DRIVER names.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// Global loads, or global stores. A request is one instruction of one warp; a sector is 32 bytes.
struct TiledagSimTraffic {
  uint64_t requests;
  uint64_t requests_by_width[6];  // [i]: each thread moved 2^i bytes, so [4] is 128 bits
  uint64_t bytes_by_width[6];     // the bytes of all the threads in those requests
  uint64_t sectors;               // distinct within a request, summed over requests
  uint64_t bytes_used;            // distinct within a request, summed over requests
  uint64_t block_sectors;         // distinct within a block, as L1 would merge them
  uint64_t block_bytes_used;      // distinct within a block, summed over blocks
};

// Totals since the last reset. Instructions are counted once for each warp that runs them.
struct TiledagSimCounters {
  uint64_t launches;          // kernels put on a stream, by themselves or in a graph's launch
  uint64_t allocations;       // cuMemAlloc and its stream-ordered forms
  uint64_t frees;             // cuMemFree and cuMemFreeAsync
  uint64_t synchronizations;  // calls that make the host wait, blocking copies among them
  uint64_t module_loads;      // those that succeeded
  uint64_t module_unloads;
  uint64_t faults;
  uint64_t instructions;
  uint64_t integer_divisions;  // div and rem
  uint64_t float_divisions;
  struct TiledagSimTraffic global_loads;
  struct TiledagSimTraffic global_stores;
  uint64_t atomics;
  uint64_t shared_requests;
  uint64_t shared_bank_conflicts;  // passes beyond the fewest that the access width allows
  uint64_t local_load_bytes;
  uint64_t local_store_bytes;
  uint64_t matrix_instructions;  // mma
  uint64_t async_copies;         // cp.async, which counts as a global load and a shared request too
};

// A launch, as cuLaunchKernel was given it.
struct TiledagSimLaunch {
  const char* ptx;  // of the kernel's module
  uint32_t grid[3];
  uint32_t block[3];
  const uint8_t* parameters;
  size_t parameter_bytes;
};

#pragma GCC visibility push(default)

// Each of these first runs the work that waits on any stream, without counting a synchronisation.

void tiledag_sim_counters(struct TiledagSimCounters* counters);

// The latest fault, or "" if there was none. Valid until this thread's next call.
const char* tiledag_sim_last_fault(void);

// Clears the counters, the last fault, planned failures, and the error that a faulting kernel
// leaves on its context (which, as on a GPU, every later call would otherwise return).
void tiledag_sim_reset(void);

// Makes any access to a range of one allocation a fault, by kernels and copies alike, until it is
// unpoisoned or freed. These three return a CUresult.
int tiledag_sim_poison(uint64_t device_address, size_t bytes);
int tiledag_sim_unpoison(uint64_t device_address, size_t bytes);

// Makes a range count as never written, so that reading it is a fault until it is written again.
int tiledag_sim_mark_unwritten(uint64_t device_address, size_t bytes);

// These leave waiting work where it is. An entry point is named with or without its "_v2".

// Makes the nth call of an entry point from now (1 is the next) do nothing and return `result`.
void tiledag_sim_fail_call(const char* entry_point, int nth, int result);

// While this is on, an .approx instruction is correctly rounded, and lacks its usual error. The
// published bounds of libdevice's f32 functions need a GPU that is better than the ISA promises.
void tiledag_sim_round_approximations(int is_on);

// From now on, a launch is checked and handed to `receive`, and does not run. Null ends that.
// `receive` must not call the driver.
void tiledag_sim_divert_launches(void (*receive)(const struct TiledagSimLaunch*));

// Calls of an entry point since the last reset.
uint64_t tiledag_sim_call_count(const char* entry_point);

// Allocations that have not been freed. A reset does not change this.
uint64_t tiledag_sim_live_allocations(void);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif
