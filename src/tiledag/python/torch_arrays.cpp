#include <tiledag/python/torch_arrays.h>

#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <cstring>

#include <tiledag/dag/fail.h>
#include <tiledag/runtime/dlpack_view.h>
#include <tiledag/runtime/tensor_access.h>

namespace tiledag::python {
namespace {

/// Its references are never dropped.
struct Torch {
  const DLPackExchangeAPI* api = nullptr;
  nb::handle is_neg;
  nb::handle requires_grad;
  nb::handle is_grad_enabled;
  nb::handle is_jit_tracing;
  nb::handle increment_version;
  nb::handle forward_mode_globals;
  nb::handle level_name;
  /// Where a TensorImpl has its dispatch keys, and the key of a lazy negation; 0 if not found.
  size_t keys_offset = 0;
  uint64_t negation_key = 0;
};
Torch torch;

bool is_true(PyObject* result) { return checked(result).ptr() == Py_True; }

uint64_t word_at(uintptr_t address) {
  uint64_t word = 0;
  std::memcpy(&word, reinterpret_cast<const void*>(address), sizeof word);
  return word;
}

uintptr_t implementation_of(PyObject* tensor) {
  return word_at(reinterpret_cast<uintptr_t>(tensor) + sizeof(PyObject));
}

// DLPack leaves out that a tensor is negated lazily, and is_neg() costs an eighth of a warm call,
// as it drops the GIL. So the bit is read where it lies. No layout is assumed: the place is found
// from two samples that PyTorch itself describes, and if they do not fit, is_neg() is called.
void find_negation_key() {
  const nb::object samples = package_function("_torch", "negation_samples")();
  if (samples.is_none()) return;
  uintptr_t addresses[2];
  uint64_t keys[2];
  for (int i = 0; i < 2; ++i) {
    const nb::object sample = samples[i];
    addresses[i] = nb::cast<uintptr_t>(sample[1]);
    keys[i] = nb::cast<uint64_t>(sample[2]);
    if (implementation_of(nb::object(sample[0]).ptr()) != addresses[i]) return;
  }
  constexpr size_t kBytesSearched = 176;  // a TensorImpl of PyTorch 2.13 has that many
  for (size_t offset = 8; offset < kBytesSearched; offset += 8) {
    if (word_at(addresses[0] + offset) != keys[0] || word_at(addresses[1] + offset) != keys[1])
      continue;
    torch.keys_offset = offset;
    torch.negation_key = keys[0] ^ keys[1];
    return;
  }
}

bool is_negated(PyObject* tensor) {
  if (torch.negation_key == 0) {
    return is_true(PyObject_Vectorcall(torch.is_neg.ptr(), &tensor, 1, nullptr));
  }
  return (word_at(implementation_of(tensor) + torch.keys_offset) & torch.negation_key) != 0;
}

}  // namespace

void load_torch() {
  if (torch.api != nullptr) return;
  const nb::object module = nb::module_::import_("torch");
  const nb::object type = module.attr("Tensor");
  const auto kept = [](nb::object object) { return object.release(); };
  torch.is_neg = kept(type.attr("is_neg"));
  torch.requires_grad = kept(type.attr("requires_grad"));
  torch.is_grad_enabled = kept(module.attr("is_grad_enabled"));
  torch.is_jit_tracing = kept(module.attr("_C").attr("_is_tracing"));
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
  find_negation_key();
}

bool describe_torch(PyObject* tensor, DLTensor& described, bool takes_unaligned) {
  if (torch.api->dltensor_from_py_object_no_sync(tensor, &described) != 0) {
    PyErr_Clear();
    return false;
  }
  // Autograd has tensors of zeros that own no memory.
  const auto* const end = described.shape + described.ndim;
  if (described.data == nullptr && std::find<const int64_t*>(described.shape, end, 0) == end) {
    return false;
  }
  const bool is_free = takes_unaligned && described.device.device_type == kDLCPU;
  const uintptr_t alignment = is_free ? 1 : std::max(described.dtype.bits / 8, 1);
  return (reinterpret_cast<uintptr_t>(described.data) & (alignment - 1)) == 0 &&
         !is_negated(tensor);
}

Tensor view_of_torch(const DLTensor& described) {
  if (described.strides == nullptr || described.byte_offset != 0) {
    return detail::view_of_dlpack(described, false);
  }
  return detail::TensorAccess::trusted_view(
      described.data, detail::dtype_from_dlpack(described.dtype), described.ndim, described.shape,
      described.strides, detail::device_from_dlpack(described.device), false);
}

nb::object to_torch(const Tensor& tensor) {
  void* result = nullptr;
  if (torch.api->managed_tensor_to_py_object_no_sync(tensor.to_dlpack(), &result) != 0) {
    throw nb::python_error();
  }
  return nb::steal(static_cast<PyObject*>(result));
}

nb::object empty_torch(const TensorSpec& spec) {
  return package_function("_torch", "empty")(name_of(spec.dtype), as_tuple(spec.shape),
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
  PyObject* const level =
      PyDict_GetItemWithError(torch.forward_mode_globals.ptr(), torch.level_name.ptr());
  return level != nullptr && PyLong_AsLong(level) >= 0;
}

bool is_jit_tracing() { return is_true(PyObject_CallNoArgs(torch.is_jit_tracing.ptr())); }

uint64_t torch_seed() { return nb::cast<uint64_t>(package_function("_torch", "fresh_seed")()); }

void increment_versions(nb::handle tensors) {
  checked(PyObject_CallOneArg(torch.increment_version.ptr(), tensors.ptr()));
}

}  // namespace tiledag::python
