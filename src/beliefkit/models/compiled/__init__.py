"""A continuous model bound to a state and its inputs, as kernels use it."""
