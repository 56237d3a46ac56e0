# Defines tiledag_llvm: LLVM's JIT and code generators, linked statically so that they can be hidden.

file(GLOB llvm_prefixes /usr/lib/llvm-*)
list(FILTER llvm_prefixes INCLUDE REGEX "llvm-(19|[2-9][0-9])$")
find_package(LLVM CONFIG QUIET HINTS ${llvm_prefixes})
if(NOT LLVM_FOUND OR LLVM_VERSION_MAJOR LESS 19)
  unset(LLVM_DIR CACHE)
  message(FATAL_ERROR "tiledag needs LLVM 19 or later (on Debian: apt-get install llvm-19-dev). "
                      "Set LLVM_DIR to find another, or -DTILEDAG_LLVM=OFF to do without.")
endif()

llvm_map_components_to_libnames(llvm_libraries orcjit scalaropts
  X86CodeGen X86Desc X86Info AArch64CodeGen AArch64Desc AArch64Info)

add_library(tiledag_llvm INTERFACE)
target_include_directories(tiledag_llvm SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_link_libraries(tiledag_llvm INTERFACE ${llvm_libraries})
