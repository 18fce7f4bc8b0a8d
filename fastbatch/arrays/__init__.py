"""The array layer: checks arguments, and calls the kernels. NumPy in, NumPy out."""
