"""NumPy's and PyTorch's functions on traced values, written in our operators."""
