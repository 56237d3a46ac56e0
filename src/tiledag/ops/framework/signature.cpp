#include <tiledag/ops/framework/signature.h>

#include <algorithm>
#include <utility>

#include <tiledag/base/fail.h>

namespace tiledag::detail {
namespace {

constexpr std::pair<std::string_view, std::string_view> kSynonyms[] = {
    {"dim", "axis"}, {"dim", "axes"}, {"keepdim", "keepdims"}};

Parameter parse_parameter(std::string_view text) {
  const size_t space = text.find(' ');
  const std::string_view type = text.substr(0, space);
  const Kind kind = kind_named(type.substr(0, type.find_first_of("!?")));
  const std::string_view rest = space == std::string_view::npos ? "out" : text.substr(space + 1);
  const size_t equals = rest.find('=');
  Parameter parameter = {.name = rest.substr(0, equals),
                         .kind = kind,
                         .takes_none = type.ends_with('?') || kind == Kind::Seed,
                         .is_written = type.find('!') != std::string_view::npos};
  if (equals != std::string_view::npos) {
    parameter.default_text = rest.substr(equals + 1);
    parameter.default_value.emplace(parameter.kind, parameter.default_text);
  }
  return parameter;
}

}  // namespace

Signature::Signature(std::string_view name, std::string_view schema) : name(name) {
  const size_t arrow = schema.find(" -> ");
  bool is_keyword_only = false;
  for (const std::string_view item : list_items(schema.substr(0, arrow))) {
    if (item == "*") {
      is_keyword_only = true;
    } else {
      parameters.push_back(parse_parameter(item));
      parameters.back().is_keyword_only = is_keyword_only;
    }
  }
  for (const std::string_view item : list_items(schema.substr(arrow + 4))) {
    const Parameter result = parse_parameter(item);
    results.push_back({result.name, result.takes_none});
  }
}

std::optional<size_t> Signature::find(std::string_view parameter) const {
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i].name == parameter) return i;
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    for (const auto& [one, other] : kSynonyms) {
      const std::string_view own = parameters[i].name;
      if ((own == one && parameter == other) || (own == other && parameter == one)) return i;
    }
  }
  return std::nullopt;
}

std::string prototype(const Signature& signature) {
  std::string text;
  bool has_star = false;
  for (const Parameter& parameter : signature.parameters) {
    if (!text.empty()) text += ", ";
    if (parameter.is_keyword_only && !std::exchange(has_star, true)) text += "*, ";
    text += parameter.name;
    if (!parameter.default_text.empty()) text.append("=").append(parameter.default_text);
  }
  return fmt::format("{}({})", signature.name, text);
}

}  // namespace tiledag::detail
