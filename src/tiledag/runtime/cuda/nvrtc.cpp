#include <tiledag/runtime/cuda/nvrtc.h>

#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string_view>

#include <tiledag/base/fail.h>
#include <tiledag/base/threads.h>
#include <tiledag/dag/ir/origins.h>
#include <tiledag/runtime/cache/code_cache.h>
#include <tiledag/runtime/cache/disk_cache.h>
#include <tiledag/runtime/cuda/nvrtc_use.h>
#include <tiledag/runtime/cuda/toolkit.h>
#include <tiledag/runtime/process/interruption.h>
#include <tiledag/runtime/process/process.h>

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

namespace {

constexpr CudaVersion kFirstWithOwnCache = {12, 9};

void check_nvrtc(rtc::Result result, const std::string& log = {}) {
  if (result == rtc::kOutOfMemory) fail("NVRTC ran out of memory");
  if (result == rtc::kSuccess) return;
  fail("NVRTC failed with error {}{}{}", static_cast<unsigned>(result), log.empty() ? "" : "\n",
       log);
}

class OwnedProgram {
 public:
  OwnedProgram(const rtc::Api& api, const std::string& source) : api_(api) {
    check_nvrtc(api.create(&program_, source.c_str(), "kernel.cu", 0, nullptr, nullptr));
  }
  OwnedProgram(const OwnedProgram&) = delete;
  OwnedProgram& operator=(const OwnedProgram&) = delete;
  ~OwnedProgram() {
    // There is nobody to report a failure to, so it gets a second try.
    if (api_.destroy(&program_) != rtc::kSuccess) api_.destroy(&program_);
  }

  rtc::Program get() const { return program_; }

 private:
  const rtc::Api& api_;
  rtc::Program program_ = nullptr;
};

std::string fetch_from(rtc::Program program, rtc::Result (*get_size)(rtc::Program, size_t*),
                       rtc::Result (*get)(rtc::Program, char*)) {
  size_t size = 0;
  check_nvrtc(get_size(program, &size));
  std::string bytes(size, '\0');
  if (size > 0) check_nvrtc(get(program, bytes.data()));
  return bytes;
}

std::string without_terminator(std::string text) {
  text.resize(std::strlen(text.c_str()));
  return text;
}

/// One kernel can take seconds, so NVRTC asks between its passes whether to go on.
int cancels(void* was_cancelled, void* /*reserved*/) {
  bool& cancelled = *static_cast<bool*>(was_cancelled);
  cancelled = cancelled || is_interrupted();
  return cancelled ? 1 : 0;
}

/// During a process's first compile, NVRTC makes these signals end the process, and then puts the
/// old handlers back without their flags. So that compile is of nothing, and is soon over.
rtc::Result with_handlers_kept(const std::function<rtc::Result()>& compile) {
  constexpr int kTakenOver[] = {SIGINT, SIGTERM, SIGXFSZ};
  struct sigaction before[std::size(kTakenOver)];
  for (size_t i = 0; i < std::size(kTakenOver); ++i) sigaction(kTakenOver[i], nullptr, &before[i]);
  const rtc::Result result = compile();
  for (size_t i = 0; i < std::size(kTakenOver); ++i) sigaction(kTakenOver[i], &before[i], nullptr);
  return result;
}

}  // namespace

Nvrtc::Nvrtc(void* library) {
#define TILEDAG_ROW(member, official, parameters)                                        \
  if (!find_symbol(library, #official, api_.member)) {                                   \
    fail("the library that was loaded as NVRTC has no {}: tiledag needs NVRTC 12 or 13", \
         #official);                                                                     \
  }
  TILEDAG_NVRTC_FUNCTIONS(TILEDAG_ROW)
#undef TILEDAG_ROW
  find_symbol(library, "nvrtcSetFlowCallback", api_.set_flow_callback);
  path_ = library_path_of(reinterpret_cast<const void*>(api_.compile));

  CudaVersion& version = abilities_.version;
  check_nvrtc(api_.get_version(&version.major, &version.minor));
  if (version < kOldestCuda) {
    fail("{} is NVRTC {}, but tiledag needs {} or later: run pip install {}", path_, version.text(),
         kOldestCuda.text(), nvrtc_wheel(kNewestCudaMajor));
  }
  int count = 0;
  check_nvrtc(api_.count_architectures(&count));
  abilities_.architectures.resize(count);
  check_nvrtc(api_.get_architectures(abilities_.architectures.data()));
  std::ranges::sort(abilities_.architectures);

  // NVRTC does not give its patch level, but the size of its file tells those apart.
  struct stat file = {};
  stat(path_.c_str(), &file);
  identity_ = fmt::format("NVRTC {} of {} bytes", version.text(), file.st_size);
}

const Nvrtc* Nvrtc::of_release(int major) {
  static ForkSafeMutex mutex;
  static auto& loaded = *new std::map<int, const Nvrtc*>();
  const std::lock_guard lock(mutex);
  const Nvrtc*& nvrtc = loaded[major];
  if (nvrtc != nullptr) return nvrtc;

  // The bare name comes first: it finds the copy that the process has loaded already.
  const std::string name = fmt::format("libnvrtc.so.{}", major);
  void* library = dlopen(name.c_str(), RTLD_LAZY);
  if (library == nullptr) {
    for (const std::string& path : find_toolkit_files(name)) {
      library = dlopen(path.c_str(), RTLD_LAZY);
      if (library != nullptr) break;
    }
  }
  if (library != nullptr) nvrtc = new Nvrtc(library);
  return nvrtc;
}

const Nvrtc* Nvrtc::named_by_environment() {
  static const Nvrtc* const nvrtc = []() -> const Nvrtc* {
    const std::string path = environment_value("TILEDAG_NVRTC");
    if (path.empty()) return nullptr;
    void* const library = dlopen(path.c_str(), RTLD_LAZY);
    if (library == nullptr) {
      fail("cannot load the NVRTC that TILEDAG_NVRTC names ({}): correct or unset it", dlerror());
    }
    return new Nvrtc(library);
  }();
  return nvrtc;
}

const Nvrtc& Nvrtc::get(int driver_major) {
  if (const Nvrtc* named = named_by_environment()) return *named;
  const int best = std::clamp(driver_major, kOldestCuda.major, kNewestCudaMajor);
  if (const Nvrtc* nvrtc = of_release(best)) return *nvrtc;
  for (int major = kNewestCudaMajor; major >= kOldestCuda.major; --major) {
    if (const Nvrtc* nvrtc = major == best ? nullptr : of_release(major)) return *nvrtc;
  }
  fail(
      "NVRTC, which compiles CUDA kernels, was not found: run pip install {}, or set CUDA_HOME to "
      "a CUDA toolkit, or TILEDAG_NVRTC to the path of libnvrtc.so",
      nvrtc_wheel(best));
}

const Nvrtc* Nvrtc::find(int driver_major) {
  try {
    return &get(driver_major);
  } catch (const Error&) {
    return nullptr;
  }
}

CudaImage Nvrtc::compile(const std::string& source, CodeChoice choice) const {
  if (!abilities_.supports(choice.architecture)) {
    std::string known;
    for (const int architecture : abilities_.architectures) {
      if (architecture >= kOldestArchitecture) known += fmt::format(" sm_{}", architecture);
    }
    fail("NVRTC {} does not compile for sm_{}, but for{}", abilities_.version.text(),
         choice.architecture, known);
  }
  std::vector<std::string> options = {
      fmt::format("--gpu-architecture={}_{}", choice.cubin ? "sm" : "compute", choice.architecture),
      "--std=c++17"};
  if (choice.cubin) options.emplace_back("--ptxas-options=--verbose");
  if (OriginRecorder::current() != nullptr) options.emplace_back("-lineinfo");
  // Its own cache would load the driver, and keep a second copy of everything.
  if (abilities_.version >= kFirstWithOwnCache) options.emplace_back("--no-cache");

  std::string key = identity_;
  for (const std::string& option : options) key += " " + option;
  key += "\n" + source;
  CudaImage image;
  cached_bytes(
      key, [&] { return pack_image(run(source, options)); },
      [&](const std::string& bytes) { image = unpack_image(bytes); });
  return image;
}

CudaImage Nvrtc::run(const std::string& source, const std::vector<std::string>& options) const {
  const NvrtcUse use;
  // NVRTC opens its built-ins by name alone, which finds them if they are loaded already.
  const std::string builtins = "libnvrtc-builtins.so." + abilities_.version.text();
  dlopen((path_.substr(0, path_.rfind('/') + 1) + builtins).c_str(), RTLD_LAZY);

  std::vector<const char*> arguments;
  arguments.reserve(options.size());
  for (const std::string& option : options) arguments.push_back(option.c_str());
  const auto compile = [&](rtc::Program program) {
    rtc::Result result = rtc::kSuccess;
    // It recurses as deep as the formula is long.
    run_with_large_stack([&] {
      result = api_.compile(program, static_cast<int>(arguments.size()), arguments.data());
    });
    return result;
  };
  [[maybe_unused]] static const rtc::Result first =
      with_handlers_kept([&] { return compile(OwnedProgram(api_, "").get()); });

  const OwnedProgram owner(api_, source);
  const rtc::Program program = owner.get();
  count_compile();
  bool was_cancelled = false;
  if (api_.set_flow_callback != nullptr) api_.set_flow_callback(program, cancels, &was_cancelled);
  const rtc::Result result = compile(program);
  if (was_cancelled) throw Interrupted();
  const std::string log = without_terminator(fetch_from(program, api_.log_size, api_.get_log));
  if (result == rtc::kNoBuiltins) {
    fail("{} needs {} beside it: install NVRTC again\n{}", path_, builtins, log);
  }
  if (result == rtc::kBadOption || result == rtc::kBadSource) {
    internal_error(fmt::format("NVRTC {} refused a kernel:\n{}", abilities_.version.text(), log));
  }
  check_nvrtc(result, log);
  return {.ptx = without_terminator(fetch_from(program, api_.ptx_size, api_.get_ptx)),
          .cubin = fetch_from(program, api_.cubin_size, api_.get_cubin),
          .log = log};
}

}  // namespace tiledag::detail
