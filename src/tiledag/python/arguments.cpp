#include <tiledag/python/arguments.h>

#include <algorithm>
#include <bit>

namespace tiledag::python {
namespace {

constexpr uint16_t kOutCode = 1;
constexpr uint16_t kConstantCode = 2;
constexpr uint16_t kNumberCode = 1 << 14;
constexpr uint16_t kArrayCode = 1 << 15;

bool is_out_keyword(PyObject* name) {
  return PyUnicode_GET_LENGTH(name) == 3 && PyUnicode_CompareWithASCIIString(name, "out") == 0;
}

/// Stricter than ==, for which 1, 1.0 and True are one, and so are 0.0 and -0.0.
bool is_same_constant(PyObject* a, PyObject* b) {
  if (a == b) return true;
  if (a == nullptr || b == nullptr || Py_TYPE(a) != Py_TYPE(b)) return false;
  if (is_sequence(a)) {
    if (Py_SIZE(a) != Py_SIZE(b)) return false;
    for (Py_ssize_t i = 0; i < Py_SIZE(a); ++i) {
      if (!is_same_constant(PySequence_Fast_GET_ITEM(a, i), PySequence_Fast_GET_ITEM(b, i))) {
        return false;
      }
    }
    return true;
  }
  if (PyUnicode_CheckExact(a)) return PyUnicode_Compare(a, b) == 0;
  if (PyFloat_Check(a)) {
    return std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(a)) ==
           std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(b));
  }
  return PyLong_CheckExact(a) && PyObject_RichCompareBool(a, b, Py_EQ) == 1;
}

}  // namespace

bool Arguments::read(PyObject* const* arguments, size_t positional, PyObject* names) {
  const size_t count = positional + (names != nullptr ? PyTuple_GET_SIZE(names) : 0);
  if (count > kMost) return false;
  if (count > positional) keywords = names;
  for (size_t i = 0; i < count; ++i) {
    PyObject* const argument = arguments[i];
    uint16_t code = kConstantCode;
    if (i >= positional && is_out_keyword(PyTuple_GET_ITEM(names, i - positional))) {
      if (argument != Py_None) out = argument;
      code = kOutCode;
    } else if (const Kind kind = kind_of(argument); is_array(kind)) {
      if (!arrays.try_add(argument, kind)) return false;
      const Tensor& tensor = arrays.tensors[arrays.size() - 1];
      code = kArrayCode | static_cast<int>(tensor.dtype()) << 8 | tensor.shape().size();
    } else if (is_number(kind) && !numbers.is_full()) {
      const Scalar number = numbers.append([&] { return scalar_of(argument, kind); });
      code = kNumberCode | static_cast<int>(number.dtype());
    } else if (kind == Kind::constant) {
      constants.push_back(argument);
    } else {
      return false;
    }
    codes.push_back(code);
    hash = std::rotl(hash, 13) + code;
  }
  return true;
}

CallPattern::CallPattern(const Arguments& call, const std::vector<size_t>& pinned)
    : hash_(call.hash),
      codes_(call.codes.begin(), call.codes.end()),
      keywords_(nb::borrow(call.keywords)) {
  // A list that is kept here is also guarded, so a change to it is seen.
  for (PyObject* constant : call.constants) constants_.push_back(nb::borrow(constant));
  for (const size_t index : pinned) {
    if (index >= call.numbers.size()) throw nb::index_error("the call has no such number");
    pinned_.emplace_back(index, call.numbers[index].bits());
  }
}

bool CallPattern::matches_in_full(const Arguments& call) const {
  if (!std::ranges::equal(codes_, call.codes)) return false;
  for (const auto& [index, bits] : pinned_) {
    if (call.numbers[index].bits() != bits) return false;
  }
  for (size_t i = 0; i < constants_.size(); ++i) {
    if (!is_same_constant(constants_[i].ptr(), call.constants[i])) return false;
  }
  return is_same_constant(keywords_.ptr(), call.keywords);
}

int CallPattern::traverse(visitproc visit, void* arg) const {
  for (const nb::object& constant : constants_) Py_VISIT(constant.ptr());
  return 0;
}

}  // namespace tiledag::python
