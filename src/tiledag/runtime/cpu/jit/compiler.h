#pragma once

// LLVM IR in, machine code out.

#include <llvm-c/TargetMachine.h>

#include <memory>
#include <string>

#include <tiledag/codegen/cpu/ir.h>

namespace tiledag::detail {

using TargetMachine = std::unique_ptr<LLVMOpaqueTargetMachine, void (*)(LLVMTargetMachineRef)>;

TargetMachine make_target_machine(const CpuTarget& target);

enum class CodeForm : uint8_t { ir, assembly, object };

/// Verifies and tidies the module, and gives it in that form.
std::string compile_module(const IrModule& module, const CpuTarget& target, CodeForm form);

}  // namespace tiledag::detail
