// tiledag.Tensor, and DLPack's Python protocol in both directions.

#include <dlpack/dlpack.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <charconv>

#include <tiledag/base/fail.h>
#include <tiledag/dag/numbers/element.h>
#include <tiledag/dag/shapes/layout.h>
#include <tiledag/python/numpy_arrays.h>
#include <tiledag/python/operands.h>
#include <tiledag/runtime/cuda/cuda_streams.h>
#include <tiledag/runtime/tensor/dlpack.h>
#include <tiledag/runtime/tensor/tensor_access.h>

namespace tiledag::python {
namespace {

using detail::fail;
using detail::TensorAccess;
using namespace nb::literals;

constexpr const char* kVersionedCapsule = "dltensor_versioned";
constexpr const char* kOldCapsule = "dltensor";

/// DLPack numbers the legacy default stream 1, where the driver also takes 0.
void* stream_numbered(intptr_t number) {
  return number == 1 ? nullptr : reinterpret_cast<void*>(number);
}

Device device_named(nb::handle device) {
  const std::string name = nb::str(device).c_str();
  if (name == "cpu") return Device::cpu();
  if (name == "cuda") return Device::cuda();
  if (name.starts_with("cuda:")) {
    int index = 0;
    const char* const end = name.data() + name.size();
    const auto parsed = std::from_chars(name.data() + 5, end, index);
    if (parsed.ec == std::errc() && parsed.ptr == end) return Device::cuda(index);
  }
  fail("a device is 'cpu', 'cuda' or 'cuda:N', but '{}' was given", name);
}

PythonTensor copied_to(const PythonTensor& self, Device device) {
  const Unlocked unlocked;
  return {self.tensor.to(device, self.stream)};
}

nb::object moved(nb::pointer_and_handle<PythonTensor> self, nb::handle device) {
  const Device to = device_named(device);
  return to == self.p->tensor.device() ? nb::borrow(self.h) : nb::cast(copied_to(*self.p, to));
}

nb::object numpy_of(const PythonTensor& self) {
  load_numpy();
  return to_numpy(copied_to(self, Device::cpu()).tensor);
}

PythonTensor reinterpreted(const PythonTensor& self, const std::string& name) {
  const Tensor& tensor = self.tensor;
  const DType dtype = detail::find_dtype(name).value();
  if (size_of(dtype) != size_of(tensor.dtype())) {
    fail("asarray: the bits of {} cannot be viewed as {}, which has another size",
         name_of(tensor.dtype()), name);
  }
  const auto view_at = [&](auto* data) {
    return Tensor::view(data, dtype, tensor.shape(), tensor.strides(), tensor.device());
  };
  PythonTensor result = self;
  result.tensor = TensorAccess::with_owner(
      tensor.is_read_only() ? view_at(tensor.data<const void>()) : view_at(tensor.data()),
      TensorAccess::owner(tensor));
  return result;
}

PythonTensor tensor_of_array(nb::handle array) {
  Operands operands;
  operands.add(array);
  const Tensor& view = operands.tensors[0];
  return {.tensor = TensorAccess::with_owner(view, keep_alive(nb::borrow(array))),
          .stream = view.device().is_cuda() ? operands.stream_of(0) : nullptr,
          .torch_source = nb::borrow(operands.torch_tensor(0))};
}

nb::object description_of(nb::handle array) {
  Operands operands;
  if (!operands.try_add(array.ptr(), kind_of(array.ptr()))) return nb::none();
  const Tensor& view = operands.tensors[0];
  return nb::make_tuple(name_of(view.dtype()), as_tuple(view.shape()));
}

/// Takes the tensor out of a capsule, which is renamed to say so.
template <class Managed>
Managed* consume(nb::handle capsule, const char* name, const char* used_name) {
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return nullptr;
  auto* const managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), name));
  PyCapsule_SetName(capsule.ptr(), used_name);
  return managed;
}

Tensor imported(nb::handle capsule) {
  if (auto* managed = consume<DLManagedTensorVersioned>(capsule, kVersionedCapsule,
                                                        "used_dltensor_versioned")) {
    return Tensor::from_dlpack(managed);
  }
  auto* const managed = consume<DLManagedTensor>(capsule, kOldCapsule, "used_dltensor");
  if (managed == nullptr) fail("__dlpack__ gave no capsule of DLPack, or one that has been used");
  std::shared_ptr<void> owner(managed, [](DLManagedTensor* old) {
    if (old->deleter != nullptr) old->deleter(old);
  });
  return TensorAccess::with_owner(detail::view_of_dlpack(managed->dl_tensor, false),
                                  std::move(owner));
}

PythonTensor tensor_of_capsule(nb::handle capsule, intptr_t stream, nb::handle stream_owner,
                               bool is_read_only) {
  Tensor tensor = imported(capsule);
  if (is_read_only) {
    tensor =
        TensorAccess::with_owner(Tensor::view(tensor.data<const void>(), tensor.dtype(),
                                              tensor.shape(), tensor.strides(), tensor.device()),
                                 TensorAccess::owner(tensor));
  }
  const nb::object owner = stream_owner.is_none() ? nb::object() : nb::borrow(stream_owner);
  return {outlived_by(tensor, owner), stream_numbered(stream), owner};
}

/// For memory whose library would use it again with no regard to the tensor's stream.
PythonTensor waited_for_on_release(PythonTensor self) {
  self.tensor = TensorAccess::with_owner(
      self.tensor, detail::cuda_released_after(TensorAccess::owner(self.tensor),
                                               self.tensor.device(), self.stream, std::nullopt));
  return self;
}

PythonTensor with_allocator(PythonTensor self, nb::object allocate) {
  self.allocate = std::move(allocate);
  return self;
}

template <class Managed>
void delete_unless_used(PyObject* capsule) {
  const char* const name =
      std::is_same_v<Managed, DLManagedTensor> ? kOldCapsule : kVersionedCapsule;
  if (PyCapsule_IsValid(capsule, name) == 0) return;
  auto* const managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, name));
  const nb::error_scope pending_error;
  managed->deleter(managed);
}

nb::object exported(const Tensor& tensor, bool is_versioned) {
  DLManagedTensorVersioned* const managed = tensor.to_dlpack();
  if (is_versioned) {
    return checked(
        PyCapsule_New(managed, kVersionedCapsule, delete_unless_used<DLManagedTensorVersioned>));
  }
  const auto deleter = [](DLManagedTensor* old) {
    auto* const inner = static_cast<DLManagedTensorVersioned*>(old->manager_ctx);
    inner->deleter(inner);
    delete old;
  };
  return checked(PyCapsule_New(new DLManagedTensor{managed->dl_tensor, managed, deleter},
                               kOldCapsule, delete_unless_used<DLManagedTensor>));
}

void check_exportable(const Tensor& tensor, bool is_versioned) {
  if (tensor.is_read_only() && !is_versioned) {
    throw nb::buffer_error("a read-only tensor needs a consumer of DLPack 1.0 or later");
  }
  for (size_t axis = 0; axis < tensor.shape().size(); ++axis) {
    if (tensor.strides()[axis] >= 0) continue;
    fail(
        "__dlpack__: {} has the strides {}, and a negative stride aborts PyTorch; use numpy(), "
        "or ask for copy=True",
        detail::describe_tensor(tensor.dtype(), tensor.shape()), to_string(tensor.strides()));
  }
}

/// The consumer's stream follows the tensor's own now. When the consumer lets go, its work may be
/// only enqueued, so the tensor's stream then follows the consumer's.
Tensor lent_to_stream(PythonTensor source, intptr_t stream) {
  if (!source.is_of_library) {
    source = nb::cast<PythonTensor>(package_function("_arrays._foreign", "safe_to_lend")(
        source, source.stream == nullptr ? 1 : reinterpret_cast<intptr_t>(source.stream)));
  }
  const Device device = source.tensor.device();
  void* const consumer = stream_numbered(stream);
  if (consumer == source.stream) return source.tensor;
  detail::cuda_order_streams(device, source.stream, consumer);
  const Tensor held =
      outlived_by(source.tensor,
                  package_function("_arrays._foreign", "owner_of_stream")(stream, device.index()));
  return TensorAccess::with_owner(
      held,
      detail::cuda_released_after(TensorAccess::owner(held), device, consumer, source.stream));
}

using IntegerPair = std::pair<int, int>;

nb::object dlpack_of(nb::pointer_and_handle<PythonTensor> self, std::optional<intptr_t> stream,
                     std::optional<IntegerPair> max_version, std::optional<IntegerPair> dl_device,
                     std::optional<bool> copy) {
  Device device = self.p->tensor.device();
  if (dl_device) {
    const auto [type, index] = *dl_device;
    if (type != kDLCPU && type != kDLCUDA) throw nb::buffer_error("a tensor is on a CPU or CUDA");
    device = type == kDLCPU ? Device::cpu() : Device::cuda(index);
  }
  PythonTensor source = *self.p;
  if (device != source.tensor.device()) {
    if (copy == false) throw nb::buffer_error("a tensor reaches another device only by a copy");
    source = copied_to(source, device);
  } else if (copy == true) {
    source = nb::cast<PythonTensor>(package_function("_base._programs", "copy_of")(self.h));
  }
  const bool is_versioned = max_version && max_version->first >= DLPACK_MAJOR_VERSION;
  check_exportable(source.tensor, is_versioned);
  if (!device.is_cuda() || stream == -1) return exported(source.tensor, is_versioned);
  return exported(lent_to_stream(source, stream.value_or(1)), is_versioned);
}

/// Row-major bytes, for a tensor on the CPU that is laid out so.
nb::bytes bytes_of(const PythonTensor& self) {
  const Tensor& tensor = self.tensor;
  return nb::bytes(tensor.data<const void>(), detail::byte_count(tensor.shape(), tensor.dtype()));
}

PythonTensor empty_tensor(const std::string& dtype, nb::handle shape, nb::handle contents) {
  Tensor tensor = Tensor::empty(as_dims(shape), detail::find_dtype(dtype).value());
  if (contents.is_none()) return {tensor};
  const auto bytes = nb::cast<nb::bytes>(contents);
  if (std::cmp_not_equal(bytes.size(), detail::byte_count(tensor.shape(), tensor.dtype()))) {
    fail("{} bytes are not those of {}", bytes.size(),
         detail::describe_tensor(tensor.dtype(), tensor.shape()));
  }
  std::copy_n(bytes.c_str(), bytes.size(), static_cast<char*>(tensor.data()));
  return {tensor};
}

}  // namespace

void bind_tensor(nb::module_& module) {
  using Self = const PythonTensor&;
  nb::class_<PythonTensor> type(module, "Tensor",
                                "An array on the CPU or on a GPU. tiledag.asarray makes one.");
  type.attr("__module__") = "tiledag";
  type.def_prop_ro(
          "dtype",
          [](Self self) {
            return package_function("_base._dtypes", "DType")(name_of(self.tensor.dtype()));
          },
          "The dtype's name, such as 'bf16'.")
      .def_prop_ro("shape", [](Self self) { return as_tuple(self.tensor.shape()); })
      .def_prop_ro(
          "strides", [](Self self) { return as_tuple(self.tensor.strides()); },
          "In elements, not in bytes.")
      .def_prop_ro("ndim", [](Self self) { return self.tensor.shape().size(); })
      .def_prop_ro(
          "device", [](Self self) { return to_string(self.tensor.device()); },
          "'cpu', or such as 'cuda:0'.")
      .def("to", moved, "device"_a, "The tensor itself if it is on that device, else a copy there.")
      .def("numpy", numpy_of,
           "A NumPy array: a view on the CPU, and a copy from a GPU. bf16 and f8 need ml_dtypes.")
      .def("__dlpack__", dlpack_of, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", [](Self self) {
        const Device device = self.tensor.device();
        return IntegerPair(device.is_cuda() ? kDLCUDA : kDLCPU, device.index());
      });

  module.def("describe", description_of, "array"_a.none());
  module.def("tensor_of_array", tensor_of_array);
  module.def("tensor_of_capsule", tensor_of_capsule, "capsule"_a.none(), "stream"_a,
             "stream_owner"_a.none(), "is_read_only"_a);
  module.def("waited_for_on_release", waited_for_on_release);
  module.def("with_allocator", with_allocator);
  module.def("empty_tensor", empty_tensor, "dtype"_a, "shape"_a, "contents"_a = nb::none());
  module.def("reinterpreted", reinterpreted);
  module.def("bytes_of", bytes_of);
  module.def("synchronize", [](Self self) {
    const Unlocked unlocked;
    detail::cuda_synchronize(self.tensor.device(), self.stream);
  });
}

}  // namespace tiledag::python
