#pragma once

// Python's arrays as a kernel's operands.

#include <tiledag/dag/ir/flat_graph.h>
#include <tiledag/python/interop.h>
#include <tiledag/python/kinds.h>
#include <tiledag/runtime/kernel.h>
#include <tiledag/runtime/tensor/tensor.h>

namespace tiledag::python {

/// A tiledag.Tensor.
struct PythonTensor {
  Tensor tensor;
  /// The CUDA stream whose work it follows, and the object that keeps that stream alive.
  void* stream = nullptr;
  nb::object stream_owner = {};
  /// The PyTorch tensor whose memory it shares, if any: autograd must hear of writes.
  nb::object torch_source = {};
  /// Where it stands for another library's GPU array in one call: gives that library's memory for
  /// the call's results and temporaries, as a Tensor of so many bytes.
  nb::object allocate = {};
  /// Whether such a function gave its memory.
  bool is_of_library = false;
};

/// The same tensor, which keeps `stream_owner` alive until after its memory has been freed.
Tensor outlived_by(const Tensor& tensor, const nb::object& stream_owner);

/// Borrows the arrays, and their memory.
class Operands {
 public:
  struct Source {
    PyObject* object;
    Kind kind;
  };

  /// Says whether the array can be read where it is, and there is room for it.
  bool try_add(PyObject* array, Kind kind);
  /// As try_add, but throws Error.
  void add(nb::handle array);

  size_t size() const { return tensors.size(); }
  bool has_torch() const { return has_torch_; }
  /// The stream that a CUDA array's own framework would work on now.
  void* stream_of(size_t i) const;
  /// The PyTorch tensor that a write to the array changes; null if there is none.
  PyObject* torch_tensor(size_t i) const;
  nb::tuple objects() const;

  StackVector<Tensor, detail::kMaxOperands> tensors;
  StackVector<Source, detail::kMaxOperands> sources;
  /// For inputs alone: no load of a CPU kernel assumes an alignment.
  bool takes_unaligned = false;

 private:
  bool has_torch_ = false;
};

SpecList specs_of_arrays(nb::handle arrays);

}  // namespace tiledag::python
