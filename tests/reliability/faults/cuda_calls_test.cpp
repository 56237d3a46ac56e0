// Each call of the driver and of NVRTC fails in turn, each time in a new process.

#include <cstring>
#include <map>
#include <set>

#include <fmt/core.h>

#include <tiledag/runtime/cuda/cuda_streams.h>
#include <tiledag/runtime/cuda/loaded_kernel.h>

#include "allocations.h"
#include "child.h"
#include "interceptor/interceptor.h"
#include "support/devices.h"
#include "support/scratch_folder.h"
#include "unit/runtime/cuda/fresh_process.h"

namespace tiledag::test {
namespace {

using fresh::call_driver;
using fresh::download;
using fresh::upload;
using testing::ElementsAre;

constexpr unsigned kUnknownDriverError = 999;
constexpr unsigned kNvrtcInternalError = 11;

/// What tiledag has taken from the driver and NVRTC, and not given back.
struct Held {
  int64_t allocations, events, modules, pools, programs;
};

/// What a child is to do, and what it tells its parent.
struct Trial {
  std::string_view prefix;  ///< of the calls that count
  unsigned result = 0;
  int fails_at = 0;

  int calls = 0;
  char failed[64] = {};
  bool explaining_failed = false;
  Held held = {};
};
Trial* trial = nullptr;
void* real_nvrtc = nullptr;

void keep_account(std::string_view symbol) {
  const auto change = [&](std::string_view take, std::string_view give) {
    return static_cast<int>(symbol.starts_with(take)) - static_cast<int>(symbol.starts_with(give));
  };
  trial->held.events += change("cuEventCreate", "cuEventDestroy");
  trial->held.modules += change("cuModuleLoad", "cuModuleUnload");
  trial->held.pools += change("cuMemPoolCreate", "cuMemPoolDestroy");
  trial->held.programs += change("nvrtcCreate", "nvrtcDestroy");
}

unsigned intercept(const char* name, const InterceptedCall& call) {
  const PlannedAllocations not_the_librarys(nullptr);
  const std::string_view symbol = name;
  if (symbol.starts_with("cuGetError")) {
    // These follow only a failure, so they fail with every other one.
    if (trial->fails_at % 2 == 1) return trial->explaining_failed = true, kUnknownDriverError;
  } else if (symbol.starts_with(trial->prefix) && ++trial->calls == trial->fails_at) {
    symbol.copy(trial->failed, sizeof trial->failed - 1);
    return trial->result;
  }
  const unsigned result =
      call(symbol.starts_with("cu") ? fresh::driver_symbol(name) : dlsym(real_nvrtc, name));
  if (result == 0) keep_account(symbol);
  return result;
}

/// Goes on in a process that has the interceptor for a driver and for NVRTC, and has used neither.
bool enter_intercepted() {
  if (std::getenv("REAL_NVRTC") == nullptr) {
    const detail::Nvrtc* nvrtc = detail::Nvrtc::find();
    const std::string path = nvrtc != nullptr ? nvrtc->path() : "";
    const std::string version = nvrtc != nullptr ? nvrtc->abilities().version.text() : "";
    const std::string interceptor = INTERCEPTOR;
    return fresh::enter({"TILEDAG_CUDA_DRIVER=" + interceptor, "TILEDAG_NVRTC=" + interceptor,
                         "TILEDAG_SIM_DEVICES=2", "TILEDAG_CACHE=1", "REAL_NVRTC=" + path,
                         fmt::format("REAL_BUILTINS={}/libnvrtc-builtins.so.{}",
                                     path.substr(0, path.rfind('/')), version)});
  }
  dlopen(std::getenv("REAL_BUILTINS"), RTLD_LAZY);
  real_nvrtc = dlopen(std::getenv("REAL_NVRTC"), RTLD_LAZY);
  *static_cast<Interceptor*>(dlsym(dlopen(INTERCEPTOR, RTLD_LAZY), kInterceptorSymbol)) = intercept;
  trial = &shared_with_children<Trial>();
  return true;
}

/// A program that has two streams on the first GPU, and the second GPU's context current.
struct Application {
  Application() {
    fresh::make_current(0);
    stream = fresh::new_stream();
    other_stream = fresh::new_stream();
    context = fresh::make_current(1);
  }

  void expect_its_thread_as_it_was() const {
    EXPECT_EQ(fresh::current_context(), context);
    int mode = 0;
    call_driver("cuThreadExchangeStreamCaptureMode", &mode);
    EXPECT_EQ(mode, 0);
  }

  void* stream;
  void* other_stream;
  void* context;
};

void compute(const Application& /*application*/) {
  EXPECT_THAT(download(fresh::scaling_kernel()({upload({1, 2, 3})}, {2.f})[0]),
              ElementsAre(2, 4, 6));
}

void transfer(const Application& application) {
  const Tensor x = upload({1, 2, 3, 4}, Device::cuda(0), application.stream);
  const Tensor evens = Tensor::view(x.data<float>() + 1, {2}, {2}, x.device());
  EXPECT_THAT(download(evens.to(Device::cuda(1), application.stream)), ElementsAre(2, 4));
}

void use_streams(const Application& application) {
  const Device gpu = Device::cuda(0);
  const Tensor from = upload({1, 2}, gpu, application.stream);
  const Tensor to = upload({0, 0}, gpu, application.stream);
  detail::cuda_seconds(gpu, application.stream, [&] {
    detail::cuda_enqueue_copy(gpu, to.data(), from.data(), 8, application.stream);
  });
  detail::cuda_order_streams(gpu, application.stream, application.other_stream);
  EXPECT_THAT(download(to, application.other_stream), ElementsAre(1, 2));
}

void increment_with_new_module(const Tensor& x, void* stream) {
  const char* source = R"(extern "C" __global__ void increment(float* x) { *x += 1; })";
  void* address = x.data();
  void* parameters[] = {static_cast<void*>(&address)};
  detail::LoadedKernel(detail::Gpu::get(x.device()), detail::Nvrtc::get().compile(source, {90}),
                       "increment")
      .launch(1, 1, parameters, stream);
}

void capture(const Application& application) {
  void* const stream = application.stream;
  const Kernel kernel = fresh::scaling_kernel();
  const Tensor x = upload({0}, Device::cuda(0), stream);
  std::optional<Tensor> dying = upload({0}, Device::cuda(0), stream);
  increment_with_new_module(x, stream);
  fresh::begin_capture(stream);
  try {
    dying.reset();
    kernel.into({x}, kernel({x}, {2.f}, {.stream = stream}), {5.f}, {.stream = stream});
    increment_with_new_module(x, stream);
  } catch (const Error&) {
    fresh::end_capture(stream);  // which expects it to be unspoilt
    throw;
  }
  void* const graph = fresh::end_capture(stream);
  // These unload the module from before the capture, and free the tensor that died in it.
  increment_with_new_module(x, stream);
  upload({0}, Device::cuda(0), stream);
  call_driver("cuGraphLaunch", graph, stream);
  EXPECT_THAT(download(x, stream), ElementsAre(21));
}

void multiply(const Application& /*application*/) {
  // Large enough for a tile in dynamic shared memory.
  const Tensor ones = tensor_of(std::vector(32 * 32, float16_t(1)), {32, 32}, Device::cuda(0));
  EXPECT_EQ(static_cast<float>(values_of<float16_t>(ops::matmul(ones, ones)).back()), 32);
}

void check_labels(const Application& /*application*/) {
  const Tensor scores = tensor_of<float>({1, 2, 4, 3}, {2, 2}, Device::cuda(0));
  const Tensor labels = tensor_of<int64_t>({1, 1}, {2}, Device::cuda(0));
  EXPECT_THAT(download(ops::accuracy(scores, labels)[0]), ElementsAre(0.5));
}

void check_rule_and_draw_under_capture(const Application& application) {
  const CallOptions options = {.stream = application.stream};
  const Tensor x = upload({3}, Device::cuda(0), options.stream);
  const Tensor p = tensor_of<float>({0}, {}, Device::cuda(0));
  fresh::begin_capture(options.stream);
  try {
    ops::dropout.into(x, x, p, options);
  } catch (const Error&) {
    fresh::end_capture(options.stream);
    throw;
  }
  call_driver("cuGraphLaunch", fresh::end_capture(options.stream), options.stream);
  EXPECT_THAT(download(x, options.stream), ElementsAre(3));
}

void ask_for_too_much(const Application& /*application*/) {
  EXPECT_NE(error_of([] { Tensor::empty({int64_t{1} << 40}, DType::u8, Device::cuda(0)); }), "");
}

using Scenario = void (*)(const Application&);

/// Only an Error may come of the failure, and then the same work must succeed.
void run_trial(Scenario scenario) {
  const Application application;
  error_of([&] { scenario(application); });
  application.expect_its_thread_as_it_was();
  trial->prefix = "none";
  scenario(application);
  EXPECT_EQ(fresh::counters().faults, 0);
  trial->held.allocations = static_cast<int64_t>(SIMULATOR(tiledag_sim_live_allocations)());
}

/// Adds the names of the calls that it made fail.
void fail_each_call(
    Scenario scenario, const Trial& plan, std::set<std::string>& failed,
    const std::function<void()>& set_up = [] {}) {
  const auto run = [&](int fails_at) {
    *trial = plan;
    trial->fails_at = fails_at;
    in_child([&] {
      set_up();
      run_trial(scenario);
    });
    return *trial;
  };
  const Trial clean = run(0);
  for (int nth = 1; nth <= clean.calls && !testing::Test::HasFailure(); ++nth) {
    const Trial outcome = run(nth);
    SCOPED_TRACE(fmt::format("call {}, of {}", nth, outcome.failed));
    EXPECT_FALSE(testing::Test::HasFailure());
    EXPECT_THAT(outcome.held,
                testing::FieldsAre(0, 0, testing::Le(clean.held.modules), clean.held.pools, 0));
    failed.insert(outcome.failed);
    if (outcome.explaining_failed) failed.insert({"cuGetErrorName", "cuGetErrorString"});
  }
  fmt::print("made {} calls fail\n", clean.calls);
}

TEST(CudaCalls, EachCallOfTheDriverMayFail) {
  if (!enter_intercepted()) return;
  const Trial plan = {.prefix = "cu", .result = kUnknownDriverError};
  std::set<std::string> failed;
  for (const Scenario scenario : {compute, transfer, use_streams, capture, multiply, check_labels,
                                  check_rule_and_draw_under_capture, ask_for_too_much})
    fail_each_call(scenario, plan, failed);
  fail_each_call(compute, plan, failed, [] { setenv("TILEDAG_SIM_POOLS", "0", 1); });

  // This one is itself the answer to a failure, and the counts of pools have shown it to be made.
  failed.insert("cuMemPoolDestroy");
#define ROW(member, official, suffix, parameters) #official suffix,
  EXPECT_THAT(failed, testing::UnorderedElementsAreArray({TILEDAG_CUDA_FUNCTIONS(ROW)}));
#undef ROW
}

TEST(CudaCalls, EachCallOfNvrtcMayFail) {
  if (!enter_intercepted()) return;
  const ScratchFolder caches;
  // In an empty cache, where a bad entry would be found by the second try.
  const auto set_up = [&] {
    setenv("TILEDAG_CACHE_DIR", caches.path(std::to_string(getpid())).c_str(), 1);
  };
  for (const unsigned result :
       {static_cast<unsigned>(detail::rtc::kOutOfMemory), kNvrtcInternalError}) {
    std::set<std::string> failed;
    fail_each_call(compute, {.prefix = "nvrtc", .result = result}, failed, set_up);
#define ROW(member, official, parameters) #official,
    EXPECT_THAT(failed, testing::UnorderedElementsAreArray({TILEDAG_NVRTC_FUNCTIONS(ROW)}));
#undef ROW
  }
}

TEST(CudaCalls, AnNvrtcThatFailedToStartIsConsultedLater) {
  if (!enter_intercepted()) return;
  setenv("TILEDAG_SIM_DRIVER_VERSION", "12000", 1);
  *trial = {.prefix = "nvrtc", .result = kNvrtcInternalError, .fails_at = 1};
  const auto plan = [] { fresh::scaling_kernel().plan({{DType::f32, {8}, {}, Device::cuda(0)}}); };
  error_of(plan);
  if (detail::Nvrtc::get().abilities().version.major == 12) GTEST_SKIP() << "needs NVRTC 13";
  EXPECT_THAT(plan, fresh::is_refused_with("update the driver"));
}

TEST(CudaCalls, NoDeviceMemoryIsLostWhenTheHostsRunsOut) {
  if (!enter_intercepted()) return;
  *trial = {.prefix = "none"};
  const Application application;
  const Kernel kernel = fresh::scaling_kernel();
  const Tensor host = tensor_of<float>({1, 2}, {2});
  const auto work = [&] { return kernel({host.to(Device::cuda(0))}, {2.f})[0].to(Device::cpu()); };
  work();
  AllocationPlan plan = {.keeps_failing = true};
  for (bool is_refused = true; is_refused;) {
    plan = {.fails_at = plan.fails_at + 1, .keeps_failing = true};
    is_refused = !error_of([&] {
                    const PlannedAllocations planned(&plan);
                    work();
                  }).empty();
    application.expect_its_thread_as_it_was();
    fresh::counters();
    EXPECT_EQ(SIMULATOR(tiledag_sim_live_allocations)(), 0);
  }
  EXPECT_GT(plan.fails_at, 4);
}

void run_out_of_device_memory() {
  constexpr int64_t kMemory = 1 << 16;
  const Kernel kernel = fuse([](const Value& x) {
    return std::tuple(x + 1, x - sum(x, {0}, true) - sum(x, {1}, true), ops::matmul(x, x));
  });
  const Tensor x = tensor_of(std::vector<float>(256, 1), {16, 16}, Device::cuda(0));
  std::set<std::string> needs;
  for (int64_t spare = 0;; spare += 128) {
    const Tensor ballast = Tensor::empty({kMemory - 2048 - spare}, DType::u8, Device::cuda(0));
    std::vector<Tensor> y;
    const std::string error = error_of([&] { y = kernel({x}); });
    if (error.empty()) {
      EXPECT_THAT(download(y[1]), testing::Each(-31));
      EXPECT_THAT(download(y[2]), testing::Each(16));
      break;
    }
    ASSERT_THAT(error, testing::HasSubstr("cuda:0 is out of memory"));
    needs.insert(error.substr(0, error.find(" are needed")));
    fresh::counters();
    ASSERT_EQ(SIMULATOR(tiledag_sim_live_allocations)(), 2);
  }
  EXPECT_GE(needs.size(), 2) << "both an output and the temporaries are to be refused";
}

TEST(DeviceMemory, RunsOutAtEachOutputAndTemporary) {
  IN_FRESH_PROCESS("TILEDAG_SIM_MEMORY=65536");
  run_out_of_device_memory();
}

TEST(DeviceMemory, RunsOutOnAGpuWithNoPools) {
  IN_FRESH_PROCESS("TILEDAG_SIM_MEMORY=65536", "TILEDAG_SIM_POOLS=0");
  run_out_of_device_memory();
}

}  // namespace
}  // namespace tiledag::test
