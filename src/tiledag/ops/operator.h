#pragma once

// A library operator at run time. The C++ functions, the command line and Python all call this.

#include <span>
#include <string_view>
#include <vector>

#include <tiledag/dag/graph.h>
#include <tiledag/dag/value.h>
#include <tiledag/runtime/kernel.h>

namespace tiledag::detail {

/// Attribute i is the DAG's Var i. Where that Var is an integer, the value must be in its range,
/// and is truncated.
struct Attribute {
  std::string_view name;
  Scalar default_value;
};

struct Signature {
  std::string_view name;
  std::string_view summary;
  std::span<const std::string_view> inputs;
  std::span<const std::string_view> outputs;
  std::span<const Attribute> attributes;
  std::span<const DType> dtypes;  ///< the inputs share one of these
};

/// Every call gives all the attributes.
class Operator {
 public:
  /// Gives the graph for one of the signature's dtypes, without a lock once it is made.
  using GraphForDType = const Graph& (*)(DType);

  Operator(const Signature& signature, GraphForDType graph_for);

  const Signature& signature() const { return signature_; }
  /// Its Vars are what convert_attributes gives.
  const Kernel& kernel() const { return kernel_; }
  /// Turns attributes, in place, into the Vars for inputs of this dtype, or throws Error.
  void convert_attributes(DType dtype, std::span<Scalar> attributes) const;

  std::vector<Tensor> call(List<Tensor> inputs, std::span<Scalar> attributes,
                           const CallOptions& options) const;
  void call_into(List<Tensor> outputs, List<Tensor> inputs, std::span<Scalar> attributes,
                 const CallOptions& options) const;
  /// Joins the graph that is being built. An attribute that is known only at run time cannot be
  /// checked, and saturates.
  std::vector<Value> trace(List<Value> inputs, List<Value> attributes) const;

 private:
  Signature signature_;
  GraphForDType graph_for_;
  Kernel kernel_;
};

/// Null if the library has none of that name.
const Operator* find_operator(std::string_view name);

}  // namespace tiledag::detail
