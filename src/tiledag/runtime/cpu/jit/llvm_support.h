#pragma once

// LLVM's strings and errors, made ours.

#include <llvm-c/Core.h>
#include <llvm-c/Error.h>

#include <memory>
#include <string>

#include <tiledag/dag/fail.h>

namespace tiledag::detail {

inline std::string take_message(char* message) {
  const std::unique_ptr<char, void (*)(char*)> owned(message, LLVMDisposeMessage);
  return message != nullptr ? message : "";
}

inline void check_llvm(LLVMErrorRef error, std::string_view doing) {
  if (error == nullptr) return;
  const std::unique_ptr<char, void (*)(char*)> message(LLVMGetErrorMessage(error),
                                                       LLVMDisposeErrorMessage);
  fail("LLVM could not {}: {}", doing, std::string_view(message.get()));
}

}  // namespace tiledag::detail
