#include <tiledag/python/torch_arrays.h>

#include <algorithm>

#include <tiledag/dag/fail.h>

namespace tiledag::python {
namespace {

/// Its references are never dropped.
struct Torch {
  const DLPackExchangeAPI* api = nullptr;
  nb::handle is_neg;
  nb::handle requires_grad;
  nb::handle is_grad_enabled;
  nb::handle increment_version;
  nb::handle forward_mode_globals;
  nb::handle level_name;
};
Torch torch;

bool is_true(PyObject* result) { return checked(result).ptr() == Py_True; }

}  // namespace

void load_torch() {
  if (torch.api != nullptr) return;
  const nb::object module = nb::module_::import_("torch");
  const nb::object type = module.attr("Tensor");
  const auto kept = [](nb::object object) { return object.release(); };
  torch.is_neg = kept(type.attr("is_neg"));
  torch.requires_grad = kept(type.attr("requires_grad"));
  torch.is_grad_enabled = kept(module.attr("is_grad_enabled"));
  torch.increment_version = kept(module.attr("_C").attr("_increment_version"));
  torch.forward_mode_globals = kept(module.attr("autograd").attr("forward_ad").attr("__dict__"));
  torch.level_name = PyUnicode_InternFromString("_current_level");

  const nb::object capsule = type.attr("__dlpack_c_exchange_api__");
  const auto* header = static_cast<const DLPackExchangeAPIHeader*>(
      PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  if (header == nullptr) throw nb::python_error();
  while (header != nullptr && header->version.major != DLPACK_MAJOR_VERSION) {
    header = header->prev_api;
  }
  const auto* const api = reinterpret_cast<const DLPackExchangeAPI*>(header);
  if (api == nullptr || api->dltensor_from_py_object_no_sync == nullptr) {
    detail::fail("this PyTorch does not offer version {} of DLPack", DLPACK_MAJOR_VERSION);
  }
  torch.api = api;
}

bool describe_torch(PyObject* tensor, DLTensor& described) {
  if (torch.api->dltensor_from_py_object_no_sync(tensor, &described) != 0) {
    PyErr_Clear();
    return false;
  }
  // Autograd has tensors of zeros that own no memory.
  const auto* const end = described.shape + described.ndim;
  if (described.data == nullptr && std::find<const int64_t*>(described.shape, end, 0) == end) {
    return false;
  }
  return !is_true(PyObject_Vectorcall(torch.is_neg.ptr(), &tensor, 1, nullptr));
}

nb::object to_torch(const Tensor& tensor) {
  void* result = nullptr;
  if (torch.api->managed_tensor_to_py_object_no_sync(tensor.to_dlpack(), &result) != 0) {
    throw nb::python_error();
  }
  return nb::steal(static_cast<PyObject*>(result));
}

nb::object empty_torch(const TensorSpec& spec) {
  return package_function("_torch", "empty")(name_of(spec.dtype).data(), as_tuple(spec.shape),
                                             as_tuple(spec.strides),
                                             to_string(spec.device).c_str());
}

void* current_torch_stream(Device device) {
  void* stream = nullptr;
  if (torch.api->current_work_stream(kDLCUDA, device.index(), &stream) != 0) {
    throw nb::python_error();
  }
  return stream;
}

bool requires_grad(PyObject* tensor) {
  PyObject* const descriptor = torch.requires_grad.ptr();
  return is_true(Py_TYPE(descriptor)->tp_descr_get(descriptor, tensor, nullptr));
}

bool is_grad_enabled() { return is_true(PyObject_CallNoArgs(torch.is_grad_enabled.ptr())); }

bool may_have_tangents() {
  PyObject* const level = PyDict_GetItem(torch.forward_mode_globals.ptr(), torch.level_name.ptr());
  return level != nullptr && PyLong_AsLong(level) >= 0;
}

void increment_versions(nb::handle tensors) { torch.increment_version(tensors); }

}  // namespace tiledag::python
