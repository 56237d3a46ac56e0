#pragma once

#include <new>

#include <tiledag/base/error.h>

namespace tiledag::detail {

/// The host's memory ran out. Code that reads an Error as "such input is refused" lets this pass.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

/// Throws that, and allocates nothing. The public functions answer std::bad_alloc with this.
[[noreturn]] void fail_out_of_memory();

}  // namespace tiledag::detail
