#pragma once

// PyTorch's tensors, through DLPack's C exchange API, and its threads. Nothing links to PyTorch.

#include <dlpack/dlpack.h>

#include <tiledag/python/interop.h>
#include <tiledag/runtime/tensor/tensor.h>

namespace tiledag::python {

struct NewArray {
  nb::object object;
  void* data;
};

/// Comes before the others. The program has imported PyTorch by then.
void load_torch();

/// Says whether the tensor's values lie in plain memory, which `described` then borrows. With
/// `takes_unaligned`, memory on the CPU need not be aligned for the dtype.
bool describe_torch(PyObject* tensor, DLTensor& described, bool takes_unaligned);
/// Throws Error for a dtype, a device or a rank that no Tensor has.
Tensor view_of_torch(const DLTensor& described);

/// From PyTorch's own allocator, so that it can be resized, and on a GPU follows PyTorch's streams
/// and graphs.
NewArray empty_torch(const TensorSpec& spec);
void* current_torch_stream(Device device);

bool requires_grad(PyObject* tensor);
bool is_grad_enabled();
/// Whether forward-mode differentiation is on, so that any tensor may have a tangent.
bool may_have_tangents();
bool is_jit_tracing();
/// From PyTorch's generator, so that manual_seed repeats it, and so does a checkpoint's second
/// pass.
uint64_t torch_seed();
/// For with_seed_shift. It is drawn on the GPU, and PyTorch draws it anew in each replay of a
/// graph.
nb::object torch_seed_shift(Device device);
/// Tells autograd that the tensors of a list have been written.
void increment_versions(nb::handle tensors);

/// This thread's later calls run on `count` of PyTorch's OpenMP threads, or with 0 on our own. If
/// PyTorch has no OpenMP, they stay on our own. Gives the count before.
int borrow_torch_threads(int count);

}  // namespace tiledag::python
