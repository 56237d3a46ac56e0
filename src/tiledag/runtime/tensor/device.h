#pragma once

#include <string>

namespace tiledag {

/// Where a tensor's memory is, and so where a kernel runs.
class Device {
 public:
  static constexpr Device cpu() { return Device(-1); }
  /// Whether the GPU exists is found out when it is first used.
  static Device cuda(int index = 0);

  constexpr bool is_cuda() const { return index_ >= 0; }
  /// Which GPU; 0 for the CPU.
  constexpr int index() const { return is_cuda() ? index_ : 0; }
  friend constexpr bool operator==(Device, Device) = default;

 private:
  constexpr explicit Device(int index) : index_(index) {}

  int index_;
};

/// "cpu", or such as "cuda:0".
std::string to_string(Device device);

}  // namespace tiledag
