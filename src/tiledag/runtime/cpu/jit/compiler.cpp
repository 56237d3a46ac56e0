#include <tiledag/runtime/cpu/jit/compiler.h>

#include <llvm-c/Analysis.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm/IR/Module.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Transforms/Scalar/ADCE.h>
#include <llvm/Transforms/Scalar/EarlyCSE.h>
#include <llvm/Transforms/Utils/Mem2Reg.h>

#include <memory>
#include <optional>

#include <tiledag/runtime/cpu/jit/llvm_support.h>
#include <tiledag/runtime/process/fork.h>

namespace tiledag::detail {

struct Optimiser::Managers {
  explicit Managers(llvm::TargetMachine* machine) : builder(machine) {
    builder.registerFunctionAnalyses(analyses);
    // The vectors and the hoisting are already explicit, and no pass here may change a rounding.
    passes.addPass(llvm::PromotePass());
    passes.addPass(llvm::EarlyCSEPass());
    passes.addPass(llvm::ADCEPass());
  }

  llvm::PassBuilder builder;
  llvm::FunctionAnalysisManager analyses;
  llvm::FunctionPassManager passes;
};

// LLVM's C interface casts so too, and has the function for it in no header.
Optimiser::Optimiser(LLVMTargetMachineRef machine)
    : managers_(std::make_unique<Managers>(reinterpret_cast<llvm::TargetMachine*>(machine))) {}

Optimiser::~Optimiser() = default;

void Optimiser::run(LLVMModuleRef module) {
  for (llvm::Function& function : *llvm::unwrap(module)) {
    if (!function.isDeclaration()) managers_->passes.run(function, managers_->analyses);
  }
  managers_->analyses.clear();
}

namespace {

// More than twice what LLVM 19 was seen to take.
constexpr size_t kBytesToCompile = 8 << 20;
constexpr size_t kBytesPerInstruction = 8 << 10;

template <class Opaque>
using Owned = std::unique_ptr<Opaque, void (*)(Opaque*)>;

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

Owned<LLVMOpaqueTargetMachine> make_target_machine(const CpuTarget& target) {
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

size_t count_instructions(const IrModule& module) {
  size_t count = 0;
  for (IrValue function = LLVMGetFirstFunction(module.get()); function != nullptr;
       function = LLVMGetNextFunction(function)) {
    for (LLVMBasicBlockRef block = LLVMGetFirstBasicBlock(function); block != nullptr;
         block = LLVMGetNextBasicBlock(block)) {
      for (IrValue next = LLVMGetFirstInstruction(block); next != nullptr;
           next = LLVMGetNextInstruction(next))
        ++count;
    }
  }
  return count;
}

/// With no handler, LLVM prints a warning, and exits after an error.
void handle_diagnostic(LLVMDiagnosticInfoRef diagnostic, void* /*context*/) {
  if (LLVMGetDiagInfoSeverity(diagnostic) == LLVMDSError)
    throw LlvmGaveUp(take_message(LLVMGetDiagInfoDescription(diagnostic)));
}

/// All that LLVM works on.
class Compilation {
 public:
  explicit Compilation(IrModule module) : module_(std::move(module)) {}

  std::string run(const CpuTarget& target, CodeForm form) {
    prepare_llvm(kBytesToCompile + kBytesPerInstruction * count_instructions(module_));
    inside_llvm([&] {
      optimise(target);
      if (form != CodeForm::ir) generate(form);
    });
    if (form == CodeForm::ir) return module_.text();
    return {LLVMGetBufferStart(code_.get()), LLVMGetBufferSize(code_.get())};
  }

 private:
  void optimise(const CpuTarget& target) {
    LLVMContextSetDiagnosticHandler(LLVMGetModuleContext(module_.get()), handle_diagnostic,
                                    nullptr);
    machine_ = make_target_machine(target);
    const Owned<LLVMOpaqueTargetData> layout(LLVMCreateTargetDataLayout(machine_.get()),
                                             LLVMDisposeTargetData);
    LLVMSetTarget(module_.get(), triple_of(target));
    LLVMSetModuleDataLayout(module_.get(), layout.get());

    char* message = nullptr;
    const bool is_broken = LLVMVerifyModule(module_.get(), LLVMReturnStatusAction, &message) != 0;
    if (const std::string problem = take_message(message); is_broken)
      internal_error("invalid LLVM IR: " + problem);

    optimiser_.emplace(machine_.get()).run(module_.get());
  }

  void generate(CodeForm form) {
    const LLVMCodeGenFileType type = form == CodeForm::object ? LLVMObjectFile : LLVMAssemblyFile;
    char* message = nullptr;
    LLVMMemoryBufferRef code = nullptr;
    const bool failed = LLVMTargetMachineEmitToMemoryBuffer(machine_.get(), module_.get(), type,
                                                            &message, &code) != 0;
    code_.reset(code);
    if (failed) internal_error(take_message(message));
  }

  IrModule module_;
  Owned<LLVMOpaqueTargetMachine> machine_ = {nullptr, LLVMDisposeTargetMachine};
  std::optional<Optimiser> optimiser_;
  Owned<LLVMOpaqueMemoryBuffer> code_ = {nullptr, LLVMDisposeMemoryBuffer};
};

}  // namespace

std::string compile_module(const std::function<IrModule()>& emit, const CpuTarget& target,
                           CodeForm form) {
  const ForkDelay delay;
  prepare_llvm(kBytesToCompile);
  auto compilation = std::make_unique<Compilation>(emit());
  try {
    return compilation->run(target, form);
  } catch (const LlvmGaveUp&) {
    [[maybe_unused]] const Compilation* const abandoned = compilation.release();
    throw;
  }
}

}  // namespace tiledag::detail
