#include "exported.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include <tiledag/base/file_io.h>
#include <tiledag/build_config.h>
#include <tiledag/dag/shapes/layout.h>
#include <tiledag/export/export.h>

namespace tiledag::test {
namespace {

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

/// What lies between `mark` and the next `end`.
std::string between(const std::string& text, const std::string& mark, char end) {
  const size_t at = text.find(mark);
  if (at == std::string::npos) return "";
  return split(text.substr(at + mark.size()) + end, end)[0];
}

/// Of such as "n2 * n0".
int64_t value_of(const std::string& product, const Dims& sizes) {
  int64_t value = 1;
  for (const std::string& word : split(product, ' ')) {
    if (word[0] == 'n') value *= sizes[std::stoi(word.substr(1))];
  }
  return value;
}

ExportedFunction read_header(const std::string& header, const Case& call, const std::string& name) {
  ExportedFunction function;
  const std::string parameters = between(header, "int64_t " + name + "_workspace_bytes(", ')');
  function.least = detail::filled_dims(std::ranges::count(parameters, ','), 0);
  function.example = function.least;
  std::string comment = between(header, "returns a status.\n", '/');
  for (size_t at = 0; (at = comment.find(",\n", at)) != std::string::npos;)
    comment.replace(at + 1, comment.find_first_not_of(' ', at + 2) - at - 1, " ");

  std::vector<std::string> names;
  for (const std::string& line : split(comment, '\n')) {
    std::istringstream words(line);
    std::string role;
    words >> role >> names.emplace_back();
    if (line.find(" is at least 1") != std::string::npos)
      function.least[std::stoi(role.substr(1))] = 1;
    if (role != "in" && role != "out") continue;
    const auto aliased = std::ranges::find(names, between(line, "it may be ", ' '));
    function.tensors.push_back(
        {line.find("a bit for each") != std::string::npos, split(between(line, "[", ']'), ','),
         split(between(line, "the strides [", ']'), ','),
         line.find("options->strides") != std::string::npos,
         aliased == names.end() ? -1 : static_cast<int>(aliased - names.begin())});
  }
  for (size_t i = 0; i < call.shapes.size(); ++i) {
    const ExportedTensor& tensor = function.tensors[i];
    for (size_t axis = 0; axis < tensor.extents.size() && !tensor.is_packed; ++axis) {
      if (tensor.extents[axis] != "1")
        function.example[std::stoi(tensor.extents[axis].substr(1))] = call.shapes[i][axis];
    }
  }
  return function;
}

constexpr std::string_view kConversions = R"(#include <stdint.h>
#include <string.h>
struct Pointer {
  void* address;
  template <class T> operator T*() const { return static_cast<T*>(address); }
};
struct Bits {
  uint64_t bits;
  template <class T> operator T() const { T value; memcpy(&value, &bits, sizeof value); return value; }
};
)";

std::string adapters(const std::string& name, const ExportedFunction& function, size_t vars) {
  std::string arguments;
  std::string sizes;
  for (size_t i = 0; i < function.tensors.size(); ++i)
    arguments += fmt::format("Pointer{{t[{}]}}, ", i);
  for (size_t i = 0; i < vars; ++i) arguments += fmt::format("Bits{{v[{}]}}, ", i);
  for (size_t i = 0; i < function.least.size(); ++i) sizes += fmt::format("n[{}], ", i);
  return fmt::format(R"(extern "C" {{
int run_{0}(void** t, uint64_t* v, int64_t* n, tiledag_options* o) {{ (void)v, (void)n; return {0}({1}{2}o); }}
int64_t bytes_{0}(int64_t* n, tiledag_options* o) {{ (void)n; return {0}_workspace_bytes({2}o); }}
const char* schedule_{0}(int64_t* n, tiledag_options* o) {{ (void)n; return {0}_schedule({2}o); }}
}}
)",
                     name, arguments, sizes);
}

void run_command(const std::string& command) {
  // NOLINTNEXTLINE(bugprone-command-processor): these are the commands that a user would type.
  if (std::system(command.c_str()) != 0) throw std::runtime_error("failed: " + command);
}

void* build_library(const ScratchFolder& folder, const std::string& source, Device device) {
  const std::string here = folder.path();
  if (device.is_cuda()) {
    folder.write("all.cu", source);
    const std::string nvcc = fmt::format(
        "cd '{}' && '{}' -std=c++17 -arch=compute_90 -Werror all-warnings -Xcompiler -fPIC", here,
        NVCC);
    run_command(nvcc + " --keep -c all.cu");
    run_command(fmt::format(R"({} -x c++ '-DPTX_FILE="{}/all.ptx"' -c '{}/runtime_on_driver.cu')",
                            nvcc, here, PROGRAMS));
  } else {
    folder.write("all.cpp", source);
    run_command(
        fmt::format("cd '{}' && '{}' -std=c++11 -Wall -Wextra -Werror -pedantic -fPIC -c all.cpp",
                    here, HOST_COMPILER));
  }
  run_command(fmt::format(
      "cd '{}' && '{}' -shared *.o -o all.so {}", here, HOST_COMPILER,
      device.is_cuda() ? fmt::format("'{}' '-Wl,-rpath,{}'", SIMULATED_DRIVER,
                                     std::filesystem::path(SIMULATED_DRIVER).parent_path().string())
                       : "-Wl,--no-undefined"));
  // What nvcc writes for <<<>>> needs more of the runtime, and is never called.
  void* library = dlopen(folder.path("all.so").c_str(), RTLD_LAZY);
  if (library == nullptr) throw std::runtime_error(dlerror());
  return library;
}

}  // namespace

Dims ExportedTensor::shape(const Dims& sizes) const {
  Dims shape;
  for (const std::string& extent : extents) shape.push_back(value_of(extent, sizes));
  return is_packed ? Dims{detail::ceil_div(detail::element_count(shape), 8)} : shape;
}

Dims ExportedTensor::dense_strides(const Dims& sizes) const {
  if (strides.empty()) return detail::row_major_strides(shape(sizes));
  Dims values;
  for (const std::string& stride : strides) values.push_back(value_of(stride, sizes));
  return values;
}

SpecList specs_of(const Case& call) {
  SpecList specs;
  for (size_t i = 0; i < call.shapes.size(); ++i)
    specs.emplace_back(stored_dtype(call.graph.flat().inputs[i]), call.shapes[i],
                       call.inputs[i].strides);
  return specs;
}

std::string target_for(Device device) { return device.is_cuda() ? "sm_90" : "cpu"; }

std::string why_no_exports(Device device) {
  if (!device.is_cuda()) return detail::kHasLlvm ? "" : "this build has no LLVM";
  if (std::string_view(NVCC).empty()) return "there is no nvcc";
  const char* driver = std::getenv("TILEDAG_CUDA_DRIVER");
  const bool is_simulated = driver != nullptr && std::filesystem::exists(driver) &&
                            std::filesystem::equivalent(driver, SIMULATED_DRIVER);
  return is_simulated ? "" : "exports are linked with the simulator, which is not the driver here";
}

std::vector<ExportedFunction> build_exports(const std::vector<Case>& cases, Device device,
                                            const ScratchFolder& folder) {
  std::vector<ExportedFunction> functions;
  std::string source(kConversions);
  for (const Case& call : cases) {
    const std::string name = fmt::format("case{}", functions.size());
    const std::vector<std::string> paths =
        export_kernel(Kernel(call.graph), specs_of(call), folder.path(),
                      {name, target_for(device), call.options});
    functions.push_back(read_header(detail::read_file(paths[0], 1 << 24), call, name));
    source += fmt::format("#include \"{}.{}\"\n", name, device.is_cuda() ? "cu" : "h") +
              adapters(name, functions.back(), call.graph.flat().vars.size());
  }
  void* library = build_library(folder, source, device);
  for (size_t i = 0; i < functions.size(); ++i) {
    const auto find = [&]<class Function>(Function*& function, std::string_view stem) {
      function =
          reinterpret_cast<Function*>(dlsym(library, fmt::format("{}_case{}", stem, i).c_str()));
    };
    find(functions[i].run, "run");
    find(functions[i].workspace_bytes, "bytes");
    find(functions[i].schedule, "schedule");
  }
  return functions;
}

}  // namespace tiledag::test
