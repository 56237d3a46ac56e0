// The commands about this machine: what it has, and what tiledag keeps on it.

#include <algorithm>
#include <numeric>

#include <tiledag/base/fail.h>
#include <tiledag/build_config.h>
#include <tiledag/cli/commands.h>
#include <tiledag/cli/host_compiler.h>
#include <tiledag/ops/library/threshold_grad_v2_d.h>
#include <tiledag/runtime/cache/disk_cache.h>
#include <tiledag/runtime/cpu/thread_pool.h>
#include <tiledag/runtime/cuda/cuda_report.h>

namespace tiledag::detail {
namespace {

void print_fact(std::string_view name, const std::string& text) {
  fmt::print("{:<13}{}\n", name, text);
}

void print_part(std::string_view name, bool found, const std::string& text) {
  print_fact(name, found ? text : "missing: " + text);
}

std::string describe_usage(CacheUsage usage) {
  return fmt::format("{} {}, {:.1f} MiB", usage.entries, usage.entries == 1 ? "kernel" : "kernels",
                     static_cast<double>(usage.bytes) / (1 << 20));
}

/// Compiles and runs a kernel, and gives the target's name. Throws Error if that goes wrong.
std::string try_kernel(Device device) {
  std::vector<float> x(1000);
  std::iota(x.begin(), x.end(), 0.f);
  const Tensor input = Tensor::view(x.data(), {std::ssize(x)}).to(device);
  const Tensor dx = ops::threshold_grad_v2_d(input, input, 500).to(Device::cpu());
  const auto expected = [](float value) { return value <= 500 ? 0.f : value; };
  if (!std::ranges::equal(x, std::span(dx.data<float>(), x.size()), {}, expected)) {
    fail("a test kernel gave a wrong result");
  }
  return Kernel(graph_of<ops::ThresholdGradV2DDag<float>>()).plan({input, input}).target;
}

bool report_device(Device device, const std::string& description) {
  const std::string name = tiledag::to_string(device);
  try {
    print_fact(name,
               fmt::format("{}{}: a test kernel ran rightly", description, try_kernel(device)));
    return true;
  } catch (const Error& error) {
    print_fact(name, fmt::format("{}FAILED: {}", description, error.what()));
    return false;
  }
}

void report_cache() {
  const DiskCache cache = DiskCache::from_environment();
  const std::string problem = cache.problem();
  if (!DiskCache::is_enabled()) return print_fact("cache", "off, by TILEDAG_CACHE=0");
  if (!problem.empty()) return print_fact("cache", "stores nothing: " + problem);
  print_fact("cache", fmt::format("{}: {} of at most {} MiB", cache.path(),
                                  describe_usage(cache.usage()), cache.limit() >> 20));
}

}  // namespace

bool doctor_command() {
  print_fact("tiledag", fmt::format("{}, {}", kVersion, library_file()));
  print_part("LLVM", kHasLlvm, kHasLlvm ? "built in" : "calls on the CPU are interpreted");
  bool is_well = report_device(Device::cpu(), "");
  print_fact("threads", std::to_string(thread_count()));

  const CudaReport cuda = cuda_report();
  print_part("NVRTC", cuda.nvrtc.found, cuda.nvrtc.text);
  print_part("nvdisasm", cuda.nvdisasm.found, cuda.nvdisasm.text);
  print_part("CUDA driver", cuda.driver.found, cuda.driver.text);
  for (size_t index = 0; index < cuda.gpus.size(); ++index) {
    const GpuReport& gpu = cuda.gpus[index];
    const Device device = Device::cuda(static_cast<int>(index));
    const std::string description = fmt::format("{}, {} multiprocessors, {} MiB, ", gpu.name,
                                                gpu.multiprocessors, gpu.memory_bytes >> 20);
    if (gpu.problem.empty() && cuda.nvrtc.found) {
      is_well = report_device(device, description) && is_well;
    } else {
      print_fact(tiledag::to_string(device),
                 description + "not usable: " + (gpu.problem.empty() ? "no NVRTC" : gpu.problem));
    }
  }
  report_cache();
  return is_well;
}

void cache_clear_command() {
  const DiskCache cache = DiskCache::from_environment();
  fmt::print("removed {} from {}\n", describe_usage(cache.clear()), cache.path());
}

}  // namespace tiledag::detail
