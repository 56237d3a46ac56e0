"""A program inside PyTorch's autograd and compilers, JAX's transforms, and Dask's graphs."""
