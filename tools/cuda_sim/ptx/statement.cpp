#include "ptx/statement.h"

#include <algorithm>

#include "instructions/lanewise.h"

namespace cuda_sim {

Slot Emitter::constant(u64 value) {
  const auto [entry, added] = constants_.try_emplace(value);
  if (added) {
    entry->second = fresh();
    kernel.constants.push_back({entry->second, value});
  }
  return entry->second;
}

Statement::Statement(Emitter& emitter, std::string_view mnemonic, std::vector<Operand> operands,
                     const Instruction& pattern)
    : emitter_(emitter), mnemonic_(mnemonic), operands_(std::move(operands)), pattern_(pattern) {
  pattern_.counted = true;
  size_t dot = mnemonic.find('.');
  opcode_ = mnemonic.substr(0, dot);
  while (dot != std::string_view::npos) {
    mnemonic.remove_prefix(dot + 1);
    dot = mnemonic.find('.');
    modifiers_.push_back(mnemonic.substr(0, dot));
  }
}

bool Statement::take(std::string_view modifier) {
  const auto found = std::find(modifiers_.begin(), modifiers_.end(), modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

int Statement::take_any(Names modifiers) {
  int position = 0;
  for (const std::string_view modifier : modifiers) {
    if (take(modifier)) return position;
    ++position;
  }
  return -1;
}

int Statement::take_one(Names modifiers) {
  const int position = take_any(modifiers);
  require(position >= 0);
  return position;
}

void Statement::drop_starting_with(std::string_view prefix) {
  std::erase_if(modifiers_, [&](std::string_view word) { return word.starts_with(prefix); });
}

std::optional<Rounding> Statement::take_rounding() {
  const int position = take_any({"rn", "rz", "rm", "rp"});
  return position < 0 ? std::nullopt : std::optional(static_cast<Rounding>(position));
}

Type Statement::take_type() {
  for (auto modifier = modifiers_.begin(); modifier != modifiers_.end(); ++modifier) {
    if (const auto type = Type::named(*modifier)) {
      modifiers_.erase(modifier);
      return *type;
    }
  }
  reject("has no type that the simulator knows");
}

bool Statement::is_float() const {
  const auto type = modifiers_.empty() ? std::nullopt : Type::named(modifiers_.back());
  return type && type->is_float();
}

void Statement::require(bool understood) const {
  if (!understood) reject("is not an instruction that the simulator knows");
}

void Statement::require_sm(int sm) const {
  if (emitter_.target < sm) reject("needs sm_", sm, ", but the target is sm_", emitter_.target);
}

const Operand& Statement::operand(int index) {
  if (index >= operand_count()) reject("has too few operands");
  operands_taken_ = std::max(operands_taken_, index + 1);
  return operands_[index];
}

Slot Statement::source(const Operand& operand, Type type) {
  if (operand.kind == Operand::kLiteral) return constant(operand.literal.as(type) + operand.offset);
  if (operand.kind == Operand::kName) reject("uses the unknown name '", operand.name, "'");
  if (operand.kind != Operand::kRegister || operand.bracketed || operand.offset != 0) {
    reject("has an operand of the wrong form");
  }
  if (operand.register_bits < type.bits * type.count) reject("reads too narrow a register");
  if (!operand.negated) return operand.slot;
  return compute(lanewise([](Mode, u64 a) { return a ^ 1; }), {}, {operand.slot});
}

Slot Statement::destination(const Operand& operand) {
  if (operand.kind == Operand::kName && operand.name == "_") return temporary();
  if (!operand.writable || operand.bracketed) reject("does not write to a register");
  return operand.slot;
}

Statement::Slots Statement::sources(int index, Type type) {
  const Operand& whole = operand(index);
  if (whole.items.empty()) return {source(whole, type)};
  Slots slots;
  for (const Operand& item : whole.items) slots.push_back(source(item, type));
  return slots;
}

Statement::Slots Statement::destinations(int index) {
  const Operand& whole = operand(index);
  if (whole.items.empty()) return {destination(whole)};
  Slots slots;
  for (const Operand& item : whole.items) slots.push_back(destination(item));
  return slots;
}

Instruction& Statement::emit(Handler run, Mode mode, const Slots& outputs, const Slots& inputs) {
  if (outputs.size() + inputs.size() > pattern_.slots.size()) reject("has too many operands");
  Instruction& step = emitter_.kernel.code.emplace_back(pattern_);
  pattern_.counted = false;
  step.run = run;
  step.mode = mode;
  step.outputs = static_cast<uint8_t>(outputs.size());
  step.operands = static_cast<uint8_t>(outputs.size() + inputs.size());
  std::copy(inputs.begin(), inputs.end(),
            std::copy(outputs.begin(), outputs.end(), step.slots.begin()));
  return step;
}

Slot Statement::compute(Handler run, Mode mode, const Slots& inputs) {
  return emit(run, mode, {temporary()}, inputs).slots[0];
}

Instruction& Statement::emit_simple(Handler run, Mode mode, int arity) {
  Slots inputs;
  for (int i = 1; i <= arity; ++i) inputs.push_back(source(i, mode.type));
  return emit(run, mode, {destination()}, inputs);
}

void Statement::finish() const {
  if (!modifiers_.empty()) reject("has the unknown modifier '.", modifiers_[0], "'");
  if (operands_taken_ != operand_count()) reject("has too many operands");
}

}  // namespace cuda_sim
