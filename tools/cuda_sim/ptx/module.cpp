#include "ptx/module.h"

#include <charconv>
#include <cmath>
#include <cstring>

namespace cuda_sim {
namespace {

class ModuleReader {
 public:
  ModuleReader(std::span<const Token> tokens, const LoadOptions& options, GlobalMemory& memory)
      : cursor_(tokens), options_(options), memory_(memory) {}

  Module read() {
    try {
      read_header();
      while (!cursor_.done()) read_directive();
      for (auto& [name, kernel] : source_.module.kernels) {
        assemble(source_, source_.functions.at(name), kernel);
      }
    } catch (...) {
      for (const auto& [name, address] : source_.module.variables) memory_.release(address);
      throw;
    }
    return std::move(source_.module);
  }

 private:
  void read_header() {
    if (!cursor_.accept(".version")) fail(kInvalidImage, "the image is neither PTX nor a cubin");
    const auto version = std::bit_cast<double>(read_literal(cursor_).bits);
    if (std::lround(version * 10) > options_.newest_ptx) {
      fail(kUnsupportedPtxVersion, "the PTX has version ", version,
           ", and this driver reads up to ", options_.newest_ptx / 10.0);
    }
    cursor_.expect(".target");
    const std::string_view name = cursor_.next();
    int& target = source_.module.target;
    if (name.starts_with("sm_"))
      std::from_chars(name.data() + 3, name.data() + name.size(), target);
    if (target == 0 || target > options_.arch || (name.ends_with('a') && target != options_.arch) ||
        (name.ends_with('f') && target / 10 != options_.arch / 10)) {
      cursor_.reject("PTX for ", name, " cannot run on sm_", options_.arch);
    }
    cursor_.skip_line();
    cursor_.expect(".address_size");
    cursor_.expect("64");
  }

  void read_directive() {
    const std::string_view word = cursor_.next();
    if (word == ".visible" || word == ".weak" || word == ".extern" || word == ".common") return;
    if (word == ".entry" || word == ".func") {
      read_function(word == ".entry");
    } else if (word == ".global" || word == ".const") {
      read_data(word == ".const");
    } else if (word == ".shared") {
      const Variable variable = read_variable(cursor_);
      source_.shared[variable.name] = variable;
      cursor_.expect(";");
    } else if (word == ".file") {
      cursor_.skip_line();
    } else if (word == ".pragma") {
      cursor_.skip_statement();
    } else if (word == ".section") {
      cursor_.next();
      cursor_.braces();
    } else {
      cursor_.reject("unknown directive '", word, "'");
    }
  }

  std::vector<Variable> read_params() {
    std::vector<Variable> params;
    if (!cursor_.accept("(")) return params;
    while (!cursor_.accept(")")) {
      if (!params.empty()) cursor_.expect(",");
      cursor_.expect(".param");
      params.push_back(read_variable(cursor_));
    }
    return params;
  }

  Dim3 read_dimensions() {
    Dim3 size{1, 1, 1};
    for (uint32_t& extent : size) {
      extent = static_cast<uint32_t>(cursor_.integer());
      if (!cursor_.accept(",")) break;
    }
    return size;
  }

  void read_function(bool is_entry) {
    FunctionSource function;
    Kernel kernel;
    function.results = read_params();
    const std::string_view name = cursor_.next();
    function.params = read_params();
    while (cursor_.peek().starts_with('.')) {
      const std::string_view word = cursor_.next();
      if (word == ".maxntid") {
        kernel.max_threads = static_cast<uint32_t>(std::min<u64>(volume(read_dimensions()), 1024));
      } else if (word == ".reqntid") {
        kernel.required_block = read_dimensions();
      } else if (word == ".minnctapersm" || word == ".maxnreg") {
        cursor_.integer();
      } else if (word == ".pragma") {
        cursor_.skip_statement();
      } else if (word != ".noreturn") {
        cursor_.reject("unknown directive '", word, "'");
      }
    }
    if (cursor_.accept(";")) return;
    function.body = cursor_.braces();
    if (!source_.functions.emplace(name, std::move(function)).second) {
      cursor_.reject("'", name, "' is defined twice");
    }
    kernel.name = name;
    if (is_entry) source_.module.kernels.emplace(name, std::move(kernel));
  }

  u64 read_initial_value(Type type) {
    if (cursor_.at_number()) return read_literal(cursor_).as(type);
    const bool generic = cursor_.accept("generic");
    if (generic) cursor_.expect("(");
    const std::string_view name = cursor_.next();
    const auto found = source_.module.variables.find(name);
    if (found == source_.module.variables.end()) cursor_.reject("unknown variable '", name, "'");
    if (generic) cursor_.expect(")");
    return found->second + (cursor_.accept("+") ? cursor_.integer() : 0);
  }

  void read_data(bool constant) {
    const Variable variable = read_variable(cursor_);
    std::vector<uint8_t> bytes;
    if (cursor_.accept("=")) {
      while (cursor_.peek() != ";") {
        if (cursor_.accept("{") || cursor_.accept("}") || cursor_.accept(",")) continue;
        const u64 value = read_initial_value(variable.type);
        for (int i = 0; i < variable.type.bytes(); ++i) {
          bytes.push_back(static_cast<uint8_t>(value >> (8 * i)));
        }
      }
    }
    cursor_.expect(";");
    if (variable.bytes != 0) bytes.resize(variable.bytes);
    if (bytes.empty()) cursor_.reject("'", variable.name, "' has no size");
    Allocation& allocation = memory_.allocate(options_.device, bytes.size());
    allocation.write(allocation.start, bytes.data(), bytes.size());
    allocation.owner = constant ? Allocation::kModuleConstant : Allocation::kModuleGlobal;
    source_.module.variables.emplace(variable.name, allocation.start);
  }

  Cursor cursor_;
  LoadOptions options_;
  GlobalMemory& memory_;
  ModuleSource source_;
};

}  // namespace

Module load_module(std::string_view text, const LoadOptions& options, GlobalMemory& memory) {
  const std::vector<Token> tokens = tokenize(text);
  return ModuleReader(tokens, options, memory).read();
}

}  // namespace cuda_sim
