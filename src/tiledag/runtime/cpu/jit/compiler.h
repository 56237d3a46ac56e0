#pragma once

// LLVM IR in, machine code out.

#include <llvm-c/TargetMachine.h>

#include <functional>
#include <memory>
#include <string>

#include <tiledag/codegen/cpu/ir.h>

namespace tiledag::detail {

/// LLVM's passes over a kernel. In place of LLVMRunPasses, which links timers on its stack into a
/// global list: after an LlvmGaveUp, the next compile would write through them.
class Optimiser {
 public:
  explicit Optimiser(LLVMTargetMachineRef machine);
  ~Optimiser();
  Optimiser(const Optimiser&) = delete;
  Optimiser& operator=(const Optimiser&) = delete;

  void run(LLVMModuleRef module);

 private:
  struct Managers;
  std::unique_ptr<Managers> managers_;
};

enum class CodeForm : uint8_t { ir, assembly, object };

/// Verifies and tidies the module that `emit` makes, and gives it in that form.
std::string compile_module(const std::function<IrModule()>& emit, const CpuTarget& target,
                           CodeForm form);

}  // namespace tiledag::detail
