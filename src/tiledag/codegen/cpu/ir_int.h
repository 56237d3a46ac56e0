#pragma once

// A kernel's own arithmetic on sizes and places, written as arithmetic.

#include <concepts>

#include <tiledag/codegen/cpu/ir.h>

namespace tiledag::detail {

/// An integer in the function that this thread is writing, or a vector of them. It converts to and
/// from IrValue, and each operator emits one instruction:
///
///     IrInt rows = min(block, extent - first);
///     ir.when(rows % 4 != 0, ...);
///
/// A number of C++ becomes an i64, or as an operator's right side takes the type of the left.
/// Comparisons are signed. `/`, `%` and `>>` are for values that are not negative.
class IrInt {
 public:
  IrInt() = default;
  IrInt(IrValue value) : value_(value) {}
  template <std::integral T>
    requires(!std::same_as<T, bool>)
  IrInt(T number) : value_(ir().i64(static_cast<int64_t>(number))) {}

  operator IrValue() const { return value_; }
  /// A comparison is decided when the kernel runs, so C++ cannot branch on it. Use Ir::when.
  explicit operator bool() const = delete;
  /// Whether it is known to be this i64 while the kernel is written.
  bool is(int64_t number) const { return value_ == ir().i64(number); }

  IrInt operator+(auto b) const { return with(LLVMAdd, b); }
  IrInt operator-(auto b) const { return with(LLVMSub, b); }
  IrInt operator-() const { return ir().sub(like(0), value_); }
  IrInt operator*(auto b) const { return with(LLVMMul, b); }
  IrInt operator/(auto b) const { return with(LLVMUDiv, b); }
  IrInt operator%(auto b) const { return with(LLVMURem, b); }
  IrInt operator&(auto b) const { return with(LLVMAnd, b); }
  IrInt operator|(auto b) const { return with(LLVMOr, b); }
  IrInt operator<<(auto b) const { return with(LLVMShl, b); }
  IrInt operator>>(auto b) const { return with(LLVMLShr, b); }
  IrInt operator==(auto b) const { return ir().compare(LLVMIntEQ, value_, like(b)); }
  IrInt operator!=(auto b) const { return ir().compare(LLVMIntNE, value_, like(b)); }
  IrInt operator<(auto b) const { return ir().compare(LLVMIntSLT, value_, like(b)); }
  IrInt operator<=(auto b) const { return ir().compare(LLVMIntSLE, value_, like(b)); }
  IrInt operator>(auto b) const { return ir().compare(LLVMIntSGT, value_, like(b)); }
  IrInt operator>=(auto b) const { return ir().compare(LLVMIntSGE, value_, like(b)); }

  /// In each of so many lanes of so many bits.
  IrInt spread(int bits, int lanes) const {
    return ir().splat(ir().resize(value_, bits, true), lanes);
  }

  friend IrInt min(IrInt a, IrInt b) { return ir().min(a, b); }
  friend IrInt max(IrInt a, IrInt b) { return ir().max(a, b); }
  friend IrInt select(IrInt condition, IrInt a, IrInt b) { return ir().select(condition, a, b); }
  friend IrInt ceil_div(IrInt a, IrInt b) { return (a + (b - 1)) / b; }
  friend IrInt round_up(IrInt a, int multiple) { return ceil_div(a, multiple) * multiple; }
  friend IrInt round_down(IrInt a, int power_of_two) { return a & -power_of_two; }

 private:
  static const Ir& ir() { return Ir::current(); }
  IrValue like(IrValue other) const { return other; }
  IrValue like(std::integral auto number) const {
    return ir().constant_like(value_, static_cast<uint64_t>(number));
  }
  IrInt with(LLVMOpcode opcode, auto b) const { return ir().binary(opcode, value_, like(b)); }

  IrValue value_ = nullptr;
};

}  // namespace tiledag::detail
