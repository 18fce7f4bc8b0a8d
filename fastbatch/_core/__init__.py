"""The compiled layer: binds the C kernels, and holds the loops over Python objects."""
