#include <tiledag/ops/framework/settings.h>

#include <algorithm>
#include <map>
#include <string>

#include <tiledag/base/fail.h>

namespace tiledag::detail {

void OperatorSettings::set(std::string_view name, std::string_view text) {
  const std::vector<Parameter>& parameters = op_->signature().parameters;
  std::optional<size_t> place = op_->signature().find(name);
  std::string known;
  for (size_t i = 0, number = 0; i < parameters.size(); ++i) {
    const Kind kind = parameters[i].kind;
    if (takes_tensor(kind) && kind != Kind::Operand) continue;
    known.append(known.empty() ? "" : ", ").append(parameters[i].name);
    if (takes_tensor(kind) || !takes_number(kind)) continue;
    if (name == std::to_string(number)) place = i;
    known += fmt::format(" (or {})", number++);
  }
  if (!place) {
    fail("there is no '{}' to set; it takes {}", name, known.empty() ? "no settings" : known);
  }
  settings_[*place].emplace(parameters[*place].kind, text);
}

std::vector<Argument> OperatorSettings::with_inputs(const std::vector<Argument>& inputs) const {
  const Signature& signature = op_->signature();
  std::vector<Argument> arguments(settings_.size());
  std::vector<std::string_view> open;
  size_t needed = 0;
  for (size_t i = 0; i < settings_.size(); ++i) {
    const Parameter& parameter = signature.parameters[i];
    if (settings_[i]) {
      arguments[i] = settings_[i]->argument();
    } else if (takes_tensor(parameter.kind)) {
      if (open.size() < inputs.size()) arguments[i] = inputs[open.size()];
      open.push_back(parameter.name);
      if (!parameter.default_value) needed = open.size();
    }
  }
  if (inputs.size() < needed || inputs.size() > open.size()) {
    fail("{}: takes {}{} input{} ({}), but was given {}", signature.name,
         needed == open.size() ? "" : fmt::format("{} to ", needed), open.size(),
         open.size() == 1 ? "" : "s", comma_list(open), inputs.size());
  }
  return arguments;
}

Example example_of(const Operator& op, DType dtype, const Dims& shape) {
  std::map<std::string_view, std::string_view> given;
  for (std::string_view rest = op.definition().example; !rest.empty();) {
    const std::string_view item = rest.substr(0, rest.find(' '));
    given[item.substr(0, item.find('='))] = item.substr(item.find('=') + 1);
    rest.remove_prefix(std::min(rest.size(), item.size() + 1));
  }

  Example example = {OperatorSettings(op)};
  for (const Parameter& parameter : op.signature().parameters) {
    const auto found = given.find(parameter.name);
    const bool is_given = found != given.end();
    if (!takes_tensor(parameter.kind)) {
      if (is_given) example.settings.set(parameter.name, found->second);
      continue;
    }
    if (!is_given && parameter.default_value) {
      example.settings.set(parameter.name, parameter.default_text);
      continue;
    }
    DType own_dtype = parameter.kind == Kind::Mask      ? DType::boolean
                      : parameter.kind == Kind::Indices ? DType::i32
                                                        : dtype;
    std::string_view extents = is_given ? found->second : "*";
    if (const size_t colon = extents.find(':'); colon != std::string_view::npos) {
      own_dtype = parse_dtype(extents.substr(0, colon));
      extents.remove_prefix(colon + 1);
    }
    example.has_own_shapes |= extents != "*";
    example.inputs.emplace_back(own_dtype, extents == "*" ? shape : parse_integers(extents, 'x'));
  }
  return example;
}

}  // namespace tiledag::detail
