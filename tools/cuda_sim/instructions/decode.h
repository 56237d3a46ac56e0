// The instruction set. Each file of this folder holds one family, and gives a table of its opcodes.
// A new family is a new file, and its table in decode().
#pragma once

#include <span>
#include <string_view>

#include "ptx/statement.h"

namespace cuda_sim {

struct Opcode {
  std::string_view name;
  void (*decode)(Statement&);
};
using Opcodes = std::span<const Opcode>;

Opcodes integer_opcodes();
Opcodes bit_opcodes();
Opcodes float_opcodes();  // where a name is an integer opcode too, the instruction's type decides
Opcodes compare_opcodes();
Opcodes convert_opcodes();
Opcodes memory_opcodes();
Opcodes warp_opcodes();
Opcodes matrix_opcodes();
Opcodes async_copy_opcodes();

void decode(Statement& statement);

Slot emit_equal_u32(Statement& statement, Slot a, Slot b);
void emit_trap(Statement& statement);
// The slot of an address in brackets, without its offset. Its type goes to `mode.from`.
Slot address_base(Statement& statement, const Operand& address, Mode& mode);

}  // namespace cuda_sim
