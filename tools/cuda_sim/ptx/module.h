// Loading: PTX text in, decoded kernels and initialised variables out.
#pragma once

#include <map>
#include <span>
#include <string>

#include "machine/global_memory.h"
#include "ptx/program.h"
#include "ptx/tokens.h"

namespace cuda_sim {

struct Module {
  int target = 0;  // 90 for sm_90
  std::map<std::string, Kernel, std::less<>> kernels;
  std::map<std::string, u64, std::less<>> variables;  // addresses of .global and .const ones
};

struct LoadOptions {
  int device;
  int arch;
  int newest_ptx;  // 85 for version 8.5
};

// The caller releases the module's variables from `memory`.
Module load_module(std::string_view text, const LoadOptions& options, GlobalMemory& memory);

// The rest is what the assembler needs to know of the text around a kernel.

struct FunctionSource {
  std::vector<Variable> results, params;
  std::span<const Token> body;
};

struct ModuleSource {
  Module module;
  std::map<std::string_view, FunctionSource> functions;
  std::map<std::string_view, Variable> shared;
};

// Decodes `entry` into `kernel`, inlining what it calls.
void assemble(const ModuleSource& source, const FunctionSource& entry, Kernel& kernel);

}  // namespace cuda_sim
