#include "fresh_process.h"

#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include <tiledag/runtime/cuda/nvrtc.h>

namespace tiledag::fresh {
namespace {

constexpr const char* kMarker = "TILEDAG_TEST_IS_FRESH";

[[noreturn]] void become_current_test(std::vector<std::string> variables) {
  for (const char* name : {"ARCH", "DEVICES", "DRIVER_VERSION", "MEMORY", "POOLS"}) {
    unsetenv((std::string("TILEDAG_SIM_") + name).c_str());
  }
  for (const char* name : {"GTEST_TOTAL_SHARDS", "GTEST_SHARD_INDEX", "GTEST_OUTPUT"})
    unsetenv(name);
  setenv(kMarker, "1", 1);
  setenv("TILEDAG_CUDA_DRIVER", SIMULATED_DRIVER, 1);
  for (std::string& variable : variables) putenv(variable.data());
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  const std::string filter =
      std::string("--gtest_filter=") + test.test_suite_name() + "." + test.name();
  execl("/proc/self/exe", "cuda_runtime_test", filter.c_str(), "--gtest_color=no", nullptr);
  _exit(127);
}

void run_current_test_again(const std::vector<std::string>& variables) {
  if (detail::Nvrtc::find() == nullptr) GTEST_SKIP() << "needs NVRTC";
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  const pid_t child = fork();
  if (child == 0) {
    dup2(ends[1], STDOUT_FILENO);
    dup2(ends[1], STDERR_FILENO);
    become_current_test(variables);
  }
  close(ends[1]);
  std::string output;
  char buffer[4096];
  for (ssize_t size; (size = read(ends[0], buffer, sizeof buffer)) > 0;)
    output.append(buffer, size);
  close(ends[0]);

  int status = -1;
  waitpid(child, &status, 0);
  ASSERT_EQ(status, 0) << output;
  if (output.find("[  SKIPPED ]") != std::string::npos) GTEST_SKIP() << output;
  EXPECT_THAT(output, testing::HasSubstr("[  PASSED  ] 1 test"));
  // The simulator reports every misuse, also one whose error the runtime drops, or at exit.
  if (output.find("expected fault") == std::string::npos) {
    EXPECT_THAT(output, testing::Not(testing::HasSubstr("cuda_sim:")));
  }
}

}  // namespace

bool enter(const std::vector<std::string>& variables) {
  if (std::getenv(kMarker) != nullptr) return true;
  run_current_test_again(variables);
  return false;
}

void* driver_symbol(const char* name) { return dlsym(dlopen(SIMULATED_DRIVER, RTLD_LAZY), name); }

TiledagSimCounters counters() {
  TiledagSimCounters counters = {};
  SIMULATOR(tiledag_sim_counters)(&counters);
  return counters;
}

void* make_current(int gpu) {
  void* context = nullptr;
  call_driver("cuInit", 0U);
  call_driver("cuDevicePrimaryCtxRetain", &context, gpu);
  call_driver("cuCtxSetCurrent", context);
  return context;
}

void* current_context() {
  void* context = nullptr;
  call_driver("cuCtxGetCurrent", &context);
  return context;
}

void* new_stream(bool blocking) {
  void* stream = nullptr;
  call_driver("cuStreamCreate", &stream, blocking ? 0U : 1U);
  return stream;
}

void begin_capture(void* stream) { call_driver("cuStreamBeginCapture_v2", stream, /*global*/ 0); }

void* end_capture(void* stream) {
  void* graph = nullptr;
  void* executable = nullptr;
  call_driver("cuStreamEndCapture", stream, &graph);
  call_driver("cuGraphInstantiateWithFlags", &executable, graph, 0ULL);
  return executable;
}

Tensor upload(std::vector<float> values, Device device, void* stream) {
  return Tensor::view(values.data(), {std::ssize(values)}).to(device, stream);
}

std::vector<float> download(const Tensor& tensor, void* stream) {
  const Tensor host = tensor.to(Device::cpu(), stream);
  return {host.data<float>(), host.data<float>() + host.size()};
}

Kernel scaling_kernel() {
  return fuse([](const Value& x, const Value& scale) { return x * scale; });
}

}  // namespace tiledag::fresh
