#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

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
  static constexpr uint64_t kDefault = 0x1f80;
  static constexpr uint64_t kStatusFlags = 0x3f;
  static uint64_t read() { return _mm_getcsr(); }
  static void write(uint64_t control) { _mm_setcsr(static_cast<unsigned>(control)); }
#else
  static constexpr uint64_t kDefault = 0;
  static constexpr uint64_t kStatusFlags = 0;
  static uint64_t read() {
    uint64_t control = 0;
    asm volatile("mrs %0, fpcr" : "=r"(control));
    return control;
  }
  static void write(uint64_t control) { asm volatile("msr fpcr, %0" : : "r"(control)); }
#endif

  bool differs() const { return (saved_ & ~kStatusFlags) != kDefault; }

  uint64_t saved_;
};

}  // namespace tiledag::detail
