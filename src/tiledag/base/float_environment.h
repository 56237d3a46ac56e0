#pragma once

#include <cstdint>

namespace tiledag::detail {

/// For its lifetime, the thread rounds to nearest, keeps subnormals, and traps nothing, whatever
/// the program has set. Otherwise a result would depend on which thread computed it.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment() : saved_(read()) {
    if (differs()) write(kDefault);
  }
  ~DefaultFloatEnvironment() {
    if (differs()) write(saved_);
  }
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  DefaultFloatEnvironment& operator=(const DefaultFloatEnvironment&) = delete;

 private:
#if defined(__x86_64__)
  // MXCSR, and above it the x87 control word, which long double, strtod and printf follow.
  static constexpr uint64_t kDefault = uint64_t{0x37f} << 32 | 0x1f80;
  static constexpr uint64_t kStatusFlags = 0x3f;
  static uint64_t read() {
    uint32_t sse = 0;
    uint16_t x87 = 0;
    asm volatile("stmxcsr %0; fnstcw %1" : "=m"(sse), "=m"(x87));
    return uint64_t{x87} << 32 | sse;
  }
  static void write(uint64_t control) {
    const auto sse = static_cast<uint32_t>(control);
    const auto x87 = static_cast<uint16_t>(control >> 32);
    // A flag of ours that is unmasked would trap at the caller's next x87 instruction.
    if ((x87 & kStatusFlags) != kStatusFlags) asm volatile("fnclex");
    asm volatile("ldmxcsr %0; fldcw %1" : : "m"(sse), "m"(x87) : "memory");
  }
#else
  static constexpr uint64_t kDefault = 0;
  static constexpr uint64_t kStatusFlags = 0;
  static uint64_t read() {
    uint64_t control = 0;
    asm volatile("mrs %0, fpcr" : "=r"(control));
    return control;
  }
  static void write(uint64_t control) { asm volatile("msr fpcr, %0" : : "r"(control) : "memory"); }
#endif

  bool differs() const { return (saved_ & ~kStatusFlags) != kDefault; }

  uint64_t saved_;
};

}  // namespace tiledag::detail
