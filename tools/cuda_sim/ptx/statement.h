// One PTX instruction on its way to being decoded. A decoder takes the modifiers and operands that
// it understands, and emits steps. Whatever it leaves untaken makes the instruction unknown.
#pragma once

#include <initializer_list>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "ptx/program.h"
#include "ptx/tokens.h"

namespace cuda_sim {

struct Operand {
  enum Kind { kRegister, kLiteral, kName, kList, kPair };
  Kind kind = kLiteral;
  Slot slot = kNoSlot;
  int register_bits = 64;
  bool writable = false;
  bool negated = false;
  bool bracketed = false;
  Literal literal;                // a number, or a variable's address
  Space space = Space::kGeneric;  // of that variable
  int64_t offset = 0;
  std::string_view name;  // of a label, a function, or the sink "_"
  std::vector<Operand> items;
};

// The kernel that is being built, with its slots still unpacked.
class Emitter {
 public:
  Emitter(Kernel& output, int sm) : kernel(output), target(sm) {}

  Slot fresh(uint32_t count = 1) { return (kernel.slot_count += count) - count; }
  Slot constant(u64 value);

  Kernel& kernel;
  const int target;
  const Slot carry = fresh();

 private:
  std::unordered_map<u64, Slot> constants_;
};

class Statement {
 public:
  using Slots = std::vector<Slot>;
  using Names = std::initializer_list<std::string_view>;

  // `pattern` has the guard and the line, which every emitted step copies.
  Statement(Emitter& emitter, std::string_view mnemonic, std::vector<Operand> operands,
            const Instruction& pattern);

  std::string_view opcode() const { return opcode_; }
  bool take(std::string_view modifier);
  // The position in `modifiers` of the first one present, or -1.
  int take_any(Names modifiers);
  int take_one(Names modifiers);
  void drop_starting_with(std::string_view prefix);
  std::optional<Rounding> take_rounding();
  Type take_type();
  // Whether the last modifier is a float type.
  bool is_float() const;
  void require(bool understood) const;
  void require_sm(int sm) const;

  int operand_count() const { return static_cast<int>(operands_.size()); }
  const Operand& operand(int index);
  Slot source(const Operand& operand, Type type);
  Slot source(int index, Type type) { return source(operand(index), type); }
  Slot destination(const Operand& operand);
  Slot destination(int index = 0) { return destination(operand(index)); }
  // These two take a vector in braces, a pair "a|b", or a single operand.
  Slots sources(int index, Type type);
  Slots destinations(int index = 0);
  Slot constant(u64 value) { return emitter_.constant(value); }
  Slot temporary() { return emitter_.fresh(); }
  Slot carry() const { return emitter_.carry; }

  Instruction& emit(Handler run, Mode mode, const Slots& outputs, const Slots& inputs);
  // Emits a step whose result goes to a new temporary.
  Slot compute(Handler run, Mode mode, const Slots& inputs);
  // Emits "op d, a, b, ..." with `arity` sources of the mode's type.
  Instruction& emit_simple(Handler run, Mode mode, int arity);

  void finish() const;

  template <class... Parts>
  [[noreturn]] void reject(Parts... parts) const {
    fail(kInvalidPtx, "PTX line ", pattern_.line, ": '", mnemonic_, "' ", parts...);
  }

 private:
  Emitter& emitter_;
  std::string_view mnemonic_, opcode_;
  std::vector<std::string_view> modifiers_;
  std::vector<Operand> operands_;
  Instruction pattern_;
  int operands_taken_ = 0;
};

}  // namespace cuda_sim
