// Walks a kernel's body: scopes, declarations, labels and calls. Other instructions go to decode().
#include <algorithm>
#include <charconv>
#include <unordered_map>

#include "instructions/decode.h"
#include "ptx/layout.h"
#include "ptx/module.h"
#include "ptx/statement.h"

namespace cuda_sim {
namespace {

using SpecialReader = uint32_t (*)(const ThreadPlace&, int axis);

SpecialReader find_special(std::string_view name) {
  using Place = const ThreadPlace&;
  static const auto& kSpecials = *new std::unordered_map<std::string_view, SpecialReader>{
      {"%tid", [](Place p, int axis) { return p.thread_index[axis]; }},
      {"%ntid", [](Place p, int axis) { return p.block[axis]; }},
      {"%ctaid", [](Place p, int axis) { return p.block_index[axis]; }},
      {"%nctaid", [](Place p, int axis) { return p.grid[axis]; }},
      {"%laneid", [](Place p, int) { return p.thread % 32; }},
      {"%warpid", [](Place p, int) { return p.thread / 32; }},
      {"%lanemask_eq", [](Place p, int) { return 1U << p.thread % 32; }},
      {"%lanemask_lt", [](Place p, int) { return (1U << p.thread % 32) - 1; }},
      {"%lanemask_le", [](Place p, int) { return (2U << p.thread % 32) - 1; }},
      {"%lanemask_gt", [](Place p, int) { return ~1U << p.thread % 32; }},
      {"%lanemask_ge", [](Place p, int) { return ~0U << p.thread % 32; }},
      {"%dynamic_smem_size", [](Place p, int) { return p.dynamic_shared_bytes; }},
      {"WARP_SZ", [](Place, int) { return 32U; }}};
  const auto found = kSpecials.find(name);
  return found == kSpecials.end() ? nullptr : found->second;
}

Operand address_operand(Space space, u64 address) {
  Operand operand;
  operand.space = space;
  operand.literal.bits = address;
  return operand;
}

Operand register_operand(Slot slot, int bits, bool writable) {
  Operand operand;
  operand.kind = Operand::kRegister;
  operand.slot = slot;
  operand.register_bits = bits;
  operand.writable = writable;
  return operand;
}

struct Scope {
  struct RegisterRange {
    Slot first;
    u64 count;
    int bits;
  };
  struct Jump {
    size_t instruction;
    std::string_view label;
  };

  Scope* parent = nullptr;
  std::unordered_map<std::string_view, Operand> names;
  std::unordered_map<std::string_view, RegisterRange> ranges;  // "%r<9>", under "%r"
  std::unordered_map<std::string_view, size_t> labels;
  std::unordered_map<std::string_view, std::vector<std::string_view>> branch_tables;
  std::vector<Jump> jumps;  // not yet resolved
};

class Assembler {
 public:
  Assembler(const ModuleSource& source, Kernel& kernel)
      : source_(source), kernel_(kernel), emitter_(kernel, source.module.target) {}

  void read_entry(const FunctionSource& entry) {
    kernel_.shared.push_back({1U << kSharedStrideLog2, 0});
    Scope scope;
    for (const Variable& param : entry.params) {
      const auto start = static_cast<uint32_t>(align_up(kernel_.param_bytes, param.alignment));
      kernel_.params.push_back({start, static_cast<uint32_t>(param.bytes)});
      kernel_.param_bytes = start + static_cast<uint32_t>(param.bytes);
      scope.names[param.name] = address_operand(Space::kParam, kParamBase + start);
    }
    read_function(entry, scope);
    kernel_.code.emplace_back().flow = Flow::kExit;
  }

 private:
  static constexpr std::string_view kReturnLabel = "<return>";

  void read_function(const FunctionSource& function, Scope& scope) {
    Cursor cursor(function.body);
    if (std::count(callers_.begin(), callers_.end(), &function) != 0) {
      cursor.reject("the simulator does not run recursive functions");
    }
    callers_.push_back(&function);
    cursor.expect("{");
    read_block(cursor, scope);
    for (const Scope::Jump& jump : scope.jumps) {
      Instruction& branch = kernel_.code[jump.instruction];
      if (jump.label != kReturnLabel) {
        fail(kInvalidPtx, "PTX line ", branch.line, ": unknown label '", jump.label, "'");
      }
      branch.target = static_cast<uint32_t>(kernel_.code.size());
    }
    callers_.pop_back();
  }

  void read_block(Cursor& cursor, Scope& parent) {
    Scope scope;
    scope.parent = &parent;
    const u64 frame_top = frame_top_;
    while (!cursor.accept("}")) {
      if (cursor.accept("{")) {
        read_block(cursor, scope);
      } else if (cursor.peek(1) == ":") {
        read_label(cursor, scope);
      } else if (cursor.peek().starts_with('.')) {
        read_declaration(cursor, scope);
      } else if (!cursor.accept(";")) {
        read_instruction(cursor, scope);
      }
    }
    frame_top_ = frame_top;
    for (const Scope::Jump& jump : scope.jumps) {
      if (const auto label = scope.labels.find(jump.label); label != scope.labels.end()) {
        kernel_.code[jump.instruction].target = static_cast<uint32_t>(label->second);
      } else {
        parent.jumps.push_back(jump);
      }
    }
  }

  void read_label(Cursor& cursor, Scope& scope) {
    const std::string_view name = cursor.next();
    cursor.expect(":");
    if (cursor.accept(".branchtargets")) {
      do scope.branch_tables[name].push_back(cursor.next());
      while (cursor.accept(","));
    } else if (!scope.labels.emplace(name, kernel_.code.size()).second) {
      cursor.reject("the label '", name, "' is defined twice");
    }
  }

  void read_declaration(Cursor& cursor, Scope& scope) {
    const std::string_view word = cursor.next();
    if (word == ".loc") return cursor.skip_line();
    if (word == ".pragma") return cursor.skip_statement();
    if (word == ".reg") {
      read_registers(cursor, scope, cursor.next());
    } else if (word.starts_with(".reg.")) {
      read_registers(cursor, scope, word.substr(4));
    } else if (word == ".shared") {
      const Variable variable = read_variable(cursor);
      scope.names[variable.name] = place_shared(variable);
    } else if (word == ".local" || word == ".param") {
      const Variable variable = read_variable(cursor);
      const u64 start = align_up(frame_top_, variable.alignment);
      frame_top_ = start + variable.bytes;
      if (frame_top_ > 512 << 10) cursor.reject("a thread may have 512 KiB of local memory");
      kernel_.frame_bytes = std::max(kernel_.frame_bytes, static_cast<uint32_t>(frame_top_));
      if (word == ".local") kernel_.local_bytes = kernel_.frame_bytes;
      scope.names[variable.name] =
          address_operand(word == ".local" ? Space::kLocal : Space::kCallParam, kLocalBase + start);
    } else {
      cursor.reject("unknown directive '", word, "'");
    }
    cursor.expect(";");
  }

  void read_registers(Cursor& cursor, Scope& scope, std::string_view type_name) {
    const auto type = Type::named(type_name.substr(1));
    if (!type) cursor.reject("unknown register type '", type_name, "'");
    const int bits = type->bits * type->count;
    do {
      const std::string_view name = cursor.next();
      if (cursor.accept("<")) {
        const auto count = static_cast<uint32_t>(cursor.integer());
        cursor.expect(">");
        scope.ranges[name] = {emitter_.fresh(count), count, bits};
      } else {
        scope.names[name] = register_operand(emitter_.fresh(), bits, true);
      }
    } while (cursor.accept(","));
  }

  // A function that is inlined twice has one copy of its shared variables.
  Operand place_shared(const Variable& variable) {
    if (variable.bytes == 0) return address_operand(Space::kShared, kernel_.shared[0].start);
    const auto [entry, added] = shared_addresses_.try_emplace(variable.name.data());
    if (added) {
      const u64 packed = align_up(kernel_.shared_bytes, variable.alignment);
      if (packed + variable.bytes > kDefaultSharedBytes) {
        fail(kInvalidPtx, kernel_.name, " has more than 48 KiB of static shared memory");
      }
      kernel_.shared_bytes = static_cast<uint32_t>(packed + variable.bytes);
      entry->second = ((kernel_.shared.size() + 1) << kSharedStrideLog2) + packed;
      kernel_.shared.push_back(
          {static_cast<uint32_t>(entry->second), static_cast<uint32_t>(variable.bytes)});
    }
    return address_operand(Space::kShared, entry->second);
  }

  Operand look_up(std::string_view name, const Scope& innermost) {
    const size_t stem = name.find_last_not_of("0123456789") + 1;
    u64 index = ~u64{0};
    std::from_chars(name.data() + stem, name.data() + name.size(), index);
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->parent) {
      if (const auto found = scope->names.find(name); found != scope->names.end()) {
        return found->second;
      }
      const auto range = scope->ranges.find(name.substr(0, stem));
      if (range != scope->ranges.end() && index < range->second.count) {
        return register_operand(range->second.first + static_cast<Slot>(index), range->second.bits,
                                true);
      }
    }
    return look_up_outside(name);
  }

  Operand look_up_outside(std::string_view name) {
    const auto& variables = source_.module.variables;
    if (const auto found = variables.find(name); found != variables.end()) {
      return address_operand(Space::kGlobal, found->second);
    }
    if (const auto found = source_.shared.find(name); found != source_.shared.end()) {
      return place_shared(found->second);
    }
    if (const SpecialReader read = find_special(name.substr(0, name.find('.')))) {
      const auto [entry, added] = special_slots_.try_emplace(name);
      if (added) {
        entry->second = emitter_.fresh();
        const int axis = name.ends_with(".y") ? 1 : name.ends_with(".z") ? 2 : 0;
        const bool uniform = !name.starts_with("%tid") && !name.starts_with("%lane");
        kernel_.specials.push_back({entry->second, read, axis, uniform});
      }
      return register_operand(entry->second, 32, false);
    }
    Operand unknown;
    unknown.kind = Operand::kName;
    unknown.name = name;
    return unknown;
  }

  std::vector<Operand> read_operands(Cursor& cursor, const Scope& scope, std::string_view end) {
    std::vector<Operand> operands;
    while (!cursor.accept(end)) {
      if (!operands.empty()) cursor.expect(",");
      operands.push_back(read_operand(cursor, scope));
    }
    return operands;
  }

  Operand read_operand(Cursor& cursor, const Scope& scope) {
    Operand operand;
    if (cursor.peek() == "{" || cursor.peek() == "(") {
      operand.kind = Operand::kList;
      operand.items = read_operands(cursor, scope, cursor.next() == "{" ? "}" : ")");
      return operand;
    }
    const bool bracketed = cursor.accept("[");
    const bool negated = cursor.accept("!");
    if (cursor.at_number()) {
      operand.literal = read_literal(cursor);
    } else {
      operand = look_up(cursor.next(), scope);
    }
    operand.bracketed = bracketed;
    operand.negated = negated;
    if (cursor.accept("+") || cursor.peek() == "-") {
      operand.offset = static_cast<int64_t>(cursor.integer());
    }
    if (bracketed) cursor.expect("]");
    if (!cursor.accept("|")) return operand;
    Operand pair;
    pair.kind = Operand::kPair;
    pair.items = {operand, read_operand(cursor, scope)};
    return pair;
  }

  void read_instruction(Cursor& cursor, Scope& scope) {
    Instruction pattern;
    if (cursor.accept("@")) {
      const Operand guard = read_operand(cursor, scope);
      if (guard.register_bits != 1) cursor.reject("a guard must be a predicate");
      pattern.guard = guard.slot;
      pattern.guard_negated = guard.negated;
    }
    const std::string_view mnemonic = cursor.next();
    pattern.line = cursor.line();
    Statement statement(emitter_, mnemonic, read_operands(cursor, scope, ";"), pattern);
    const std::string_view opcode = statement.opcode();
    if (opcode == "bra" || opcode == "ret") {
      statement.take("uni");
      emit_jump(statement, scope, opcode == "ret" ? kReturnLabel : statement.operand(0).name);
    } else if (opcode == "brx") {
      statement.require(pattern.guard == kNoSlot);
      emit_indexed_branch(statement, scope);
    } else if (opcode == "call") {
      inline_call(statement, pattern);
    } else {
      decode(statement);
    }
    statement.finish();
  }

  Instruction& emit_jump(Statement& statement, Scope& scope, std::string_view label) {
    scope.jumps.push_back({kernel_.code.size(), label});
    Instruction& branch = statement.emit(nullptr, {}, {}, {});
    branch.flow = Flow::kBranch;
    return branch;
  }

  void emit_indexed_branch(Statement& statement, Scope& scope) {
    statement.take("uni");
    statement.require(statement.take("idx"));
    const Slot index = statement.source(0, kU32);
    const std::string_view table = statement.operand(1).name;
    const Scope* owner = &scope;
    while (owner != nullptr && !owner->branch_tables.contains(table)) owner = owner->parent;
    if (owner == nullptr) statement.reject("uses the unknown table '", table, "'");
    u64 position = 0;
    for (const std::string_view label : owner->branch_tables.at(table)) {
      const Slot chosen = emit_equal_u32(statement, index, statement.constant(position++));
      emit_jump(statement, scope, label).guard = chosen;
    }
    emit_trap(statement);
  }

  // The callee's parameters become other names for the caller's arguments.
  void inline_call(Statement& statement, const Instruction& pattern) {
    statement.take("uni");
    const int name_at = statement.operand(0).kind == Operand::kList ? 1 : 0;
    const std::string_view name = statement.operand(name_at).name;
    const auto callee = source_.functions.find(name);
    if (callee == source_.functions.end()) {
      statement.reject("calls '", name, "', which is not a function defined in the module");
    }
    Scope scope;
    const auto bind = [&](const std::vector<Variable>& formals, int position) {
      if (formals.empty()) return;
      const std::vector<Operand>& actuals = statement.operand(position).items;
      if (actuals.size() != formals.size()) statement.reject("has the wrong number of arguments");
      for (size_t i = 0; i < formals.size(); ++i) {
        statement.require(actuals[i].space == Space::kCallParam);
        scope.names[formals[i].name] = actuals[i];
      }
    };
    bind(callee->second.results, 0);
    bind(callee->second.params, name_at + 1);
    statement.operand(statement.operand_count() - 1);
    if (pattern.guard != kNoSlot) {
      emit_jump(statement, scope, kReturnLabel).guard_negated = !pattern.guard_negated;
    }
    read_function(callee->second, scope);
  }

  const ModuleSource& source_;
  Kernel& kernel_;
  Emitter emitter_;
  std::vector<const FunctionSource*> callers_;
  std::unordered_map<const char*, u64> shared_addresses_;  // by the declaration's place in the text
  std::unordered_map<std::string_view, Slot> special_slots_;
  u64 frame_top_ = 0;
};

}  // namespace

void assemble(const ModuleSource& source, const FunctionSource& entry, Kernel& kernel) {
  Assembler(source, kernel).read_entry(entry);
  if (kernel.param_bytes > 32764) {
    fail(kInvalidPtx, kernel.name, " has ", kernel.param_bytes,
         " bytes of parameters, and the limit is 32764");
  }
  lay_out(kernel);
}

}  // namespace cuda_sim
