#pragma once

// Python's arguments as those of a library operator.

#include <tiledag/ops/operator.h>
#include <tiledag/python/operands.h>

namespace tiledag::python {

/// Borrows the arguments.
class OperatorArguments {
 public:
  /// In a fused function, `to_value` turns a traced value or an array into a Value.
  explicit OperatorArguments(const detail::Signature& signature, nb::handle to_value = {})
      : signature_(signature), to_value_(to_value) {}

  /// Says whether the arrays can be read where they are. Throws Error for any other fault.
  bool read(PyObject* const* given, size_t positional, PyObject* keywords);
  /// What was given for a parameter; null if nothing was.
  PyObject* object(size_t parameter) const { return objects_[parameter]; }

  StackVector<detail::Argument, detail::kMaxParameters> arguments;
  /// In the order of the parameters.
  Operands arrays;
  PyObject* out = nullptr;

 private:
  void place(PyObject* const* given, size_t positional, PyObject* keywords);
  std::optional<detail::Argument> converted(const detail::Parameter& parameter, PyObject* object);
  detail::Argument converted_constant(const detail::Parameter& parameter, PyObject* object);

  const detail::Signature& signature_;
  nb::handle to_value_;
  PyObject* objects_[detail::kMaxParameters] = {};
  // What the arguments borrow.
  StackVector<Dims, detail::kMaxParameters> lists_;
  StackVector<std::array<detail::Argument, 2>, detail::kMaxParameters> pairs_;
  StackVector<Value, 2 * detail::kMaxParameters> values_;
};

/// The warm call of an operator. Gives null, having done nothing, for arrays that the package's
/// Python code must first convert.
nb::object call_operator(const detail::Operator& op, PyObject* const* given, size_t positional,
                         PyObject* keywords);

}  // namespace tiledag::python
