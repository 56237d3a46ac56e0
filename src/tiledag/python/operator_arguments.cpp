#include <tiledag/python/operator_arguments.h>

#include <algorithm>
#include <numeric>

#include <tiledag/base/fail.h>
#include <tiledag/dag/numbers/element.h>

namespace tiledag::python {
namespace {

using detail::Argument;
using ParameterKind = detail::Kind;

std::string_view text_of(PyObject* string) {
  Py_ssize_t size = 0;
  const char* const text = PyUnicode_AsUTF8AndSize(string, &size);
  if (text == nullptr) throw nb::python_error();
  return {text, static_cast<size_t>(size)};
}

/// For a dtype of NumPy or of another framework. There are few of them, and they last.
DType dtype_of_object(PyObject* object) {
  static std::array<std::pair<PyObject*, DType>, 32> known;
  static size_t seen = 0;
  for (const auto& [other, dtype] : known) {
    if (other == object) return dtype;
  }
  const nb::str name(package_function("_base._dtypes", "DType")(nb::handle(object)).attr("name"));
  const DType dtype = detail::find_dtype(text_of(name.ptr())).value();
  Py_XDECREF(std::exchange(known[seen++ % known.size()], {Py_NewRef(object), dtype}).first);
  return dtype;
}

}  // namespace

void OperatorArguments::place(PyObject* const* given, size_t positional, PyObject* keywords) {
  const std::vector<detail::Parameter>& parameters = signature_.parameters;
  if (positional > parameters.size() ||
      (positional > 0 && parameters[positional - 1].is_keyword_only)) {
    detail::fail("{}: {} positional arguments are too many for {}", signature_.name, positional,
                 prototype(signature_));
  }
  std::copy_n(given, positional, objects_);
  std::iota(positions_, positions_ + positional, 0);
  for (Py_ssize_t i = 0; keywords != nullptr && i < PyTuple_GET_SIZE(keywords); ++i) {
    const std::string_view name = text_of(PyTuple_GET_ITEM(keywords, i));
    PyObject* const object = given[positional + i];
    if (name == "out") {
      if (object != Py_None) out = object;
      continue;
    }
    const std::optional<size_t> parameter = signature_.find(name);
    if (!parameter) {
      detail::fail("{}: '{}' is no parameter of {}", signature_.name, name, prototype(signature_));
    }
    if (objects_[*parameter] != nullptr) {
      detail::fail("{}: {} was given twice", signature_.name, parameters[*parameter].name);
    }
    objects_[*parameter] = object;
    positions_[*parameter] = static_cast<uint8_t>(positional + i);
  }
}

bool OperatorArguments::read(PyObject* const* given, size_t positional, PyObject* keywords) {
  place(given, positional, keywords);
  for (size_t i = 0; i < signature_.parameters.size(); ++i) {
    const std::optional<Argument> argument =
        objects_[i] == nullptr ? Argument() : converted(signature_.parameters[i], objects_[i]);
    if (!argument) return false;
    arguments.push_back(*argument);
  }
  return true;
}

std::optional<Argument> OperatorArguments::converted(const detail::Parameter& parameter,
                                                     PyObject* object) {
  const Kind kind = kind_of(object);
  if (is_number(kind)) return Argument(scalar_of(object, kind));
  if (kind == Kind::constant) {
    // Only the package can tell whether a list holds traced values.
    if (!to_value_ && is_sequence(object)) {
      for (const nb::handle item : nb::handle(object)) {
        if (kind_of(item.ptr()) == Kind::indirect) return std::nullopt;
      }
    }
    return converted_constant(parameter, object);
  }
  if (!to_value_) {
    if (!arrays.try_add(object, kind)) return std::nullopt;
    return Argument(arrays.tensors[arrays.size() - 1]);
  }
  if (selects_kernel(parameter.kind)) {
    return Argument(scalar_of(checked(PyNumber_Index(object))));
  }
  return Argument(values_.append([&] { return nb::cast<Value>(to_value_(nb::handle(object))); }));
}

Argument OperatorArguments::converted_constant(const detail::Parameter& parameter,
                                               PyObject* object) {
  if (object == Py_None) return Argument(std::nullopt);
  if (PyBool_Check(object)) return Argument(Scalar(object == Py_True));
  if (PyUnicode_Check(object)) return Argument(text_of(object));
  if (parameter.kind == ParameterKind::DType) return Argument(dtype_of_object(object));
  if (parameter.kind == ParameterKind::Ints && is_sequence(object)) {
    for (const nb::handle item : nb::handle(object)) {
      if (PyIndex_Check(item.ptr()) != 0) continue;
      detail::fail("{}: {} must hold integers, but holds a {}", signature_.name, parameter.name,
                   Py_TYPE(item.ptr())->tp_name);
    }
    return Argument(lists_.append([&] { return as_dims(object); }));
  }
  if (parameter.kind == ParameterKind::Pair && is_sequence(object) && Py_SIZE(object) == 2) {
    const detail::Parameter half = {.name = parameter.name, .kind = ParameterKind::Real};
    const auto item = [&](int i) {
      return converted(half, PySequence_Fast_GET_ITEM(object, i)).value_or(Argument(std::nullopt));
    };
    return Argument(pairs_.append([&] { return std::array{item(0), item(1)}; }));
  }
  detail::fail("{}: {} cannot be a {}{}", signature_.name, parameter.name, Py_TYPE(object)->tp_name,
               takes_tensor(parameter.kind) ? "; give an array" : "");
}

}  // namespace tiledag::python
