#pragma once

// Tells debuggers and profilers the names of compiled kernels.

#include <memory>
#include <string>

namespace tiledag::detail {

/// Whether TILEDAG_PERF_MAP asks for a map. It cannot say that code is gone, so none may be freed.
bool writes_perf_map();

/// gdb knows a linked object's function for as long as this lives.
class NamedCode {
 public:
  NamedCode(std::string object, const std::string& entry, const void* address);
  ~NamedCode();
  NamedCode(const NamedCode&) = delete;
  NamedCode& operator=(const NamedCode&) = delete;

 private:
  struct Entry;
  std::string object_;
  std::unique_ptr<Entry> entry_;
};

}  // namespace tiledag::detail
