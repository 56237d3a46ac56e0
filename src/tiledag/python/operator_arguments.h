#pragma once

// Python's arguments as those of a library operator.

#include <array>
#include <optional>

#include <tiledag/ops/framework/operator.h>
#include <tiledag/python/arguments.h>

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
  /// Its place among all that was given, if it was.
  size_t position(size_t parameter) const { return positions_[parameter]; }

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
  uint8_t positions_[detail::kMaxParameters] = {};
  // What the arguments borrow.
  StackVector<Dims, detail::kMaxParameters> lists_;
  StackVector<std::array<detail::Argument, 2>, detail::kMaxParameters> pairs_;
  StackVector<Value, 2 * detail::kMaxParameters> values_;
};

/// Whether each call needs binding: to check shapes or values, or to draw a seed.
bool always_binds(const detail::Operator& op);

/// Binds and runs. Gives null, having done nothing, for arguments that the package's Python code
/// must first convert, or refuse. Where later calls of the same pattern need no binding, it fills
/// in `shortcut`, which must be null if the operator always binds.
nb::object call_operator(const detail::Operator& op, PyObject* const* given, size_t positional,
                         PyObject* keywords, std::optional<Shortcut>* shortcut = nullptr);

}  // namespace tiledag::python
