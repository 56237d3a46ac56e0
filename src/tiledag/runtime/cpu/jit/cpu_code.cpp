#include <tiledag/runtime/cpu/jit/cpu_code.h>

#include <llvm/Config/llvm-config.h>

#include <algorithm>

#include <fmt/core.h>

#include <tiledag/runtime/cache/code_cache.h>
#include <tiledag/runtime/cache/disk_cache.h>

namespace tiledag::detail {

MathLibrary math_library_for(const FlatGraph& graph) {
  const bool calls = std::ranges::any_of(
      graph.nodes, [](const Node& node) { return is_math(node.op) && node.dtype == DType::f64; });
  return calls ? available_math_library() : MathLibrary::libm;
}

std::string CpuCode::inspect(Stage stage, std::string_view heading) const {
  const bool is_ir = stage == Stage::llvm;
  return fmt::format("{} {} {}, for {}\n{}",
                     is_ir             ? ";"
                     : target.is_x86() ? "#"
                                       : "//",
                     entry, heading, target.name(),
                     compile_module(emit, target, is_ir ? CodeForm::ir : CodeForm::assembly));
}

std::shared_ptr<const LoadedCode> CpuCode::load(std::string_view key, bool can_launch) const {
  const std::string whole_key =
      fmt::format("LLVM " LLVM_VERSION_STRING " {} {} {}", target.name(), target.features, key);
  const auto compile = [&] {
    count_compile();
    return compile_module(emit, target, CodeForm::object);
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

}  // namespace tiledag::detail
