#include <tiledag/runtime/cpu/jit/compiler.h>

#include <llvm-c/Analysis.h>
#include <llvm-c/Target.h>
#include <llvm-c/Transforms/PassBuilder.h>

#include <tiledag/runtime/cpu/jit/llvm_support.h>

namespace tiledag::detail {
namespace {

// The vectors and the hoisting are already explicit, and no pass here may change a rounding.
constexpr const char* kPasses = "function(mem2reg,early-cse,adce)";

const char* triple_of(const CpuTarget& target) {
  return target.is_x86() ? "x86_64-unknown-linux-gnu" : "aarch64-unknown-linux-gnu";
}

void initialize_llvm(const CpuTarget& target) {
  if (target.is_x86()) {
    [[maybe_unused]] static const bool done = [] {
      LLVMInitializeX86TargetInfo();
      LLVMInitializeX86Target();
      LLVMInitializeX86TargetMC();
      LLVMInitializeX86AsmPrinter();
      return true;
    }();
  } else {
    [[maybe_unused]] static const bool done = [] {
      LLVMInitializeAArch64TargetInfo();
      LLVMInitializeAArch64Target();
      LLVMInitializeAArch64TargetMC();
      LLVMInitializeAArch64AsmPrinter();
      return true;
    }();
  }
}

}  // namespace

TargetMachine make_target_machine(const CpuTarget& target) {
  initialize_llvm(target);
  LLVMTargetRef found = nullptr;
  char* message = nullptr;
  if (LLVMGetTargetFromTriple(triple_of(target), &found, &message) != 0)
    internal_error(take_message(message));
  return {LLVMCreateTargetMachine(found, triple_of(target), target.processor.c_str(),
                                  target.features.c_str(), LLVMCodeGenLevelDefault, LLVMRelocPIC,
                                  LLVMCodeModelSmall),
          LLVMDisposeTargetMachine};
}

std::string compile_module(const IrModule& module, const CpuTarget& target, CodeForm form) {
  const TargetMachine machine = make_target_machine(target);
  const std::unique_ptr<LLVMOpaqueTargetData, void (*)(LLVMTargetDataRef)> layout(
      LLVMCreateTargetDataLayout(machine.get()), LLVMDisposeTargetData);
  LLVMSetTarget(module.get(), triple_of(target));
  LLVMSetModuleDataLayout(module.get(), layout.get());

  char* message = nullptr;
  const bool is_broken = LLVMVerifyModule(module.get(), LLVMReturnStatusAction, &message) != 0;
  if (const std::string problem = take_message(message); is_broken)
    internal_error("invalid LLVM IR: " + problem);

  const std::unique_ptr<LLVMOpaquePassBuilderOptions, void (*)(LLVMPassBuilderOptionsRef)> options(
      LLVMCreatePassBuilderOptions(), LLVMDisposePassBuilderOptions);
  check_llvm(LLVMRunPasses(module.get(), kPasses, machine.get(), options.get()),
             "optimise a kernel");
  if (form == CodeForm::ir) return module.text();

  LLVMMemoryBufferRef code = nullptr;
  const LLVMCodeGenFileType type = form == CodeForm::object ? LLVMObjectFile : LLVMAssemblyFile;
  if (LLVMTargetMachineEmitToMemoryBuffer(machine.get(), module.get(), type, &message, &code) != 0)
    internal_error(take_message(message));
  const std::unique_ptr<LLVMOpaqueMemoryBuffer, void (*)(LLVMMemoryBufferRef)> owned(
      code, LLVMDisposeMemoryBuffer);
  return {LLVMGetBufferStart(code), LLVMGetBufferSize(code)};
}

}  // namespace tiledag::detail
