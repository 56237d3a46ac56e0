#include "instructions/decode.h"

namespace cuda_sim {
namespace {

using OpcodeIndex = std::unordered_map<std::string_view, void (*)(Statement&)>;

// The first family to name an opcode has it.
OpcodeIndex index_opcodes(std::initializer_list<Opcodes> families) {
  OpcodeIndex index;
  for (const Opcodes family : families) {
    for (const Opcode& opcode : family) index.emplace(opcode.name, opcode.decode);
  }
  return index;
}

}  // namespace

void decode(Statement& statement) {
  // Never destroyed, since a thread may load a module while the process exits.
  static const auto& kForFloats = *new OpcodeIndex(index_opcodes({float_opcodes()}));
  static const auto& kOthers = *new OpcodeIndex(
      index_opcodes({integer_opcodes(), bit_opcodes(), compare_opcodes(), convert_opcodes(),
                     memory_opcodes(), warp_opcodes(), matrix_opcodes(), async_copy_opcodes()}));
  const OpcodeIndex& index =
      kForFloats.contains(statement.opcode()) && statement.is_float() ? kForFloats : kOthers;
  const auto found = index.find(statement.opcode());
  statement.require(found != index.end());
  found->second(statement);
}

}  // namespace cuda_sim
