#pragma once

// NumPy's arrays, through its C API: ml_dtypes' refuse both DLPack and the buffer protocol.

#include <optional>

#include <tiledag/python/interop.h>
#include <tiledag/runtime/tensor/tensor.h>

namespace tiledag::python {

/// Comes before the others. The program has imported NumPy by then.
void load_numpy();

/// None for an array that cannot be read where it is: one that is unaligned or byte-swapped, or
/// has no dtype of ours.
std::optional<DType> readable_numpy_dtype(PyObject* array);
Tensor view_of_numpy(PyObject* array, DType dtype);

/// Shares a CPU tensor's memory.
nb::object to_numpy(const Tensor& tensor);
/// Sets `array` to a new one of a dense layout, and gives a view of it.
Tensor empty_numpy(const TensorSpec& spec, nb::object& array);

}  // namespace tiledag::python
