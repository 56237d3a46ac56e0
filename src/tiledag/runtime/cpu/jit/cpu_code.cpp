#include <tiledag/runtime/cpu/jit/cpu_code.h>

#include <fmt/core.h>
#include <llvm/Config/llvm-config.h>

#include <algorithm>

#include <tiledag/base/float_environment.h>
#include <tiledag/base/threads.h>
#include <tiledag/runtime/cache/code_cache.h>
#include <tiledag/runtime/cache/disk_cache.h>
#include <tiledag/runtime/cpu/machine.h>
#include <tiledag/runtime/cpu/thread_pool.h>
#include <tiledag/runtime/tensor/tensor_access.h>

namespace tiledag::detail {

MathLibrary math_library_for(const FlatGraph& graph) {
  const bool calls = std::ranges::any_of(
      graph.nodes, [](const Node& node) { return is_math(node.op) && node.dtype == DType::f64; });
  return calls ? available_math_library() : MathLibrary::libm;
}

std::string CpuCode::compile(CodeForm form) const {
  return compile_module([&] { return Ir::write_kernel(entry, target, emit); }, target, form);
}

std::string CpuCode::inspect(Stage stage, std::string_view heading) const {
  const bool is_ir = stage == Stage::llvm;
  return fmt::format("{} {} {}, for {}\n{}",
                     is_ir             ? ";"
                     : target.is_x86() ? "#"
                                       : "//",
                     entry, heading, target.name(),
                     compile(is_ir ? CodeForm::ir : CodeForm::assembly));
}

std::shared_ptr<const LoadedCode> CpuCode::load(std::string_view key, bool can_launch) const {
  const std::string whole_key =
      fmt::format("LLVM " LLVM_VERSION_STRING " {} {} {}", target.name(), target.features, key);
  const auto compile = [&] {
    count_compile();
    return this->compile(CodeForm::object);
  };
  if (!can_launch) {
    cached_bytes(whole_key, compile);
    return nullptr;
  }
  return std::static_pointer_cast<const LoadedCode>(cached_code(whole_key, [&] {
    check_code_may_run();
    std::shared_ptr<const LoadedCode> code;
    cached_bytes(whole_key, compile, [&](const std::string& object) {
      code = std::make_shared<const LoadedCode>(object, entry);
    });
    return code;
  }));
}

namespace {

/// A thread's scratch memory. It only grows, and a plan asks for no more than a few caches hold.
struct Scratch {
  void reserve(int64_t wanted) {
    if (wanted <= bytes) return;
    memory = allocate(Device::cpu(), wanted, nullptr);
    bytes = wanted;
  }

  std::shared_ptr<void> memory;
  int64_t bytes = 0;
};

class CpuLauncher : public Launcher {
 public:
  CpuLauncher(std::shared_ptr<const LoadedCode> code, const CpuPlan& plan)
      : code_(std::move(code)),
        function_(code_->function()),
        params_(plan.params),
        units_(plan.units),
        scratch_bytes_(plan.scratch_bytes),
        threads_(static_cast<int>(std::min<int64_t>(plan.useful_threads, kMostThreads))) {
    // Now, so that a call does not run out of memory after an earlier step has written its output.
    per_thread<Scratch>().reserve(scratch_bytes_);
  }

  void launch(void* const* operands, const uint64_t* scalars, void* /*stream*/) const override {
    if (scratch_bytes_ > 0) per_thread<Scratch>().reserve(scratch_bytes_);
    run_in_parallel(Work(*this, operands, scalars), units_, threads_);
  }

 private:
  class Work final : public ParallelWork {
   public:
    Work(const CpuLauncher& launcher, void* const* operands, const uint64_t* scalars)
        : launcher_(launcher), operands_(operands), scalars_(scalars) {}

    bool join() const noexcept override {
      try {
        per_thread<Scratch>().reserve(launcher_.scratch_bytes_);
        return true;
      } catch (const std::exception&) {
        return false;
      }
    }

#ifdef __clang__
    // That check of UBSan's reads the bytes before a function, and a kernel begins its page.
    [[clang::no_sanitize("function")]]
#endif
    void run(int64_t begin, int64_t end) const noexcept override {
      const DefaultFloatEnvironment environment;
      void* scratch = launcher_.scratch_bytes_ > 0 ? per_thread<Scratch>().memory.get() : nullptr;
      launcher_.function_(operands_, scalars_, launcher_.params_.data(), begin, end, scratch);
    }

   private:
    const CpuLauncher& launcher_;
    void* const* operands_;
    const uint64_t* scalars_;
  };

  std::shared_ptr<const LoadedCode> code_;
  CpuKernelFunction function_;
  std::vector<int64_t> params_;
  int64_t units_;
  int64_t scratch_bytes_;
  int threads_;
};

}  // namespace

std::unique_ptr<Launcher> make_cpu_launcher(std::shared_ptr<const LoadedCode> code,
                                            const CpuPlan& plan) {
  return std::make_unique<CpuLauncher>(std::move(code), plan);
}

}  // namespace tiledag::detail
