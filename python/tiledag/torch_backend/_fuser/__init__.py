"""Values in, kernels out."""
