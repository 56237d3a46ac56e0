#pragma once

// A call of a library operator that is written as text.

#include <optional>
#include <string_view>
#include <vector>

#include <tiledag/ops/framework/operator.h>

namespace tiledag::detail {

/// The arguments that are no tensors, by name.
class OperatorSettings {
 public:
  explicit OperatorSettings(const Operator& op)
      : op_(&op), settings_(op.signature().parameters.size()) {}

  const Operator& op() const { return *op_; }
  /// `name` is a parameter's, or a number's place among those that are never tensors.
  void set(std::string_view name, std::string_view text);

  /// The inputs, which are Tensors or TensorSpecs, go in order to the parameters that take a tensor
  /// and were not set. The arguments borrow from them, and from this object.
  template <class Inputs>
  std::vector<Argument> arguments(const Inputs& inputs) const {
    return with_inputs(std::vector<Argument>(inputs.begin(), inputs.end()));
  }

 private:
  std::vector<Argument> with_inputs(const std::vector<Argument>& inputs) const;

  const Operator* op_;
  std::vector<std::optional<Literal>> settings_;
};

/// A call that an operator takes, made from its definition's `example`.
struct Example {
  OperatorSettings settings;
  std::vector<TensorSpec> inputs = {};
  /// Otherwise, its inputs may have any shapes that broadcast.
  bool has_own_shapes = false;

  std::vector<Argument> arguments() const { return settings.arguments(inputs); }
};
/// A tensor has `dtype` and `shape`, unless its kind or the example says otherwise.
Example example_of(const Operator& op, DType dtype, const Dims& shape);

}  // namespace tiledag::detail
