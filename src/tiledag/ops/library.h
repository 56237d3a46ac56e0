#pragma once

// A C++ function for each row of the library's table, such as `ops::relu(x)`.

#include <tiledag/ops/framework/function.h>

/// In namespace tiledag::detail, this begins the function that returns an operator's
/// OperatorDefinition. With no row in the table it does not compile, and a row that lacks it does
/// not link.
#define TILEDAG_OPERATOR(name) OperatorDefinition definitions::define_##name()

namespace tiledag::detail {

struct OperatorDefinition;

#define TILEDAG_ROW(name, schema)     \
  const Operator& name##_operator();  \
  namespace definitions {             \
  OperatorDefinition define_##name(); \
  }
#include <tiledag/ops/library/table.inc>
#undef TILEDAG_ROW

}  // namespace tiledag::detail

namespace tiledag::ops {

// NOLINTBEGIN(bugprone-macro-parentheses): the name is being declared
#define TILEDAG_ROW(name, schema) \
  inline constexpr detail::FunctionOf<detail::form_of(schema)> name{detail::name##_operator};
// NOLINTEND(bugprone-macro-parentheses)
#include <tiledag/ops/library/table.inc>
#undef TILEDAG_ROW

}  // namespace tiledag::ops
