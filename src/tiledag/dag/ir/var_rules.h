#pragma once

// Conditions on the numbers of a call.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include <tiledag/dag/formulas/value.h>
#include <tiledag/dag/ir/flat_graph.h>

namespace tiledag::detail {

/// What a named number must be. For a rule that depends on dtypes, the formula calls
/// require_number.
struct NumberRule {
  std::string_view parameter;
  NumberSet holds;
  std::string_view words;  ///< completes "must be"
};

inline NumberRule positive_and_finite(std::string_view parameter) {
  using Limits = std::numeric_limits<double>;
  return {parameter, {Limits::denorm_min(), Limits::max()}, "positive and finite"};
}
inline NumberRule not_negative(std::string_view parameter) {
  return {parameter, {.least = 0}, "0 or more"};
}

/// Holds a number to a rule: now if it is written in the source, and at each call if it is a Var,
/// a tensor of rank 0, or computed from those. A tensor with axes is no number, and is left
/// alone. `text` is like "tau must be positive".
void require_number(const Value& number, NumberSet holds, std::string text);

/// As require_number, for a parameter that is a number by nature, such as a learning rate. If a
/// tensor with axes is given for it, each element is held to the rule.
void require_each(const Value& numbers, NumberSet holds, std::string text);

/// The graph that checks another's ValueRules, from the same inputs and Vars. Its outputs are two
/// i64 of rank 0: the place of the first rule that is broken, or -1, and the bits of a value that
/// breaks it.
FlatGraph rule_check_graph(const FlatGraph& graph);

/// For whoever makes up a call's data: a value that the rules on an input allow, if it has any.
std::optional<Scalar> allowed_value(const FlatGraph& graph, size_t input);

/// Makes the Error for those two outputs. It holds nothing of the graph's nodes.
class BrokenRules {
 public:
  explicit BrokenRules(const FlatGraph& graph);
  [[noreturn]] void refuse(int64_t place, int64_t bits) const;
  /// Equal for those that give the same messages.
  std::string key() const;

 private:
  struct Message {
    std::string start;
    DType dtype;
  };
  std::vector<Message> messages_;
};

/// A value as its Var holds it. Throws Error for one that an integer Var cannot hold.
uint64_t var_bits(const FlatGraph& graph, const GraphVar& var, Scalar value);

void check_rules_of(const FlatGraph& graph, const GraphVar& var, Scalar value);

/// Throws Error if a Var breaks one of its rules.
inline void check_var_rules(const FlatGraph& graph, std::span<const Scalar> values) {
  for (size_t i = 0; i < values.size(); ++i) {
    if (!graph.vars[i].rules.empty()) check_rules_of(graph, graph.vars[i], values[i]);
  }
}

}  // namespace tiledag::detail
