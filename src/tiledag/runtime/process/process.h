#pragma once

// What the loader and the environment say of this process.

#include <dlfcn.h>

#include <string>

namespace tiledag::detail {

/// Empty if the variable is unset, or the program is set-user-ID.
std::string environment_value(const char* name);
/// Whether it is set, to anything but 0.
inline bool is_switched_on(const char* name) {
  const std::string value = environment_value(name);
  return !value.empty() && value != "0";
}

/// Sets `function` to a symbol of a loaded library, and says whether there is one.
template <class Function>
bool find_symbol(void* library, const char* symbol, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, symbol));
  return function != nullptr;
}

/// The file of the shared library that holds an address, without links. Empty if there is none.
std::string library_path_of(const void* address);

/// Bytes that differ between any two builds of tiledag: the linker's build id, or without one the
/// library's path, size and time. Empty where neither can be had.
const std::string& build_identity();

}  // namespace tiledag::detail
