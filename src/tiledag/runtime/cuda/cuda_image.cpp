#include <tiledag/runtime/cuda/cuda_image.h>

#include <cstdlib>
#include <string_view>

#include <tiledag/base/fail.h>

namespace tiledag::detail {
namespace {

// ptxas reports on each function, in phrases such as "Used 24 registers".
int total_before(const std::string& log, std::string_view unit) {
  int total = 0;
  for (size_t at = log.find(unit); at != std::string::npos; at = log.find(unit, at + 1)) {
    const size_t digits = log.find_last_not_of("0123456789", at - 1) + 1;
    total += static_cast<int>(std::strtol(log.c_str() + digits, nullptr, 10));
  }
  return total;
}

}  // namespace

// The PTX and the log are text, so a zero byte can end each.
std::string pack_image(const CudaImage& image) {
  return image.ptx + '\0' + image.log + '\0' + image.cubin;
}

CudaImage unpack_image(const std::string& bytes) {
  const size_t ptx_end = bytes.find('\0');
  const size_t log_end = bytes.find('\0', ptx_end + 1);
  if (ptx_end == 0 || log_end == std::string::npos) fail("a compiled CUDA kernel has no PTX");
  return {.ptx = bytes.substr(0, ptx_end),
          .cubin = bytes.substr(log_end + 1),
          .log = bytes.substr(ptx_end + 1, log_end - ptx_end - 1)};
}

KernelResources resources_of(const CudaImage& image) {
  return {.registers = total_before(image.log, " registers"),
          .stack_bytes = total_before(image.log, " bytes stack frame"),
          .spilled_bytes = total_before(image.log, " bytes spill stores")};
}

}  // namespace tiledag::detail
