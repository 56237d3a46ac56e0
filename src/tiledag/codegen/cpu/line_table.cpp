// Debug locations whose lines stand for origins.

#include <llvm-c/DebugInfo.h>

#include <tiledag/codegen/cpu/ir.h>

namespace tiledag::detail {

void Ir::begin_line_table(const std::string& name) {
  const std::string_view flag = "Debug Info Version";
  LLVMAddModuleFlag(
      module_, LLVMModuleFlagBehaviorWarning, flag.data(), flag.size(),
      LLVMValueAsMetadata(LLVMConstInt(integer_type(32), LLVMDebugMetadataVersion(), 0)));
  const std::unique_ptr<LLVMOpaqueDIBuilder, void (*)(LLVMDIBuilderRef)> debug(
      LLVMCreateDIBuilder(module_), LLVMDisposeDIBuilder);
  LLVMMetadataRef file = LLVMDIBuilderCreateFile(debug.get(), name.data(), name.size(), "", 0);
  LLVMDIBuilderCreateCompileUnit(debug.get(), LLVMDWARFSourceLanguageC, file, "", 0, 1, "", 0, 0,
                                 "", 0, LLVMDWARFEmissionLineTablesOnly, 0, 0, 0, "", 0, "", 0);
  LLVMMetadataRef type =
      LLVMDIBuilderCreateSubroutineType(debug.get(), file, nullptr, 0, LLVMDIFlagZero);
  debug_scope_ = LLVMDIBuilderCreateFunction(debug.get(), file, name.data(), name.size(), "", 0,
                                             file, 1, type, 0, 1, 1, LLVMDIFlagZero, 1);
  LLVMSetSubprogram(function_, debug_scope_);
  LLVMDIBuilderFinalize(debug.get());
}

void Ir::locate() const {
  const int line = OriginRecorder::current()->origin + kFirstOriginLine;
  LLVMSetCurrentDebugLocation2(
      builder_.get(), LLVMDIBuilderCreateDebugLocation(context(), line, 0, debug_scope_, nullptr));
}

}  // namespace tiledag::detail
