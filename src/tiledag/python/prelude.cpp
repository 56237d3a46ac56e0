#include <tiledag/python/prelude.h>

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <optional>

#include <tiledag/base/error.h>
#include <tiledag/runtime/tensor/overlap.h>

namespace tiledag::python {
namespace {

constexpr size_t kMostOperandsOfCall = 16;

bool is_as_pinned(PyObject* value, PyObject* pinned) {
  if (is_same_constant(pinned, value)) return true;
  if (Py_TYPE(value) != Py_TYPE(pinned) || PyFloat_Check(value) || is_sequence(value)) return false;
  const int is_equal = PyObject_RichCompareBool(pinned, value, Py_EQ);
  if (is_equal < 0) throw nb::python_error();
  return is_equal == 1;
}

/// Gives its traits, if a kernel can take it.
std::optional<uint16_t> append_operand(Arguments& call, PyObject* object) {
  const Kind kind = kind_of(object);
  if (is_array(kind)) {
    if (!call.arrays.try_add(object, kind)) return std::nullopt;
    return traits_of(call.arrays.tensors[call.arrays.size() - 1]);
  }
  if (call.numbers.is_full() || !(is_number(kind) || PyBool_Check(object))) return std::nullopt;
  try {
    return traits_of(call.numbers.append([&] { return scalar_of(nb::handle(object)); }));
  } catch (const Error&) {
    return std::nullopt;  // an integer of more than 64 bits
  }
}

bool is_contiguous(const Tensor& tensor) {
  if (tensor.size() == 0) return true;
  int64_t stride = 1;
  for (size_t axis = tensor.shape().size(); axis-- > 0;) {
    if (tensor.shape()[axis] != 1 && tensor.strides()[axis] != stride) return false;
    stride *= tensor.shape()[axis];
  }
  return true;
}

Shared shared_by(const Tensor& a, const Tensor& b) {
  if (a.device() != b.device() || a.size() == 0 || b.size() == 0) return Shared::nothing;
  if (detail::find_overlap(a, b) == detail::Overlap::none) return Shared::nothing;
  return a.dtype() == b.dtype() && detail::is_same_view(a, b) ? Shared::all : Shared::some;
}

}  // namespace

size_t Prelude::add(Entry entry) {
  entries_.push_back(std::move(entry));
  return entries_.size() - 1;
}

PyObject* Prelude::keep(nb::handle object) { return kept_.emplace_back(nb::borrow(object)).ptr(); }

size_t Prelude::add_argument(Source source, size_t index) { return add({source, index}); }

size_t Prelude::add_object(Source source, nb::handle object) {
  return add({.source = source, .object = source == Source::kept ? keep(object) : object.ptr()});
}

size_t Prelude::add_call(nb::handle function, std::vector<size_t> operands,
                         const nb::tuple& keywords, nb::handle example) {
  if (operands.size() > kMostOperandsOfCall || keywords.size() > operands.size() ||
      std::ranges::any_of(operands, [&](size_t place) { return place >= entries_.size(); })) {
    throw nb::index_error("an entry has too many operands, or one that is not there");
  }
  return add({.source = Source::call,
              .object = keep(function),
              .operands = std::move(operands),
              .keywords = keywords.empty() ? nullptr : keep(keywords),
              .type = keep(example.type())});
}

void Prelude::pin(size_t place, nb::handle value) { entries_.at(place).pinned = keep(value); }

bool Prelude::add_operand(size_t place, nb::handle example) {
  Arguments scratch;
  const std::optional<uint16_t> traits = append_operand(scratch, example.ptr());
  if (traits && place < entries_.size()) operands_.push_back({place, *traits});
  return traits.has_value();
}

// Null if it raises. The function is then traced again, and meets that exception itself.
nb::object Prelude::result_of(const Entry& entry, const Values& values) {
  PyObject* operands[kMostOperandsOfCall];
  for (size_t i = 0; i < entry.operands.size(); ++i) operands[i] = values[entry.operands[i]].ptr();
  const size_t named = entry.keywords != nullptr ? PyTuple_GET_SIZE(entry.keywords) : 0;
  nb::object result = nb::steal(call_or_sleep(PyObject_Vectorcall, entry.object, +operands,
                                              entry.operands.size() - named, entry.keywords));
  if (result) return result.type().ptr() == entry.type ? result : nb::object();
  if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw nb::python_error();
  PyErr_Clear();
  return {};
}

nb::object Prelude::given_to(const Entry& entry, const Arguments& call) const {
  const auto array = [&]() -> const Tensor& {
    return call.arrays.tensors[skipped_arrays_ + entry.index];
  };
  switch (entry.source) {
    case Source::number: return nb::borrow(call.number_objects[entry.index]);
    case Source::constant: return nb::borrow(call.constants[entry.index]);
    case Source::shape: return as_tuple(array().shape());
    case Source::is_contiguous: return nb::bool_(is_contiguous(array()));
    default: return nb::borrow(entry.object);
  }
}

bool Prelude::run(Arguments& call, Values& values) const {
  // What is watched is held before any call can let another thread drop it.
  values.clear();
  values.reserve(entries_.size());
  for (const Entry& entry : entries_) values.push_back(given_to(entry, call));
  for (size_t i = 0; i < entries_.size(); ++i) {
    const Entry& entry = entries_[i];
    if (entry.source == Source::call) values[i] = result_of(entry, values);
    if (!values[i] || (entry.pinned != nullptr && !is_as_pinned(values[i].ptr(), entry.pinned))) {
      return false;
    }
  }
  return std::ranges::all_of(operands_, [&](const Operand& operand) {
    return append_operand(call, values[operand.place].ptr()) == operand.traits;
  });
}

int Prelude::traverse(visitproc visit, void* arg) const {
  for (const nb::object& object : kept_) Py_VISIT(object.ptr());
  return 0;
}

Sharing sharing_of(const std::vector<int>& writes, const Operands& inputs,
                   const Prelude::Values& values) {
  Sharing sharing;
  const auto compare = [&](const Tensor& array, uint64_t number) {
    for (const int written : writes) {
      if (written < 0 || std::cmp_equal(written, number)) continue;
      const Shared shared = shared_by(inputs.tensors[written], array);
      if (shared == Shared::nothing) continue;
      sharing.push_back(number << 16 | written << 8 | static_cast<uint64_t>(shared));
    }
  };
  for (size_t i = 0; i < inputs.size(); ++i) compare(inputs.tensors[i], i);
  for (size_t i = 0; i < values.size(); ++i) {
    Operands one;
    PyObject* const value = values[i].ptr();
    if (one.try_add(value, kind_of(value))) compare(one.tensors[0], inputs.size() + i);
  }
  return sharing;
}

void bind_prelude(nb::module_& module) {
  using namespace nb::literals;
  using Source = Prelude::Source;
  nb::class_<Prelude>(module, "Prelude")
      .def(nb::init<>())
      .def("number", [](Prelude& self, size_t i) { return self.add_argument(Source::number, i); })
      .def("constant",
           [](Prelude& self, size_t i) { return self.add_argument(Source::constant, i); })
      .def("shape", [](Prelude& self, size_t i) { return self.add_argument(Source::shape, i); })
      .def("is_contiguous",
           [](Prelude& self, size_t i) { return self.add_argument(Source::is_contiguous, i); })
      .def("skip_arrays", &Prelude::skip_arrays)
      .def("watched", [](Prelude& self,
                         nb::handle object) { return self.add_object(Source::watched, object); })
      .def(
          "kept",
          [](Prelude& self, nb::handle object) { return self.add_object(Source::kept, object); },
          "object"_a.none())
      .def("call", &Prelude::add_call, "function"_a, "operands"_a, "keywords"_a, "example"_a.none())
      .def("pin", &Prelude::pin, "place"_a, "value"_a.none())
      .def("add_operand", &Prelude::add_operand);
  module.def("is_contiguous", [](nb::handle array) -> nb::object {
    Operands one;
    if (!one.try_add(array.ptr(), kind_of(array.ptr()))) return nb::none();
    return nb::bool_(is_contiguous(one.tensors[0]));
  });
  module.def("shared_by", [](nb::handle a, nb::handle b) {
    Operands both;
    const bool are_read =
        both.try_add(a.ptr(), kind_of(a.ptr())) && both.try_add(b.ptr(), kind_of(b.ptr()));
    return static_cast<int>(are_read ? shared_by(both.tensors[0], both.tensors[1])
                                     : Shared::nothing);
  });
}

}  // namespace tiledag::python
