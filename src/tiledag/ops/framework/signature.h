#pragma once

// An operator's parameters and results, and the schema that spells them:
//
//   (Tensor input, Ints? dim=None, *, Real eps=1e-5) -> Tensor
//   (Tensor x, Bool soft=False) -> (Tensor y, Tensor? soft)
//   (Tensor! p, Tensor grad, Tensor!? buffer=None) -> ()
//
// Each parameter has a Kind. With ? it may be None, and with ! it is written in place. Those after
// * are keyword-only in Python. A result with ? is not always there.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <tiledag/ops/framework/literal.h>

namespace tiledag::detail {

struct Parameter {
  std::string_view name;
  Kind kind = Kind::Tensor;
  bool takes_none = false;
  bool is_written = false;
  bool is_keyword_only = false;
  /// As Python writes it. Empty if the parameter must be given.
  std::string_view default_text = {};
  std::optional<Literal> default_value = {};
};

struct Result {
  std::string_view name;
  bool is_optional = false;
};

struct Signature {
  /// The texts must outlive it.
  Signature(std::string_view name, std::string_view schema);

  /// By its name or a synonym: axis for dim, keepdims for keepdim, and the reverse.
  std::optional<size_t> find(std::string_view parameter) const;
  /// Then the results are the new values of the written parameters that are not None.
  bool is_in_place() const { return results.empty(); }

  std::string_view name;
  std::vector<Parameter> parameters;
  std::vector<Result> results;
};

/// Such as "leaky_relu(input, negative_slope=0.01)".
std::string prototype(const Signature& signature);

}  // namespace tiledag::detail
