#include <tiledag/python/operands.h>

#include <tiledag/base/fail.h>
#include <tiledag/python/numpy_arrays.h>
#include <tiledag/python/torch_arrays.h>
#include <tiledag/runtime/tensor/tensor_access.h>

namespace tiledag::python {

bool Operands::try_add(PyObject* array, Kind kind) {
  if (tensors.is_full()) return false;
  if (kind == Kind::numpy) {
    const std::optional<DType> dtype = readable_numpy_dtype(array);
    if (!dtype) return false;
    tensors.append([&] { return view_of_numpy(array, *dtype); });
  } else if (kind == Kind::torch) {
    DLTensor described;
    if (!describe_torch(array, described, takes_unaligned)) return false;
    try {
      tensors.append([&] { return view_of_torch(described); });
    } catch (const Error&) {
      return false;  // the package says why, in PyTorch's terms
    }
    has_torch_ = true;
  } else if (kind == Kind::tensor && nb::inst_ready(array)) {
    const PythonTensor& own = *nb::inst_ptr<PythonTensor>(array);
    tensors.push_back(own.tensor);
    has_torch_ = has_torch_ || own.torch_source.is_valid();
  } else {
    return false;
  }
  sources.push_back({array, kind});
  return true;
}

void Operands::add(nb::handle array) {
  if (tensors.is_full()) {
    detail::fail("a kernel takes at most {} tensor operands", detail::kMaxOperands);
  }
  if (!try_add(array.ptr(), kind_of(array.ptr()))) {
    detail::fail("a {} cannot be an operand as it is", Py_TYPE(array.ptr())->tp_name);
  }
}

void* Operands::stream_of(size_t i) const {
  if (sources[i].kind == Kind::tensor) return nb::inst_ptr<PythonTensor>(sources[i].object)->stream;
  return current_torch_stream(tensors[i].device());
}

PyObject* Operands::torch_tensor(size_t i) const {
  const auto [object, kind] = sources[i];
  if (kind == Kind::tensor) return nb::inst_ptr<PythonTensor>(object)->torch_source.ptr();
  return kind == Kind::torch ? object : nullptr;
}

nb::tuple Operands::objects() const {
  nb::list all;
  for (const Source& source : sources) all.append(nb::handle(source.object));
  return nb::tuple(all);
}

Tensor outlived_by(const Tensor& tensor, const nb::object& stream_owner) {
  if (!stream_owner || stream_owner.is_none()) return tensor;
  using Owners = std::pair<std::shared_ptr<void>, std::shared_ptr<void>>;  // the second goes first
  return detail::TensorAccess::with_owner(
      tensor,
      std::make_shared<Owners>(keep_alive(stream_owner), detail::TensorAccess::owner(tensor)));
}

SpecList specs_of_arrays(nb::handle arrays) {
  const nb::tuple held(arrays);
  Operands inputs;
  for (const nb::handle array : held) inputs.add(array);
  return inputs.tensors;
}

}  // namespace tiledag::python
