#include <tiledag/codegen/cuda/source_names.h>

#include <algorithm>
#include <unordered_set>

#include <fmt/core.h>

#include <tiledag/codegen/cuda/device_helpers.h>

namespace tiledag::detail::gpu {
namespace {

constexpr size_t kMaxNameLength = 48;

// C++'s keywords, the lower-case macros of C and of CUDA compilers, and the functions that formulas
// call.
constexpr std::string_view kReservedWords =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t"
    " char32_t class compl concept const consteval constexpr constinit const_cast continue co_await"
    " co_return co_yield decltype default delete do double dynamic_cast else enum explicit export"
    " extern false float for friend goto if inline int long mutable namespace new noexcept not"
    " not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires"
    " restrict return short signed sizeof static static_assert static_cast struct switch template"
    " this thread_local throw true try typedef typeid typename typeof union unsigned using virtual"
    " void volatile wchar_t while xor xor_eq linux unix errno stdin stdout stderr math_errhandling"
    " typeof_unqual complex imaginary noreturn fabs fabsf rint rintf floor floorf ceil ceilf trunc "
    "truncf fmod is_rare is_whole ";

constexpr std::string_view kComputedStems[] = {"t", "sum", "prod", "max", "min"};

bool is_ascii_digit(char c) { return c >= '0' && c <= '9'; }

/// Lower-case letters, digits and single underscores. Lower case keeps clear of most macros.
std::string plain_word(std::string_view text) {
  std::string word;
  for (const char c : text.substr(0, kMaxNameLength)) {
    if (c >= 'A' && c <= 'Z') {
      word += static_cast<char>(c - 'A' + 'a');
    } else if ((c >= 'a' && c <= 'z') || is_ascii_digit(c)) {
      word += c;
    } else if (!word.empty() && word.back() != '_') {
      word += '_';
    }
  }
  if (word.ends_with('_')) word.pop_back();
  if (word.empty()) return "unnamed";
  return is_ascii_digit(word[0]) ? "n" + word : word;
}

bool is_reserved_word(const std::string& word) {
  const auto looks_computed = [&](std::string_view stem) {
    return word.starts_with(stem) && is_ascii_digit(word[stem.size()]);
  };
  const std::optional<Op> op = find_primitive(word);
  return is_keyword(word) || is_helper_name(word) || (op && is_math(*op)) ||
         std::ranges::any_of(kComputedStems, looks_computed);
}

}  // namespace

bool is_keyword(const std::string& word) {
  return kReservedWords.find(" " + word + " ") != std::string_view::npos;
}

SourceNames::SourceNames(const FlatGraph& graph) : kernel(plain_word(graph.name) + "_kernel") {
  std::unordered_set<std::string> taken;
  const auto claim = [&](std::string_view text) {
    std::string stem = plain_word(text);
    if (is_reserved_word(stem)) stem.insert(0, "the_");
    std::string name = stem;
    for (int copy = 2; is_reserved_word(name) || !taken.insert(name).second; ++copy) {
      name = fmt::format("{}_{}", stem, copy);
    }
    return name;
  };
  for (const GraphInput& input : graph.inputs) operands.push_back(claim(input.name));
  for (const GraphOutput& output : graph.outputs) operands.push_back(claim(output.name));
  for (const GraphVar& var : graph.vars) vars.push_back(claim(var.name));
}

std::string computed_name(const FlatGraph& graph, NodeId id) {
  const Op op = graph[id].op;
  const int stem =
      is_reduction(op) ? static_cast<int>(op) - static_cast<int>(Op::reduce_sum) + 1 : 0;
  return fmt::format("{}{}", kComputedStems[stem], id);
}

std::string comment_text(std::string_view text) {
  constexpr size_t kLongest = 400;
  std::string safe(text.substr(0, kLongest));
  std::ranges::replace_if(safe, [](char c) { return c < ' ' || c > '~' || c == '\\'; }, '.');
  return safe;
}

}  // namespace tiledag::detail::gpu
