#include <tiledag/runtime/cpu/jit/llvm_support.h>

#include <llvm-c/ErrorHandling.h>
#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>
#include <memory>

#include <tiledag/base/fail.h>

namespace tiledag::detail {
namespace {

bool has_room_for(size_t bytes) {
  // The system is asked first, since to free a large block changes how malloc serves the program.
  void* const mapped =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped != MAP_FAILED) return munmap(mapped, bytes) == 0;
  void* volatile const block = std::malloc(bytes);
  const bool has_room = block != nullptr;
  std::free(block);
  return has_room;
}

}  // namespace

std::string take_message(char* message) {
  const std::unique_ptr<char, void (*)(char*)> owned(message, LLVMDisposeMessage);
  return message != nullptr ? message : "";
}

void check_llvm(LLVMErrorRef error, std::string_view doing) {
  if (error == nullptr) return;
  const std::unique_ptr<char, void (*)(char*)> message(LLVMGetErrorMessage(error),
                                                       LLVMDisposeErrorMessage);
  fail("LLVM could not {}: {}", doing, std::string_view(message.get()));
}

LlvmGaveUp::LlvmGaveUp(std::string_view reason)
    : Error(fmt::format("LLVM gave up on a kernel: {}", reason)) {}

void prepare_llvm(size_t bytes) {
  // This copy of LLVM is hidden, so the handler is nobody else's.
  [[maybe_unused]] static const bool installed = [] {
    LLVMInstallFatalErrorHandler([](const char* reason) { throw LlvmGaveUp(reason); });
    return true;
  }();
  if (has_room_for(bytes)) return;
  throw OutOfMemory(fmt::format(
      "out of memory: the host has no room for the {} bytes that LLVM may need", bytes));
}

void abort_for_llvm_memory() {
  std::fputs("tiledag: memory ran out inside LLVM, which cannot recover\n", stderr);
  std::abort();
}

}  // namespace tiledag::detail
