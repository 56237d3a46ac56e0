#pragma once

// How a kernel reports bad input that only the GPU can see, with no wait, and also from a graph.
//
// Each GPU has one record in the host's memory, which its kernels can write. A kernel that finds a
// fault calls record_fault (device_helpers.cpp) with the number of its FaultSite and two words.
// Every later call on that GPU looks at the record first, which costs one load, and throws the
// site's Error for those words.
//
// A kernel may instead leave FaultWords in the GPU's memory, for the kernels after it. Those are
// gated: if the words hold a fault, they record it and write nothing.

#include <array>
#include <cstdint>
#include <functional>
#include <string>

#include <tiledag/runtime/tensor/tensor.h>

namespace tiledag::detail {

/// The first is negative where there is no fault. Otherwise their meaning is the site's own.
using FaultWords = std::array<int64_t, 2>;
/// Throws Error if the words hold a fault.
using FaultCheck = std::function<void(const FaultWords&)>;

/// The last parameters of a gated kernel: its FaultWords, the record, and the site's number.
using Gate = std::array<uint64_t, 3>;

/// A place that can find faults. A graph may refer to it at any time, so it is never forgotten.
class FaultSite {
 public:
  /// Sites of one `key` must give the same messages, and share a number. An empty key has its own.
  FaultSite(Device device, const std::string& key, FaultCheck check);

  Gate gate(const void* words) const {
    return {reinterpret_cast<uintptr_t>(words), record_, number_};
  }
  /// Launches a gated kernel that does nothing else.
  void record_if_faulty(const void* words, void* stream) const;

 private:
  Device device_;
  uint64_t record_ = 0;
  uint64_t number_ = 0;
};

/// Whether any kernel of this process could have recorded a fault.
bool has_fault_sites();

/// Throws the Error of a fault that the GPU has recorded, once. It does not wait.
void raise_recorded_fault(Device device);

}  // namespace tiledag::detail
