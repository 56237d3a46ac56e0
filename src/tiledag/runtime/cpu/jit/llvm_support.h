#pragma once

// LLVM's strings and errors, made ours.

#include <llvm-c/Core.h>
#include <llvm-c/Error.h>

#include <cstddef>
#include <new>
#include <string>
#include <string_view>

#include <tiledag/base/fail.h>

namespace tiledag::detail {

std::string take_message(char* message);
void check_llvm(LLVMErrorRef error, std::string_view doing);

/// What LLVM would have ended the process for. It is thrown through LLVM's frames, which clean up
/// nothing, so the objects that they worked on must never be used or destroyed.
class LlvmGaveUp : public Error {
 public:
  explicit LlvmGaveUp(std::string_view reason);
};

/// Comes before any work of LLVM's. That cannot recover when memory runs out, so this throws
/// unless `bytes` are free. From now on, fatal errors are thrown as LlvmGaveUp.
void prepare_llvm(size_t bytes);

[[noreturn]] void abort_for_llvm_memory();

/// Runs LLVM's own code. If an allocation fails there, locks stay held, and to go on could hang.
template <class Work>
decltype(auto) inside_llvm(Work work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    abort_for_llvm_memory();
  }
}

}  // namespace tiledag::detail
