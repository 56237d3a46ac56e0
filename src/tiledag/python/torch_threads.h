#pragma once

namespace tiledag::python {

/// This thread's later calls run on `count` of PyTorch's OpenMP threads, or with 0 on our own. If
/// PyTorch has no OpenMP, they stay on our own. Gives the count before.
int borrow_torch_threads(int count);

}  // namespace tiledag::python
